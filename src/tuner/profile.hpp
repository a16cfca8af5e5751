// All that the tuner knows of a cluster. docs/tuner.md describes each field.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "tuner/terms.hpp"

namespace railyard::tuner {

inline constexpr std::uint64_t kNoLimit = std::numeric_limits<std::int64_t>::max();
inline constexpr int kMostChannels = 64;

struct Rails {
  double gbits = 100;  // Of each, in a second.
  double per_rank = 1;
  double per_node = 8;
};

// The model's numbers for one way to run one collective.
struct Curve {
  Collective collective{};
  Candidate candidate{};
  double base_us = 0;
  double hop_us = 0;        // Between nodes.
  double local_hop_us = 0;  // Within one.
  double ramp = 0;          // How slowly the pipeline fills.
  double efficiency = 1;    // The share of the rails' rate that carries data.
  double most_gbytes = 0;   // In a second: the limit of the GPUs and NVLink.

  auto key() const { return std::pair(collective, candidate); }
};

struct Point {
  std::uint64_t bytes;
  double us;
};

struct Series {
  Collective collective{};
  Candidate candidate{};
  Job job;
  int channels = 0;           // The most that NCCL was allowed, or 0.
  std::vector<Point> points;  // By rising size.

  auto key() const { return std::tuple(collective, job, candidate, channels); }
};

// A user's own choice. What it leaves open is chosen as usual.
struct Pin {
  std::optional<Collective> collective;
  std::uint64_t min_bytes = 0;
  std::uint64_t max_bytes = kNoLimit;
  std::uint64_t min_nodes = 0;
  std::uint64_t max_nodes = kNoLimit;
  std::uint64_t ranks_per_node = 0;
  std::optional<Algorithm> algorithm;
  std::optional<Protocol> protocol;
  int channels = 0;
  std::uint64_t chunk_bytes = 0;

  bool allows(Candidate candidate) const {
    return algorithm.value_or(candidate.algorithm) == candidate.algorithm &&
           protocol.value_or(candidate.protocol) == candidate.protocol;
  }
};

struct Profile {
  Rails rails;
  std::vector<Curve> curves;
  std::vector<Series> measured;
  std::vector<Pin> pins;
};

}  // namespace railyard::tuner
