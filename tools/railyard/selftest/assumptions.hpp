#pragma once

#include "railyard/common/probe.hpp"

namespace railyard::probe {

// Tries the assumptions of docs/failover.md from each NIC that a job would use to the next.
Findings selftest();

}  // namespace railyard::probe
