// Runs a user's launch command.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace railyard::cli::tune {

// The command that gives every rank these NAME=VALUE variables. Launchers differ in what they pass on to other hosts,
// so where the program is one of nccl-tests' it is started through `env`.
std::vector<std::string> with_variables(std::vector<std::string> command, const std::vector<std::string>& variables);

// Appends its output to `log`, and calls `meanwhile` about once a second. Gives how it failed, or an empty text. It
// is an error only if the command cannot be started.
Result<std::string> launch(const std::vector<std::string>& command, const std::vector<std::string>& variables,
                           const std::string& log, std::chrono::duration<double> timeout,
                           const std::function<void()>& meanwhile);

}  // namespace railyard::cli::tune
