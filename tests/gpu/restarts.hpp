// Communicators that come and go while another carries traffic.
#pragma once

#include "gpu_rank.hpp"

namespace railyard::gpu_test {

// Makes, splits, shrinks, destroys and aborts them in a random order, and checks each one that lives at every step.
void check_restarts(GpuRank& rank, int steps);

}  // namespace railyard::gpu_test
