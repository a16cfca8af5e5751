// Another engine, and the state of each rail towards it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/list.hpp"
#include "proto/fabric.hpp"

namespace railyard::proto {

struct Path {
  Destination destination = 0;
  std::uint64_t resume_round = 0;  // After a refusal, no post is tried before this round of polling.
  std::size_t queued_bytes = 0;    // Of writes that were given to this rail and have not completed.
  Time refused_for{};
  unsigned in_flight = 0;
  bool reached = false;    // It has taken a post.
  bool probe_due = false;  // A ping is to find out whether it still does.
  wire::Address address{};
};

struct Peer : Link<> {
  std::array<Path, wire::kMaxRails> paths;
  unsigned rails = 0;  // Those that both ends have.
  unsigned packets_in_flight = 0;
  unsigned connections = 0;
  unsigned idle_surveys = 0;
  std::string name;
  std::optional<Error> lost;  // Set for good: a new connection to the same engine gets a new Peer.

  bool has_posts_in_flight() const {
    return std::ranges::any_of(paths, [](const Path& path) { return path.in_flight > 0; });
  }
};

}  // namespace railyard::proto
