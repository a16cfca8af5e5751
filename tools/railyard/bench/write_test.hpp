#pragma once

#include "railyard/common/probe.hpp"

namespace railyard::probe {

// For the NICs that the plugin would use on this host.
Result<std::unique_ptr<Gauge>> make_gauge();

}  // namespace railyard::probe
