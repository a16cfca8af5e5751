// What a subcommand prints, and how it ends.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/result.hpp"

namespace railyard::cli {

// A value to be printed. It keeps the JSON library, which is slow to compile, to one file.
struct Json {
  struct Field;
  using Array = std::vector<Json>;
  using Object = std::vector<Field>;

  Json() = default;
  Json(bool flag) : value(flag) {}
  template <std::signed_integral Number>
  Json(Number number) : value(std::int64_t{number}) {}
  template <std::unsigned_integral Number>
  Json(Number number) : value(std::uint64_t{number}) {}
  Json(double number) : value(number) {}
  Json(const char* text) : value(std::string(text)) {}
  Json(std::string text) : value(std::move(text)) {}
  Json(const std::vector<std::string>& texts);
  Json(Array items);
  Json(Object fields);

  std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double, std::string, std::shared_ptr<const Array>,
               std::shared_ptr<const Object>>
      value;
};
struct Json::Field {
  const char* name;
  Json value;
};

// It is all ASCII, and ends with a line end.
std::string text_of(const Json& json, bool on_one_line = false);
void print(const Json& json, bool on_one_line = false);
void print_json_text(const std::string& text);

// A name from another process or host. Control characters and bytes that are not UTF-8 become \xNN.
std::string plain(std::string_view text);

// A header and rows, in columns. Those that `alignment` has an 'r' for are set to the right.
std::string table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);
std::string decimal(double number, int places);

// The exit status for an error with Fault::argument. Any other gives 1.
inline constexpr int kBadCommandLine = 2;

// Prints the error, if there is one, and gives the exit status. With `json`, standard output is never left empty.
int conclude(const Status& status, bool json);

}  // namespace railyard::cli
