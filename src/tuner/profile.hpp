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

inline constexpr int kProfileVersion = 2;
inline constexpr std::uint64_t kNoLimit = std::numeric_limits<std::int64_t>::max();
inline constexpr int kMostChannels = 64;
// NCCL rounds a chunk down to whole grains, of which LL128's is the largest, and divides by the result.
inline constexpr std::uint64_t kLeastChunk = 2048;
inline constexpr std::uint64_t kLargestChunk = 1 << 30;
inline constexpr std::size_t kMostNodes = 1 << 20;
inline constexpr std::size_t kMostRanges = 64;  // In one table.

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

// What holds from the end of the range before, up to and including `last_bytes`.
struct Range {
  std::uint64_t last_bytes = 0;
  std::optional<Candidate> candidate;  // None where nothing was chosen, and in a table of chunks.
  std::uint64_t amount = 0;            // Channels, or the bytes of a chunk. 0 leaves that to NCCL.

  bool is_like(const Range& other) const { return candidate == other.candidate && amount == other.amount; }
  bool operator==(const Range&) const = default;
};

using Ranges = std::vector<Range>;  // By rising size.

// What another tuner chose for one job: algorithms and protocols, or the chunk sizes of one candidate.
struct RangeTable {
  Collective collective{};
  std::optional<Candidate> chunks_of;
  std::size_t ranks_per_node = 0;
  std::size_t nodes = 0;
  Ranges ranges;

  auto key() const { return std::tuple(collective, chunks_of, ranks_per_node, nodes); }
};

// The contents of one file.
struct Profile {
  int version = kProfileVersion;
  std::string product;    // The built-in profile to lie underneath, in place of the machine's.
  std::string source;     // Where the choices and chunks are from,
  std::string chosen_by;  // and whose the log calls them.
  std::vector<Pin> pins;
  std::optional<Rails> rails;
  std::vector<Curve> curves;
  std::vector<Series> measured;
  std::vector<RangeTable> choices;
  std::vector<RangeTable> chunks;
};

// A user's profile over a built-in one. Either may be absent.
struct Layers {
  Profile own;
  const Profile* built_in = nullptr;
};

}  // namespace railyard::tuner
