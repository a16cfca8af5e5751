// Finding out at start-up whether a job could open a device.
#pragma once

#include <span>

#include "base/result.hpp"
#include "base/settings.hpp"
#include "ofi/provider.hpp"

namespace railyard::ofi {

// Opens every kind of object that an engine on these rails will, at the same sizes, and closes them again.
// `threads` is as for `Domains::open`.
Status try_device(std::span<const Interface* const> rails, const Quirks& quirks, const Settings& settings,
                  bool threads);

}  // namespace railyard::ofi
