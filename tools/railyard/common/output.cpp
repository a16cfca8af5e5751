#include "railyard/common/output.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace railyard::cli {
namespace {

bool has_printed_json = false;

// Of the character that `text` starts with. 0 if that is no UTF-8, or if it steers a terminal or the direction of text.
std::size_t harmless_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return first >= ' ' && first != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  if (length < 2 || length > std::min<std::size_t>(4, text.size())) return 0;
  std::uint32_t code = first & 0x7fU >> length;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const auto within = [code](std::uint32_t low, std::uint32_t high) { return code >= low && code <= high; };
  constexpr std::array<std::uint32_t, 3> kLeast{0xa0, 0x800, 0x10000};
  const bool is_barred = within(0x2028, 0x202e) || within(0x2066, 0x2069) || within(0xd800, 0xdfff);
  return within(kLeast[length - 2], 0x10ffff) && !is_barred ? length : 0;
}

std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string text_of(const Json& json, bool on_one_line) {
  return json.dump(on_one_line ? -1 : 2, ' ', true, Json::error_handler_t::replace) + "\n";
}

void print(const Json& json) { print_text(text_of(json), true); }

void print_text(const std::string& text, bool is_json) {
  std::fputs(text.c_str(), stdout);
  has_printed_json |= is_json;
}

void print_warning(std::string_view text) {
  std::fflush(stdout);
  std::fprintf(stderr, "railyard: %s\n", plain(text).c_str());
}

std::string plain(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = harmless_length(text);
    result += text.substr(0, length);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) widths.at(at) = std::max(widths.at(at), width_of(plain(row[at])));
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string cell = plain(row[at]);
      const std::string padding(widths[at] - width_of(cell), ' ');
      text += fmt::format("{}  ", alignment[at] == 'r' ? padding + cell : cell + padding);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

int exit_status(const Status& status, bool json) {
  constexpr int kBadCommandLine = 2;
  if (!status && json && !has_printed_json) print({{"ok", false}, {"error", status.error().text}});
  const bool is_written = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  if (!is_written) print_warning("standard output could not be written");
  if (status) return is_written ? 0 : 1;
  print_warning(status.error().text);
  return status.error().fault == Fault::argument ? kBadCommandLine : 1;
}

}  // namespace railyard::cli
