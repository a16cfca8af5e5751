#pragma once

#include "probe/probe.hpp"

namespace railyard::probe {

// Tries the assumptions of docs/failover.md between this host's first two NICs.
Findings selftest();

}  // namespace railyard::probe
