// The counters of running processes, as `railyard stats` and `railyard top` show them.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "counters/reader.hpp"
#include "railyard/watch/watch.hpp"

namespace railyard::cli::watch {

struct Snapshot {
  std::chrono::steady_clock::time_point time;
  std::vector<counters::ProcessView> processes;
  std::vector<std::string> errors;  // Counters that are there, or were asked for, and could not be read.
};

// One rail of a device, over the peers that it still has connections to.
struct RailState {
  std::uint64_t queued_bytes = 0;
  std::size_t peers = 0;
  std::size_t suspect = 0;
  std::size_t down = 0;

  counters::Health health() const;
};

Snapshot take_snapshot(const Options& options);
RailState state_of(const counters::DeviceView& device, std::size_t rail);
counters::RailCounts sum_over_rails(const counters::PeerCounts& counts);
bool is_connected(const counters::PeerView& peer);
bool is_stalled(const counters::PeerView& peer, const Options& options);
const char* name_of(counters::Health health);
const char* name_of(counters::Wait wait);
// What is wrong now, in a few words each.
std::vector<std::string> troubles_of(const counters::ProcessView& process, const Options& options);
std::vector<std::string> troubles_of(const counters::DeviceView& device, const counters::PeerView& peer,
                                     const Options& options);

// What a process did between two snapshots: its own view, with each count less that of `before`.
struct Delta {
  Snapshot counts;
  double seconds;
};
Delta delta_between(const Snapshot& before, Snapshot now);

}  // namespace railyard::cli::watch
