#include "tuner/terms.hpp"

namespace railyard::tuner {

std::optional<std::size_t> find_name(std::string_view text, std::span<const char* const> names) {
  std::string word(trim(text));
  std::erase_if(word, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  for (std::size_t number = 0; number < names.size(); ++number) {
    if (same_ignoring_case(word, names[number])) return number;
  }
  return std::nullopt;
}

std::string Job::text() const { return fmt::format("{} ranks on {}{}", ranks, nodes, nodes == 1 ? " node" : " nodes"); }

}  // namespace railyard::tuner
