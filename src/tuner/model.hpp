// The time that a collective takes, as a function of its size.
#pragma once

#include <cmath>

#include "tuner/profile.hpp"

namespace railyard::tuner {

// A curve, for one job. The middle term is the cost of filling and draining a pipeline whose chunks are well chosen.
struct Timing {
  double latency_us = 0;
  double fill_us = 0;  // For the square root of a byte.
  double byte_us = 0;

  double at(double bytes) const { return latency_us + fill_us * std::sqrt(bytes) + byte_us * bytes; }
};

// The job has at least two nodes, and a rank on each.
Timing timing_of(const Curve& curve, const Rails& rails, Job job);

// How often `pipelined` operations in one launch pay the latency. NCCL batches them for all but Ring.
constexpr int latencies_paid(Algorithm algorithm, int pipelined) {
  constexpr int kBatch = 8;
  return pipelined <= 1 ? 1 : algorithm == Algorithm::ring ? pipelined : (pipelined - 1) / kBatch + 1;
}

}  // namespace railyard::tuner
