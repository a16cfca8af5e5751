// A connection's packets are kept until the other end acknowledges them, and sent again on other rails.
#pragma once

#include "failover/rail_health.hpp"

namespace railyard::failover {

// The next usable rail, or just the next if none is.
inline unsigned usable_rail_after(const Peer& peer, unsigned rail) {
  for (unsigned step = 1; step <= peer.rails; ++step) {
    if (peer.is_usable((rail + step) % peer.rails)) return (rail + step) % peer.rails;
  }
  return (rail + 1) % peer.rails;
}

template <Fabric F>
class Retransmitter {
 public:
  Retransmitter(transport::Transport<F>& transport, RailHealth<F>& health)
      : transport_(transport), rails_(transport.rails), health_(health) {}

  void keep(Connection& connection, Bytes packet) {
    Backlog& backlog = backlogs_[connection.id];
    backlog.connection = &connection;
    rails_.store(backlog.packets, connection.next_sequence, packet);
    active_.include(backlog);
  }

  // The ack goes back the way that the packet came.
  void on_arrival(Connection& connection, unsigned rail) {
    connection.ack_rail = static_cast<std::uint8_t>(rail % connection.peer->rails);
    const bool is_urgent = connection.expected_sequence % kPacketsPerAck == 0 || connection.peers_writes;
    is_urgent ? transport_.acknowledge(connection) : transport_.acknowledge_soon(connection);
  }

  void on_ack(Connection& connection) {
    Backlog& backlog = backlogs_[connection.id];
    if (!discard_acknowledged(backlog, connection)) return;
    backlog.waited = {};
    if (std::exchange(backlog.timeouts, 0) > 0) move_home(connection, connection.home->rail);
  }

  // Sends all that is not acknowledged again.
  void move_home(Connection& connection, unsigned rail) {
    connection.home = &connection.peer->control(rail);
    Backlog& backlog = backlogs_[connection.id];
    backlog.waited = {};
    if (backlog.timeouts == 0) {
      for (const transport::Copy& packet : backlog.packets) rails_.send(*connection.home, packet.bytes);
    } else if (!backlog.packets.empty() && !is_queued(backlog.packets.front(), *connection.home)) {
      // Until the peer answers, only the first goes. One that is only stopped must not be buried in copies.
      rails_.send(*connection.home, backlog.packets.front().bytes);
    }
  }

  void tick(Time elapsed) {
    for (Backlog& backlog : active_) {
      if (backlog.packets.empty()) {
        active_.exclude(backlog);
      } else if (is_in_vain(backlog, *backlog.connection)) {
        forget(*backlog.connection);
      } else if (Path* path = last_resort(backlog, *backlog.connection)) {
        for (const transport::Copy& packet : backlog.packets) rails_.send(*path, packet.bytes);
        forget(*backlog.connection);
      } else {
        wait(backlog, *backlog.connection, elapsed);
      }
    }
  }

  void forget(Connection& connection) {
    auto entry = backlogs_.extract(connection.id);
    if (!entry) return;
    connection.acknowledged = connection.next_sequence;
    discard_acknowledged(entry.mapped(), connection);
    active_.exclude(entry.mapped());
  }

 private:
  struct Backlog : Link<> {
    Connection* connection = nullptr;
    List<transport::Copy> packets;
    Time waited{};
    unsigned timeouts = 0;  // In a row.
  };

  static constexpr unsigned kPacketsPerAck = 16;
  static constexpr unsigned kLastTimeouts = 96;
  static constexpr unsigned kMostDoublings = 3;

  static bool is_queued(const transport::Copy& packet, const Path& path) {
    return path.packets.any([&](const transport::Copy& queued) { return queued.bytes == packet.bytes; });
  }

  // Says whether there was any.
  bool discard_acknowledged(Backlog& backlog, const Connection& connection) {
    bool any = false;
    for (; !backlog.packets.empty() && wire::is_after(connection.acknowledged, backlog.packets.front().key); any = true)
      rails_.discard(backlog.packets.front());
    return any;
  }

  // The last ack may be lost, and the end that gave it be freed. One that has given us up gives none.
  bool is_in_vain(const Backlog& backlog, const Connection& connection) {
    if (connection.peer->lost) return true;
    return backlog.timeouts >= kLastTimeouts &&
           (connection.peer_has_ended() || (connection.released_for && health_.has_answered_lately(*connection.peer)));
  }

  // A peer that has freed its last connection with us answers nothing, but still takes packets. So does a stopped one
  // on tcp, which is therefore sent them all.
  Path* last_resort(const Backlog& backlog, const Connection& connection) {
    if (backlog.timeouts < kLastTimeouts || !connection.released_for) return nullptr;
    for (Path& control : connection.peer->controls()) {
      if (!control.is_busy() && !health_.has_erred_lately(control)) return &control;
    }
    return nullptr;
  }

  void wait(Backlog& backlog, Connection& connection, Time elapsed) {
    Peer& peer = *connection.peer;
    if (backlog.timeouts > 0 && !connection.peer_has_ended()) health_.doubt(peer);
    const unsigned laps = backlog.timeouts / peer.rails;
    if ((backlog.waited += elapsed) < kOverdue * (1U << std::min(laps, kMostDoublings))) return;
    ++backlog.timeouts;
    // After one lap, a rail that was given up is as likely as the others.
    const unsigned rail = connection.home->rail;
    move_home(connection, laps == 0 ? usable_rail_after(peer, rail) : (rail + 1) % peer.rails);
  }

  transport::Transport<F>& transport_;
  transport::Rails<F>& rails_;
  RailHealth<F>& health_;
  std::unordered_map<std::uint64_t, Backlog> backlogs_;  // By the connection's id.
  List<Backlog> active_;
};

}  // namespace railyard::failover
