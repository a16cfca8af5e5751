// The process's environment, which other threads may be reading.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace railyard::environment {

std::vector<std::string> entries();
std::optional<std::string> get(const char* name);

// Like setenv, but safe beside another thread's getenv: the array that it may be walking is neither changed nor freed.
void set(const std::string& name, const std::string& value);

}  // namespace railyard::environment
