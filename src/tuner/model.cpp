#include "tuner/model.hpp"

#include <algorithm>
#include <bit>

namespace railyard::tuner {
namespace {

// An algorithm's longest path, and the bytes on its busiest links for each byte of the collective.
struct Pattern {
  double hops;
  double local_hops;
  double network_bytes;  // Out of one node.
  double local_bytes;    // Out of one GPU.
  double ramp = 1;       // The share of the curve's that applies.
};

Pattern pattern_of(Collective collective, Algorithm algorithm, Job job) {
  const auto nodes = static_cast<double>(job.nodes);
  const auto ranks = static_cast<double>(job.ranks);
  const double depth = static_cast<int>(std::bit_width(job.nodes - 1));
  const double others = (ranks - 1) / ranks;
  // In NCCL's double tree a node sends all of the data up and all of it down. One of only two nodes does half of each.
  const double tree_bytes = job.nodes == 2 ? 1 : 2;

  if (algorithm == Algorithm::tree) return {2 * depth, 2 * (ranks / nodes - 1), tree_bytes, 2};
  if (algorithm == Algorithm::nvls_tree) return {2 * depth, 1, tree_bytes, 1};
  // Each of PAT's steps has work for every rank's block. With few steps there is little pipeline to fill.
  if (algorithm == Algorithm::pat) return {depth, ranks, others, others, std::min(1.0, depth / 5)};
  if (collective == Collective::all_reduce) return {2 * (nodes - 1), 2 * (ranks - nodes), 2 * others, 2 * others};
  const double share = collective == Collective::broadcast || collective == Collective::reduce ? 1 : others;
  return {nodes - 1, ranks - nodes, share, share};
}

}  // namespace

Timing timing_of(const Curve& curve, const Rails& rails, Job job) {
  constexpr double kBytesPerMicrosecond = 1e3;  // In a gigabyte a second.
  const Pattern pattern = pattern_of(curve.collective, curve.candidate.algorithm, job);
  const double ranks_per_node = static_cast<double>(job.ranks) / static_cast<double>(job.nodes);
  // A rank that shares a rail with others has all of it when it is alone.
  const double rails_used = std::clamp(ranks_per_node * rails.per_rank, std::min(1.0, rails.per_node), rails.per_node);
  const double network_gbytes = rails_used * rails.gbits / 8 * curve.efficiency;

  Timing timing;
  timing.latency_us = curve.base_us + pattern.hops * curve.hop_us + pattern.local_hops * curve.local_hop_us;
  timing.byte_us =
      std::max(pattern.network_bytes / network_gbytes, pattern.local_bytes / curve.most_gbytes) / kBytesPerMicrosecond;
  timing.fill_us = pattern.ramp * curve.ramp * std::sqrt(timing.latency_us * timing.byte_us);
  return timing;
}

}  // namespace railyard::tuner
