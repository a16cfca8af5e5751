// Which rails are measured, and what is wrong with the hosts before that.
#pragma once

#include "railyard/bench/results.hpp"

namespace railyard::cli::bench {

// Leaves out, with a finding, the hosts that cannot reach the others, and links the rest in a ring.
void plan(Results& results);

}  // namespace railyard::cli::bench
