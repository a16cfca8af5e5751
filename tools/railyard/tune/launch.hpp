// Runs a user's launch command.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace railyard::cli::tune {

// The word of a command that is a program of nccl-tests, or the end.
std::vector<std::string>::const_iterator find_benchmark(const std::vector<std::string>& command);

// Gives every rank these NAME=VALUE variables, and appends the output to `log`. Calls `goes_on` many times a second,
// and stops the command once that is false. No process of its group is left when this returns.
// Gives how it failed by itself, or an empty text. It is an error if it cannot be started, or if we are interrupted.
Result<std::string> launch(const std::vector<std::string>& command, const std::vector<std::string>& variables,
                           const std::string& log, const std::function<bool()>& goes_on);

}  // namespace railyard::cli::tune
