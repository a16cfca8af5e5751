// What the engine's user does to end connections, take memory back and shut down, and when a connection is freed.
#pragma once

#include "transport/credits.hpp"

namespace railyard::transport {

template <Fabric F>
class Teardown {
 public:
  Teardown(Transport<F>& transport, Credits<F>& credits)
      : transport_(transport), rails_(transport.rails), credits_(credits) {}

  // Ends a connection and tells the peer. It can be examined until it is released.
  void hang_up(Connection& connection) {
    abort(connection, {Fault::usage, "the connection is closed"}, wire::Reason::closed);
  }

  void hang_up_all(const Error& why) {
    transport_.connections.for_each([&](Connection& connection) { abort(connection, why, wire::Reason::closed); });
  }

  // The caller has seen to it that nothing lands for the connection any more: it no longer `holds_memory`, or the
  // registrations or the endpoints are closed. The connection and its requests are freed later.
  void release(Connection& connection) {
    hang_up(connection);
    connection.released_for = Time{};
    released_.include(connection);
    if (can_be_freed(connection)) destroy(connection);
  }

  // Fails `connection` if it has unfinished requests in `memory`, and says whether it had. The fabric may go on using
  // that for as long as the connection `holds_memory`.
  bool withdraw(const Memory& memory, Connection& connection) {
    const std::size_t before = memory.uses;
    connection.for_each_use([&](const Memory*& used) {
      if (used == &memory) --std::exchange(used, nullptr)->uses;
    });
    if (memory.uses == before) return false;
    abort(connection, {Fault::usage, "memory was deregistered while a request was using it"}, wire::Reason::failed);
    return true;
  }

  // The same for all connections. Returns the ids of those that it failed.
  std::vector<std::uint64_t> withdraw(const Memory& memory) {
    std::vector<std::uint64_t> ids;
    if (memory.uses == 0) return ids;
    transport_.connections.for_each([&](Connection& connection) {
      if (connection.open_requests > 0 && withdraw(memory, connection)) ids.push_back(connection.id);
    });
    return ids;
  }

  bool holds_memory(std::uint64_t id) const {
    const Connection* connection = transport_.connections.find(id);
    if (connection == nullptr) return false;
    const Peer* const peer = connection->peer;
    const bool is_long_gone = rails_.traits.stops_with_peer && peer != nullptr && peer->gone_at &&
                              rails_.fabric.now() - *peer->gone_at > kQuarantine;
    return is_long_gone ? connection->Connection::holds_memory() : connection->holds_memory();
  }

  // The last try before endpoints are closed for memory that is held: a peer that was exiting may have taken its bye.
  // All are asked at once, so that they share one quarantine. Returns how long to wait for them.
  Time look_for_gone_peers() {
    if (!rails_.traits.stops_with_peer) return {};
    transport_.peers.for_each([&](Peer& peer) {
      if (peer.connections > 0 && !peer.is_self && !peer.gone_at) rails_.ping(peer.control(0));
    });
    return 2 * kQuarantine;
  }

  // Whether a request that was reported done, on a connection that was not aborted, might not be so at the other end.
  bool owes_delivery() const {
    bool owes = false;
    transport_.connections.for_each([&](const Connection& one) { owes |= !one.is_aborted && !one.is_delivered(); });
    return owes;
  }

  // Whether a peer may be waiting for a packet that has not left.
  bool owes_packets() const {
    bool owes = false;
    transport_.peers.for_each([&](const Peer& peer) { owes |= !peer.lost && !peer.is_self && peer.is_busy(); });
    return owes && !why_shut_down;
  }

  // Closes the endpoints for good, which fails every connection and frees all memory from the fabric's use.
  Status shut_down(const Error& why) {
    if (why_shut_down) return {};
    why_shut_down = why;
    rails_.stop();
    Status closed = rails_.fabric.close_endpoints();
    transport_.connections.for_each([&](Connection& connection) {
      transport_.close_at_once(connection, why);
      for (Transfer& transfer : connection.transfers) transport_.drop(transfer);
      connection.owner.on_drained(connection);
      if (rails_.recovery != nullptr) rails_.recovery->forget(connection);
    });
    for (Connection& connection : released_) destroy(connection);
    transport_.peers.for_each([&](Peer& peer) {
      if (rails_.recovery != nullptr) rails_.recovery->forget(peer);
      for (Path& path : peer.paths) rails_.discard_backlog(path);
      peer.row->state = {.rails = peer.row->state.rails, .is_lost = peer.row->state.is_lost};
    });
    for (Transfer& probe : rails_.probes) rails_.end_probe(probe);
    return closed;
  }

  // Only time in which the completion queues were seen empty counts.
  void tick(Time elapsed) {
    for (Connection& connection : released_) {
      if ((*connection.released_for += elapsed) > kQuarantine) connection.owner.on_drained(connection);
      if (can_be_freed(connection)) destroy(connection);
    }
  }

  std::optional<Error> why_shut_down;

 private:
  // For the completions of writes that landed before the release, which must not find their slots in new use.
  static constexpr Time kQuarantine = std::chrono::milliseconds(150);
  // For the peer's bye, which it may never send.
  static constexpr Time kLinger = std::chrono::seconds(2);
  // For a reset to get through to a peer that has been given up.
  static constexpr int kResetTimeouts = 10;

  void abort(Connection& connection, const Error& why, wire::Reason reason) {
    for (Request& request : connection.requests) {
      if (request.pending == 0) continue;
      request.fail();
      connection.is_aborted = true;
    }
    transport_.fail(connection, why, reason);
    for (Transfer& transfer : connection.transfers) {
      if (transfer.state < Transfer::State::posted) transport_.drop(transfer);
    }
  }

  bool can_be_freed(const Connection& connection) const {
    if (why_shut_down) return true;
    const bool is_retransmitting = rails_.recovery != nullptr && connection.acknowledged != connection.next_sequence;
    if (!connection.transfers.empty() || is_retransmitting) return false;
    if (connection.owes_reset()) return connection.released_for > kResetTimeouts * rails_.config.peer_timeout;
    if (connection.state == State::closed) return !connection.holds_memory();
    return connection.state == State::closing && connection.released_for > kLinger && !connection.needs_bye &&
           (connection.is_aborted || connection.is_delivered());
  }

  void destroy(Connection& connection) {
    connection.owner.on_destroy(connection);
    credits_.forget(connection);
    if (rails_.recovery != nullptr) rails_.recovery->forget(connection);
    for (Request& request : connection.requests) transport_.close_request(request);
    for (Copy& packet : connection.early) rails_.discard(packet);
    List<Connection, Unacknowledged>::exclude(connection);
    released_.exclude(connection);
    if (connection.peer != nullptr) --connection.peer->connections;
    transport_.connections.erase(connection);
  }

  Transport<F>& transport_;
  Rails<F>& rails_;
  Credits<F>& credits_;
  List<Connection, Released> released_;
};

}  // namespace railyard::transport
