#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace railyard {

// The text of an error starts with the file's name.
Result<std::string> read_file(const std::string& file, std::size_t most_bytes);

// A reader sees the old contents or the new, and a failure leaves the old. The file keeps its mode and owner.
Status replace_file(const std::string& file, const std::string& contents);

// The files of this process's libraries whose names are `stem` and then a dot or a hyphen. A Python wheel may bring a
// second copy, such as libibverbs-1a2b3c.so.1.
std::vector<std::string> loaded_libraries(std::string_view stem);

}  // namespace railyard
