// Finds and reads the logs that a user names.
#pragma once

#include <string>
#include <vector>

#include "railyard/tune/measurements.hpp"

namespace railyard::cli::tune {

// The sweep's ending for the log of a run that failed. It has no times to learn, but may show wrong results.
inline constexpr const char* kFailedEnding = ".failed";

// The text of nccl-tests or its JSON, which may have no rows. "-" is standard input.
Result<NamedLog> read_log(const std::string& file);

// Files, and the *.log of folders or else their *.json. It is an error if one has wrong results, or no rows.
Result<std::vector<NamedLog>> read_logs(const std::vector<std::string>& paths);

}  // namespace railyard::cli::tune
