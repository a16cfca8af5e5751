// The checks of `railyard selftest`. They are part of railyard-probe.so.
#pragma once

#include "railyard/common/findings.hpp"

namespace railyard::cli {

// Tests the assumptions of failover and of one-sided operations from each NIC that a job would use to the next.
Findings test_assumptions();

}  // namespace railyard::cli
