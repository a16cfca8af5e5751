// Another engine, and the state of each rail towards it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/list.hpp"
#include "proto/meter.hpp"

namespace railyard::proto {

struct Peer;

// One rail to one of a peer's endpoints.
struct Path {
  Peer* peer = nullptr;  // Null until its address is inserted.
  std::uint8_t rail = 0;
  Destination destination = 0;
  std::size_t queued_bytes = 0;  // Of writes that were given to this path and have not completed.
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

  unsigned in_flight() const { return writes_in_flight + packets_in_flight; }
};

struct Peer : Link<> {
  std::array<Path, 2 * wire::kMaxRails> paths;
  unsigned rails = 0;  // Those that both ends have.
  unsigned connections = 0;
  unsigned idle_surveys = 0;
  std::string name;
  bool has_greeted = false;   // Until then its name is from a handle, and may be cut short.
  std::optional<Error> lost;  // Set for good: a new connection to the same engine gets a new Peer.

  Path& control(unsigned rail) { return paths[rail]; }
  Path& sink(unsigned rail) { return paths[wire::kMaxRails + rail]; }
  std::span<Path> controls() { return {&control(0), rails}; }
  std::span<Path> sinks() { return {&sink(0), rails}; }

  bool has_posts_in_flight() const {
    return std::ranges::any_of(paths, [](const Path& path) { return path.in_flight() > 0; });
  }
};

}  // namespace railyard::proto
