// Finds out for the counters what an engine waits for, and which of its paths fail. It looks at each tick, as a
// sampling profiler does, so the data path does nothing for it.
#pragma once

#include "transport/transport.hpp"

namespace railyard::transport {

// How much less often the connections of a quiet engine are looked at.
inline constexpr unsigned kIdleSlowdown = 8;

// It changes whenever the connection moves anything.
inline std::uint32_t progress_of(const Connection& connection) {
  return connection.expected_sequence + connection.writes_landed + connection.writes_started;
}

template <Fabric F>
class Sampler {
 public:
  explicit Sampler(Transport<F>& transport)
      : transport_(transport),
        rails_(transport.rails),
        least_silence_(std::min<Time>(kSecond, rails_.config.peer_timeout / 2)) {}

  // Whether a whole round has found nothing to wait for, and nothing has happened since.
  bool is_quiet() const { return quiet_rounds_ > 1; }

  // A round samples every connection once. It takes one tick, or up to a hundred if there are very many.
  // `is_idle` means no call and no completion since the last tick. No wait begins then, so if none is under way either,
  // most ticks are left out.
  void tick(Time elapsed, bool is_idle) {
    if (!is_idle) quiet_rounds_ = 0;
    if (is_quiet() && ++idle_ticks_ % kIdleSlowdown != 0) return;
    const std::size_t positions = transport_.connections.positions();
    const std::size_t end = next_position_ + std::max(kLeastInTick, positions / kMostTicks);
    transport_.connections.for_each_until(next_position_, end, [&](Connection& connection) {
      if (connection.peer != nullptr) sample(connection);
    });
    this_round_ += elapsed;
    if (next_position_ < positions) return;
    weight_ = std::exchange(this_round_, {});
    next_position_ = 0;
    ++round_;
    ++quiet_rounds_;
  }

  // No connection leads to these any more, so their last waits end here.
  void survey() {
    transport_.peers.for_each([&](Peer& peer) {
      if (peer.connections == 0) publish(peer);
    });
  }

  [[gnu::cold]] void on_error(const Operation& operation, Cause cause) {
    if (operation.kind == Operation::Kind::receive) return;
    const Path& path = operation.kind == Operation::Kind::send ? *static_cast<const Packet&>(operation).path
                                                               : *static_cast<const Transfer&>(operation).path;
    if (cause == Cause::own_nic) on_own_failure(path.rail);
    if (cause == Cause::unanswered) on_no_answer(path);
  }

  [[gnu::cold]] void on_no_answer(const Path& path) {
    if (path.peer->is_self) return on_own_failure(path.rail);
    path.peer->samples.rails[path.rail].error = PathFault::no_answer;
    note_fault(*path.peer, path.rail, PathFault::no_answer);
  }

  [[gnu::cold]] void on_own_failure(unsigned rail) {
    transport_.peers.for_each([&](Peer& peer) {
      if (rail >= peer.rails) return;
      peer.samples.rails[rail].error = PathFault::own_nic;
      note_fault(peer, rail, PathFault::own_nic);
    });
  }

 private:
  using Wait = counters::Wait;
  using PathFault = counters::PathFault;

  static constexpr Time kSecond = std::chrono::seconds(1);
  static constexpr std::size_t kLeastInTick = 128;
  static constexpr std::size_t kMostTicks = 100;

  std::uint32_t seconds_now() const { return rails_.fabric.now() / kSecond; }

  void sample(Connection& connection) {
    ConnectionSamples& own = connection.samples;
    const bool has_moved = std::exchange(own.progress, progress_of(connection)) != progress_of(connection);
    own.wait = wait_of(connection, has_moved);
    if (connection.awaits_peer() || connection.watches_peer) quiet_rounds_ = 0;
    own.still_for = own.wait == Wait::nothing || has_moved || connection.error ? Time{} : own.still_for + weight_;

    PeerSamples& all = connection.peer->samples;
    if (std::exchange(all.round, round_) != round_) publish(*connection.peer);
    all.is_awaited |= !connection.error && counters::is_for_process(own.wait);
    if (own.still_for <= all.longest_wait) return;
    all.longest_wait = own.still_for;
    all.waits_for = own.wait;
  }

  // NCCL repeats a send that was declined, but its thread need not have run since the last sample.
  Wait wait_of(Connection& connection, bool has_moved) const {
    const Wait owners = connection.wait();
    Time& declined_for = connection.samples.declined_for;
    declined_for = has_moved ? Time{} : owners == Wait::receive ? kSecond : std::max(Time{}, declined_for - weight_);
    if (!connection.is_ready()) return Wait::connect;
    if (!connection.transfers.empty()) {
      const Transfer& oldest = connection.transfers.front();
      if (oldest.kind == Operation::Kind::tagged_receive) return Wait::message;
      return connection.is_local(oldest) ? Wait::own_nic : Wait::delivery;
    }
    if (declined_for > Time{}) return Wait::receive;
    return owners == Wait::receive ? Wait::nothing : owners;
  }

  // Puts the peer's last round into its row.
  void publish(Peer& peer) {
    PeerSamples& samples = peer.samples;
    counters::Row& row = *peer.row;
    const bool has_moved = std::exchange(samples.progress, row.counts.operations()) != row.counts.operations();
    if (has_moved) row.history.moved_at = seconds_now();
    if (peer.lost && !std::exchange(samples.was_lost, true)) row.history.failed_at = seconds_now();
    samples.timer.sample(row.counts.waits, std::exchange(samples.is_awaited, false), has_moved, weight_);
    row.state.waited_ms = std::exchange(samples.longest_wait, {}) / std::chrono::milliseconds(1);
    row.state.waits_for = row.state.waited_seconds() > 0 ? samples.waits_for : Wait::nothing;
    for (unsigned rail = 0; rail < peer.rails; ++rail) publish(peer, rail);
  }

  void publish(Peer& peer, unsigned rail) {
    PeerSamples::Rail& samples = peer.samples.rails[rail];
    counters::RailCounts& counts = peer.row->counts.rails[rail];
    const std::size_t queued = peer.sink(rail).queued_bytes;
    const std::uint64_t delivered = counts.bytes_sent - queued;
    const bool has_moved = std::exchange(samples.progress, delivered) != delivered;
    samples.timer.sample(counts.waits, queued > 0 && !peer.lost, has_moved, weight_);
    // Of a peer that is lost, the evidence stays as it was.
    if (peer.lost) return;
    if (rails_.recovery != nullptr && peer.is_usable(rail)) samples.error = PathFault::none;
    const Peer* const self = transport_.peers.self;
    const bool is_own = self != nullptr && fault_of(*self, rail) != PathFault::none;
    const PathFault fault = is_own ? PathFault::own_nic : std::max(samples.error, fault_of(peer, rail));
    if (fault == PathFault::none) peer.row->history.faults[rail] = fault;
    note_fault(peer, rail, fault);
  }

  // Losing a peer makes all its rails count as unanswered.
  PathFault fault_of(const Peer& peer, unsigned rail) const {
    const bool is_silent = !peer.lost && peer.unanswered_for[rail] >= least_silence_;
    return is_silent || peer.row->state.health[rail] == counters::Health::down ? PathFault::no_answer : PathFault::none;
  }

  void note_fault(Peer& peer, unsigned rail, PathFault fault) const {
    counters::PeerHistory& history = peer.row->history;
    if (fault <= history.faults[rail]) return;
    history.faults[rail] = fault;
    history.failed_at = seconds_now();
  }

  Transport<F>& transport_;
  Rails<F>& rails_;
  const Time least_silence_;
  std::size_t next_position_ = 0;
  std::uint64_t round_ = 1;
  std::uint64_t quiet_rounds_ = 0;  // That have ended since the last call, completion or wait.
  unsigned idle_ticks_ = 0;
  Time this_round_{};
  Time weight_{};  // The time that a sample stands for: that of the last round.
};

}  // namespace railyard::transport
