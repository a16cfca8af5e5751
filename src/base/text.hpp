// Building and taking apart the text of messages and settings.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace railyard {

// A value of a type that only a template knows. A floating-point number gets six digits, as from "{:g}".
template <class Value>
std::string to_text(const Value& value) {
  if constexpr (std::is_floating_point_v<Value>) {
    return fmt::format("{:g}", value);
  } else {
    return fmt::format("{}", value);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// The trimmed parts between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

std::string_view trim(std::string_view text);
std::string upper(std::string_view text);
bool same_ignoring_case(std::string_view a, std::string_view b);

// Text from a user or a peer with its control characters replaced, fit for one line of a log.
std::string printable(std::string_view text);

// The candidate that the fewest edits turn `word` into, ignoring case.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

// Whether `word` is among `words`, which commas part, in any letter case.
bool is_one_of(std::string_view word, std::string_view words);

// 1, true, yes or on, or their opposites, in any letter case. libfabric reads the same words.
std::optional<bool> parse_flag(std::string_view text);

// Nothing unless all of `text` is the number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// Seconds, or a number with a unit such as ms, s, m or h.
std::optional<double> parse_seconds(std::string_view text);

// An integer, or a number with a unit such as k, MB or GiB. All are powers of 1024, and part of a byte is dropped.
std::optional<std::int64_t> parse_size(std::string_view text);
// Such as "64 KiB". It is always exact.
std::string size_text(std::uint64_t bytes);

// Sixteen hexadecimal digits, or "none" for 0.
std::string hash_text(std::uint64_t hash);

// What errno-style `code` means.
std::string describe_errno(int code);

}  // namespace railyard
