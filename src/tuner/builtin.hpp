// The profiles of the folder profiles/, whose text the build puts into the library.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tuner/profile.hpp"

namespace railyard::tuner {

// Each is parsed at its first use, and then lasts as long as the process.
struct Builtin {
  Profile profile;
  std::uint64_t hash = 0;
};

// `product` is an instance type such as p5.48xlarge, or a family such as p5. Null, nothing or empty if it has none.
const Builtin* find_builtin(std::string_view product);
std::optional<Profile> builtin_profile(std::string_view product);
std::string builtin_family(std::string_view product);

// The families that have one, for messages.
std::string builtin_families();

const Builtin& tcp_builtin();

// A place for a fit to start from, on a cluster of which nothing is known.
const Profile& generic_profile();

}  // namespace railyard::tuner
