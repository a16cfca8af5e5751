// Profiles as TOML files.
#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"
#include "tuner/profile.hpp"

namespace railyard::tuner {

// The file alone, with nothing built in. An error names `file`, the line and the cause.
Result<Profile> parse_profile(std::string_view text, const std::string& file);
Result<Profile> read_profile(const std::string& file);

}  // namespace railyard::tuner
