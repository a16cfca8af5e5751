// Finding out at start-up what the provider can do, and whether a job could open its devices.
#pragma once

#include <functional>

#include "ofi/domains.hpp"
#include "platform/devices.hpp"

namespace railyard::ofi {

// Learns the rest of the provider's quirks, and with them its fabric's id.
Status examine(Provider& provider);

// Opens every kind of object that an engine will, at the same sizes, calls `check` on the domains, and closes it all
// again. NCCL chooses a rank's devices only later, so all are tried. `threads` is as for `Domains::open`.
Status try_devices(const Provider& provider, std::span<const platform::DevicePlan> devices, const Settings& settings,
                   bool threads, const std::function<Status(Domains&)>& check = {});

}  // namespace railyard::ofi
