// With failover, what is noticed in the middle of a poll and acted on at the next tick.
#pragma once

#include <array>
#include <string>
#include <utility>

#include "proto/peer.hpp"

namespace railyard::proto {

class Alarms {
 public:
  std::uint64_t engine = 0;  // This one's id, which its probes and echoes carry.

  List<Peer, RailHealth>& watched() { return watched_; }
  void watch(Peer& peer) { watched_.include(peer); }

  // Has all of the peer's rails probed.
  void worry(Peer& peer) {
    peer.worried = true;
    watch(peer);
  }

  // Stops the rail's use for the path's peer, unless the error came of closing an endpoint here.
  [[gnu::cold]] bool blame(const Path& path, const std::string& error) {
    if (is_excused(path.rail)) return false;
    Peer& peer = *path.peer;
    if ((peer.shunned >> path.rail & 1) == 0) peer.last_error = error;
    peer.blamed |= 1U << path.rail;
    shun(peer, path.rail);
    watch(peer);
    return true;
  }

  void shun(Peer& peer, unsigned rail) {
    rerouting_ |= (peer.shunned >> rail & 1) == 0;
    peer.shunned |= 1U << rail;
  }
  void take_back(Peer& peer, unsigned rail) {
    rerouting_ = true;
    peer.shunned &= ~(1U << rail);
  }
  bool take_rerouting() { return std::exchange(rerouting_, false); }

  // To replace one of a rail's endpoints.
  void ask(Part part, unsigned rail) { asked(part)[rail] = true; }
  bool is_asked(Part part, unsigned rail) { return asked(part)[rail]; }
  void begin_closing(unsigned rail) { closing_ = rail; }
  void end_closing(Part part) { asked(part)[std::exchange(closing_, wire::kMaxRails)] = false; }
  bool is_excused(unsigned rail) const { return rail == closing_; }

  // Counts the sinks that a rail has had before this one.
  std::uint32_t epoch(unsigned rail) const { return epochs_[rail]; }
  std::uint32_t next_epoch(unsigned rail) { return ++epochs_[rail]; }

 private:
  std::array<bool, wire::kMaxRails>& asked(Part part) { return asked_[static_cast<std::size_t>(part)]; }

  List<Peer, RailHealth> watched_;
  std::array<std::array<bool, wire::kMaxRails>, 2> asked_{};
  std::array<std::uint32_t, wire::kMaxRails> epochs_{};
  unsigned closing_ = wire::kMaxRails;
  bool rerouting_ = false;
};

}  // namespace railyard::proto
