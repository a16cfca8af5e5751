// The values of options, as people type them: with spaces around them, leading zeros, or commas between thousands.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace railyard::cli {

Result<std::int64_t> read_integer(std::string_view text, std::int64_t least, std::int64_t most);
Result<double> read_number(std::string_view text, double least, double most);
Result<double> read_seconds(std::string_view text, double least, double most);

// One size, or several that commas part. It is an error if it could be either, as 65,536 could.
Result<std::vector<std::uint64_t>> read_sizes(std::string_view text);

// EC2's name for it. SageMaker's starts with "ml.".
std::string read_instance_type(std::string_view text);

}  // namespace railyard::cli
