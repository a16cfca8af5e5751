#include "base/repeats.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"

namespace railyard::log {
namespace {

// Leaves out each word that has a digit: counts, addresses, and the names of hosts and NICs.
std::string kind_of(std::string_view text) {
  std::string kind;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    if (word.find_first_of("0123456789") == std::string_view::npos) kind += word;
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return kind;
}

bool passes(std::uint64_t count, std::uint64_t allowance) { return count <= allowance || std::has_single_bit(count); }

}  // namespace

std::optional<std::string> Repeats::admit(std::string_view text, std::uint64_t same_kind) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const std::size_t hash = std::hash<std::string_view>()(text);
  Text& entry = texts_[hash % texts_.size()];
  if (entry.hash.exchange(hash, kRelaxed) != hash) entry.count.store(0, kRelaxed);
  const std::uint64_t same = entry.count.fetch_add(1, kRelaxed) + 1;
  if (!passes(same, kSameText)) return std::nullopt;

  const std::uint64_t alike =
      kinds_[std::hash<std::string>()(kind_of(text)) % kinds_.size()].fetch_add(1, kRelaxed) + 1;
  if (!passes(alike, same_kind)) return std::nullopt;
  if (same >= kSameText) return fmt::format(" [seen {} times; logged again at {}]", same, 2 * same);
  if (alike >= same_kind) return fmt::format(" [{} messages like this; logged again at {}]", alike, 2 * alike);
  return "";
}

void Repeats::clear() {
  for (Text& entry : texts_) entry.count.store(0, std::memory_order_relaxed);
  for (auto& count : kinds_) count.store(0, std::memory_order_relaxed);
}

}  // namespace railyard::log
