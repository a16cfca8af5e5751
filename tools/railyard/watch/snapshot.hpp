// The counters of running processes, as `railyard stats` and `railyard top` show them.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "counters/reader.hpp"
#include "railyard/common/commands.hpp"
#include "railyard/common/output.hpp"

namespace railyard::cli::traffic {

struct Survey {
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

// traffic.cpp
Survey take_survey(const WatchOptions& options);
RailState state_of(const counters::DeviceView& device, std::size_t rail);
counters::RailCounts over_rails(const counters::PeerCounts& counts);
bool is_connected(const counters::PeerView& peer);
bool is_stalled(const counters::PeerView& peer, const WatchOptions& options);
const char* name_of(counters::Health health);
const char* name_of(counters::Wait wait);
// What is wrong now, in a few words each.
std::vector<std::string> troubles_of(const counters::ProcessView& process, const WatchOptions& options);
std::vector<std::string> troubles_of(const counters::DeviceView& device, const counters::PeerView& peer,
                                     const WatchOptions& options);

// What a process did between two surveys: its own view, with each count less that of `before`.
struct Change {
  Survey counts;
  double seconds;
};
Change change_between(const Survey& before, Survey now);

// traffic_text.cpp. With `change`, traffic is shown as rates. Past `most_lines`, the rows with no trouble go first.
std::string as_text(const Survey& survey, const Change* change, const WatchOptions& options, std::size_t most_lines);
// traffic_json.cpp
Json as_json(const Survey& survey, const Change* change, const WatchOptions& options);
// prometheus.cpp
std::string as_prometheus(const Survey& survey, const WatchOptions& options);

}  // namespace railyard::cli::traffic
