// What a subcommand prints, and how it ends.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace railyard::cli {

using Json = nlohmann::ordered_json;

// All ASCII, with a line end.
std::string text_of(const Json& json, bool on_one_line = false);
void print(const Json& json);
// Writes to standard output. `is_json` tells `exit_status` that it need print none.
void print_text(const std::string& text, bool is_json);
// One line on standard error, after all that standard output has had.
void print_warning(std::string_view text);

// For text from another process or host. Control characters and bytes that are not UTF-8 become \xNN.
std::string plain(std::string_view text);

// A header and rows, in columns. Those that `alignment` has an 'r' for are aligned to the right.
std::string table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

// Prints the error, if there is one. Fault::argument gives 2, and any other 1. With `json`, standard output is never
// left empty.
int exit_status(const Status& status, bool json);

}  // namespace railyard::cli
