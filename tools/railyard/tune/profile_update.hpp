// Puts what a fit has learnt into the text of a user's profile.
#pragma once

#include <string>

#include "tuner/profile.hpp"

namespace railyard::cli::tune {

// Each table and key of `learnt` replaces its like, or is added. Everything else stays as it is, and so does every
// comment. `text` is a valid profile, or has only comments.
std::string updated_profile(const std::string& text, const tuner::Profile& learnt);

}  // namespace railyard::cli::tune
