// Another engine, and the state of each rail towards it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/list.hpp"
#include "counters/layout.hpp"
#include "proto/meter.hpp"

namespace railyard::proto {

static_assert(wire::kMaxRails == counters::kMostRails);

struct Packet;
struct Peer;

// One rail to one of a peer's endpoints.
struct Path {
  Peer* peer = nullptr;  // Null until its address is inserted.
  std::uint8_t rail = 0;
  Destination destination = 0;
  counters::RailCounts* counts = nullptr;
  Packet** free_packets = nullptr;  // The port's stack for this rail.
  std::size_t queued_bytes = 0;     // Of writes that were given to this path and have not completed.
  unsigned writes_in_flight = 0;
  unsigned packets_in_flight = 0;

  // Whether it has taken a post since it was last refused or doubted. If so, none of the rest matters.
  bool clear = false;
  bool reached = false;            // It has ever taken one.
  bool probe_due = false;          // A ping is to find out whether it does.
  std::uint64_t resume_round = 0;  // After a refusal, no post is tried before this round of polling.
  Time refused_for{};
  wire::Address address{};
  Meter meter;

  // With failover.
  std::uint32_t epoch = 0;  // Of a sink.
  bool has_erred = false;   // A packet has failed since the last tick.
  bool is_failing = false;  // And none has got through since.
  Time failing_for{};       // From the first such error to the last.
  Time since_error{};

  unsigned in_flight() const { return writes_in_flight + packets_in_flight; }
};

// With failover, what is known of one rail to a peer.
struct RailHealth {
  using State = counters::Health;

  State state = State::up;
  bool progressed = false;    // A piece has landed since the last tick.
  bool has_echoed = false;    // Since it became suspect.
  bool awaits_fence = false;  // A write has failed, and the sink is still the same.
  bool owes_probe = false;
  bool owes_echo = false;
  bool is_clogged = false;  // Posts that do not complete keep the probes out.
  unsigned rounds = 0;      // That it has been suspect for; or, while it is down, that it has echoed in a row.
  unsigned strikes = 0;     // Times that it became suspect in quick succession.
  Time since{};             // It last went down or came up.
  Time waited{};            // For a piece to land.
  Time stuck_for{};         // The same, but counting only while the peer answered.
  Time silent_for{};        // While other rails echoed.
  Time hold_off{};
  Time restart_after{};
};

struct Peer : Link<>, Link<RailHealth> {
  std::array<Path, 2 * wire::kMaxRails> paths;
  unsigned rails = 0;  // Those that both ends have.
  unsigned connections = 0;
  unsigned idle_surveys = 0;
  counters::Row* row = nullptr;
  Time longest_wait{};  // Of its connections, in the survey that is under way.
  counters::Wait waits_for{};
  std::string name;
  bool has_greeted = false;   // Until then its name is from a handle, and may be cut short.
  std::optional<Error> lost;  // Set for good: a new connection to the same engine gets a new Peer.

  // With failover. The first three have a bit for each rail.
  unsigned shunned = 0;  // Not up.
  unsigned blamed = 0;   // Has had an error since the last tick.
  unsigned echoed = 0;   // In this round of probes.
  bool worried = false;  // Another round is wanted.
  unsigned stuck_surveys = 0;
  Time unanswered_for{};
  Time round{};
  Time since_round{};
  std::string last_error;
  std::array<RailHealth, wire::kMaxRails> health;
  std::vector<std::pair<unsigned, wire::Address>> former_sinks;  // And their rails. Writes may still name them.

  void call(const std::string& text) { counters::set_text(row->name, name = text); }

  unsigned usable() const { return ((1U << rails) - 1) & ~shunned; }
  // Just the next if none is usable.
  unsigned usable_rail_after(unsigned rail) const {
    for (unsigned step = 1; step <= rails; ++step) {
      if ((usable() >> (rail + step) % rails & 1) != 0) return (rail + step) % rails;
    }
    return (rail + 1) % rails;
  }
  unsigned in_flight_on(unsigned rail) const {
    return paths[rail].in_flight() + paths[wire::kMaxRails + rail].in_flight();
  }

  Path& control(unsigned rail) { return paths[rail]; }
  Path& sink(unsigned rail) { return paths[wire::kMaxRails + rail]; }
  std::span<Path> controls() { return {&control(0), rails}; }
  std::span<Path> sinks() { return {&sink(0), rails}; }

  bool has_posts_in_flight() const {
    return std::ranges::any_of(paths, [](const Path& path) { return path.in_flight() > 0; });
  }
};

inline bool is_control(const Path& path) { return &path == &path.peer->control(path.rail); }

}  // namespace railyard::proto
