// With failover, a connection's packets are kept until the other end acknowledges them, and sent again on other rails.
#pragma once

#include <algorithm>

#include "base/pool.hpp"
#include "proto/connection.hpp"
#include "proto/port.hpp"

namespace railyard::proto {

template <Fabric F>
class Resender {
 public:
  Resender(Port<F>& port, List<Connection, Due>& due) : port_(port), due_(due) {}

  // Takes the packet that `fill` writes, whether or not the fabric has room for it now.
  template <class Fill>
  [[gnu::noinline]] void keep(Connection& connection, Fill fill) {
    kept_.restock([this](Kept& fresh) { fresh.room.resize(port_.traits().packet_bytes); });
    Kept& packet = kept_.acquire();
    packet.size = static_cast<std::size_t>(fill(packet.room.data()) - packet.room.data());
    Backlog& backlog = connection.backlog;
    backlog.packets.push_back(packet);
    if (backlog.unsent == nullptr) backlog.unsent = &packet;
    active_.include(connection);
    if (!transmit(connection)) due_.include(connection);
  }

  // False if the fabric has refused something.
  bool transmit(Connection& connection) {
    Backlog& backlog = connection.backlog;
    while (const Kept* packet = backlog.unsent) {
      // A peer that is only paused must not be buried in copies.
      if (backlog.timeouts > 0 &&
          (packet != &backlog.packets.front() || connection.home->packets_in_flight >= kMostUnanswered)) {
        break;
      }
      const auto copy = [&](std::byte* at) { return std::copy_n(packet->room.data(), packet->size, at); };
      if (!port_.send(*connection.home, copy)) return connection.peer->lost.has_value();
      backlog.unsent = backlog.packets.after(*packet);
    }
    return true;
  }

  // A numbered packet has come, perhaps not for the first time. The answer goes back the way it came.
  [[gnu::noinline]] void note_arrival(Connection& connection, unsigned rail) {
    Backlog& backlog = connection.backlog;
    backlog.heard_on = rail % connection.peer->rails;
    backlog.ack_tries = kAckTries;
    active_.include(connection);
    if (++backlog.arrivals >= kArrivalsPerAck || connection.bye_received) acknowledge(connection);
  }

  // False if it acknowledges what was never sent.
  bool on_ack(Connection& connection, std::uint32_t expected, unsigned rail) {
    if (wire::is_after(expected, connection.next_sequence)) return false;
    connection.peer->health[rail].silent_for = {};
    Backlog& backlog = connection.backlog;
    if (!wire::is_after(expected, backlog.first_sequence)) return true;
    while (backlog.first_sequence != expected) drop_first(backlog);
    backlog.waited = {};
    backlog.timeouts = 0;
    if (backlog.unsent != nullptr || connection.released) due_.include(connection);
    return true;
  }

  // Starts again from the first packet that is not acknowledged.
  void move_home(Connection& connection, unsigned rail) {
    Backlog& backlog = connection.backlog;
    connection.home = &connection.peer->control(rail);
    backlog.waited = {};
    if (backlog.packets.empty()) return;
    backlog.unsent = &backlog.packets.front();
    due_.include(connection);
  }

  void tick(Time elapsed) {
    for (Connection& connection : active_) {
      Backlog& backlog = connection.backlog;
      // If this rail takes no answer, the packet will come again on another.
      if (backlog.arrivals > 0 && !acknowledge(connection) && --backlog.ack_tries == 0) backlog.arrivals = 0;
      // The answer to the last packet may be lost, and the end that gave it be gone.
      if (connection.peer->lost || (connection.has_parted() && backlog.timeouts >= kLastTimeouts)) forget(connection);
      if (!backlog.packets.empty()) wait(connection, elapsed);
      if (!backlog.is_clear()) continue;
      active_.exclude(connection);
      if (connection.released) due_.include(connection);
    }
  }

  // For an answer to a packet that will come again if the answer is lost.
  static void try_only_once(Connection& connection) { connection.backlog.timeouts = kLastTimeouts; }

  void forget(Connection& connection) {
    while (!connection.backlog.packets.empty()) drop_first(connection.backlog);
    connection.backlog.arrivals = 0;
    active_.exclude(connection);
  }

  std::size_t objects_in_use() const { return kept_.count_in_use(); }

 private:
  static constexpr unsigned kArrivalsPerAck = 16;
  static constexpr unsigned kAckTries = 10;
  static constexpr unsigned kMostUnanswered = 6;
  static constexpr unsigned kLastTimeouts = 96;
  static constexpr unsigned kMostDoublings = 3;

  bool acknowledge(Connection& connection) {
    const wire::Header ack{wire::kVersion, wire::Type::ack, 0, connection.expected_sequence, connection.remote_id};
    if (!port_.send_header(connection.peer->control(connection.backlog.heard_on), ack)) return false;
    connection.backlog.arrivals = 0;
    return true;
  }

  void wait(Connection& connection, Time elapsed) {
    Backlog& backlog = connection.backlog;
    Peer& peer = *connection.peer;
    if (backlog.timeouts > 0 && !connection.has_parted()) port_.alarms().worry(peer);
    const unsigned laps = backlog.timeouts / peer.rails;
    if ((backlog.waited += elapsed) < kOverdue * (1U << std::min(laps, kMostDoublings))) return;
    ++backlog.timeouts;
    // After one lap, a rail that was given up is as likely as the others.
    const unsigned rail = connection.home->rail;
    move_home(connection, laps == 0 ? peer.usable_rail_after(rail) : (rail + 1) % peer.rails);
  }

  void drop_first(Backlog& backlog) {
    Kept& first = backlog.packets.front();
    if (backlog.unsent == &first) backlog.unsent = backlog.packets.after(first);
    backlog.packets.remove(first);
    ++backlog.first_sequence;
    kept_.release(first);
  }

  Port<F>& port_;
  List<Connection, Due>& due_;
  List<Connection, Backlog> active_;
  Pool<Kept> kept_;
};

}  // namespace railyard::proto
