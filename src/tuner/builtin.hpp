// The profiles of EC2's GPU instances.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tuner/profile.hpp"

namespace railyard::tuner {

// `product` is an instance type such as p5.48xlarge, or a family such as p5.
std::optional<Profile> builtin_profile(std::string_view product);

// The families that have one, for messages.
std::string builtin_families();
Profile tcp_profile();

// A place for a fit to start from, on a cluster of which nothing is known.
Profile generic_profile();

}  // namespace railyard::tuner
