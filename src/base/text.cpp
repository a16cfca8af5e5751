#include "base/text.hpp"

#include <algorithm>
#include <cmath>
#include <locale>
#include <numeric>
#include <system_error>

namespace railyard {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::pair<std::string_view, std::string_view> number_and_unit(std::string_view text) {
  text = trim(text);
  const std::size_t digits = std::min(text.find_first_not_of("-.0123456789"), text.size());
  return {text.substr(0, digits), trim(text.substr(digits))};
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i) text.append(i == 0 ? "" : separator).append(parts[i]);
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (;;) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string upper(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = std::toupper(letter, std::locale::classic());
  return result;
}

bool same_ignoring_case(std::string_view a, std::string_view b) { return upper(a) == upper(b); }

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(
      result, [](char letter) { return std::iscntrl(letter, std::locale::classic()); }, '?');
  return result;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const auto distance = [target = upper(word)](const std::string& other) {
    return edit_distance(target, upper(other));
  };
  const auto best = std::ranges::min_element(candidates, {}, distance);
  return best == candidates.end() ? "" : *best;
}

bool is_one_of(std::string_view word, std::string_view words) {
  return std::ranges::any_of(split(words, ','), [&](const auto& other) { return same_ignoring_case(word, other); });
}

std::optional<bool> parse_flag(std::string_view text) {
  if (is_one_of(text, "1,true,yes,on")) return true;
  if (is_one_of(text, "0,false,no,off")) return false;
  return std::nullopt;
}

std::optional<std::int64_t> parse_size(std::string_view text) {
  const auto [digits, suffix] = number_and_unit(text);
  const auto whole = parse_number<std::int64_t>(digits);
  const auto real = parse_number<double>(digits);
  std::int64_t unit = 1;
  for (const char* spellings : {",b", "k,kb,kib", "m,mb,mib", "g,gb,gib", "t,tb,tib"}) {
    if (real && is_one_of(suffix, spellings)) {
      if (std::int64_t value = 0; whole && !__builtin_mul_overflow(*whole, unit, &value)) return value;
      const double bytes = *real * static_cast<double>(unit);
      if (!whole && unit > 1 && std::abs(bytes) < 0x1p63) return static_cast<std::int64_t>(bytes);
    }
    unit *= 1024;
  }
  return std::nullopt;
}

std::optional<double> parse_seconds(std::string_view text) {
  if (const auto seconds = parse_number<double>(trim(text))) return seconds;
  const auto [digits, suffix] = number_and_unit(text);
  const auto number = parse_number<double>(digits);
  for (const auto& [spellings, seconds] :
       {std::pair{"ms", 1e-3}, {"s,sec,second,seconds", 1}, {"m,min,minute,minutes", 60}, {"h,hour,hours", 3600}}) {
    if (number && is_one_of(suffix, spellings)) return *number * seconds;
  }
  return std::nullopt;
}

std::string size_text(std::uint64_t bytes) {
  for (const auto& [shift, unit] : {std::pair{40, " TiB"}, {30, " GiB"}, {20, " MiB"}, {10, " KiB"}}) {
    if (bytes > 0 && bytes % (std::uint64_t{1} << shift) == 0) return fmt::format("{}{}", bytes >> shift, unit);
  }
  return fmt::format("{} B", bytes);
}

std::string hash_text(std::uint64_t hash) { return hash == 0 ? "none" : fmt::format("{:016x}", hash); }

std::string describe_errno(int code) { return std::generic_category().message(code); }

}  // namespace railyard
