// A profile as the text of its file, and the hash by which ranks compare theirs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tuner/profile.hpp"

namespace railyard::tuner {

// Parsing this gives the same profile, to the last bit.
std::string profile_text(const Profile& profile);

std::uint64_t text_hash(std::string_view text, std::uint64_t seed = 0);

// Equal for profiles that differ only in comments and layout. Never 0, which stands for none. `underneath` is the
// hash of the profile that this one lies over.
std::uint64_t profile_hash(const Profile& profile, std::uint64_t underneath = 0);

}  // namespace railyard::tuner
