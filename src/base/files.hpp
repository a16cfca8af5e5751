#pragma once

#include <cstddef>
#include <string>

#include "base/result.hpp"

namespace railyard {

// The text of an error starts with the file's name.
Result<std::string> read_file(const std::string& file, std::size_t most_bytes);

// A reader sees the old contents or the new, and a failure leaves the old.
Status replace_file(const std::string& file, const std::string& contents);

}  // namespace railyard
