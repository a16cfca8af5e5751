// A profile as the text of its file, and the hash by which ranks compare theirs.
#pragma once

#include <cstdint>
#include <string>

#include "tuner/profile.hpp"

namespace railyard::tuner {

// Parsing this gives the same profile, to the last bit.
std::string profile_text(const Profile& profile);

// Equal for profiles that differ only in comments and layout. Never 0, which stands for none.
std::uint64_t profile_hash(const Profile& profile);

}  // namespace railyard::tuner
