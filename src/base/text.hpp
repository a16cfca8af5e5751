// Building and taking apart the text of messages and settings.
#pragma once

#include <cstdint>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

// Prints its arguments one after another. Never inlined, so that formatting stays out of the caller's hot code.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string concat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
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

// What errno-style `code` means.
std::string describe_errno(int code);

}  // namespace railyard
