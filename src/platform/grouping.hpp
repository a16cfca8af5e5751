// Which EFA NICs serve which GPU.
#pragma once

#include <vector>

#include "platform/devices.hpp"

namespace railyard::platform {

// Positions among the NICs, in the order of rails.
using Group = std::vector<std::size_t>;

// The NICs near some GPUs are split evenly between them, whichever of them this process may use.
std::vector<Group> group_by_gpu(const std::vector<Nic>& nics, const Site& site);

// What the machine lacks, and what that costs.
std::vector<std::string> hardware_warnings(const std::vector<Nic>& nics, const Site& site);

}  // namespace railyard::platform
