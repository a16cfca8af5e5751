// The poll loop and the tick. Each completion goes to its owner, and each packet to its connection, once and in order.
#pragma once

#include "transport/handshake.hpp"
#include "transport/keepalive.hpp"
#include "transport/teardown.hpp"
#include "transport/writer.hpp"

namespace railyard::transport {

template <Fabric F>
class Progress {
 public:
  Progress(F& fabric, const Config& config) : transport(fabric, config), last_tick_(fabric.now()) {}

  Transport<F> transport;
  Writer<F> writer{transport};
  Credits<F> credits{transport};
  Handshake<F> handshake{transport};
  Keepalive<F> keepalive{transport};
  Teardown<F> teardown{transport, credits};

  void take_writes_for(wire::SlotOwner bits, Owner& owner) { owners_[static_cast<unsigned>(bits)] = &owner; }

  // The rails that are worth a poll.
  unsigned ready() {
    const unsigned found = rails().fabric.ready(rails().working);
    if (found == 0) was_idle_ = true;
    return found;
  }

  // One pass over some rails. Returns the number of completions.
  std::size_t poll(unsigned some) {
    rails().retry();
    const std::size_t completions = rails().fabric.poll(some & rails().working, *this);
    if (completions == 0) {
      was_idle_ = true;
    } else if (rails().recovery != nullptr) {
      rails().recovery->after_poll();
    }
    return completions;
  }

  // Takes in all of a rail's completions.
  [[gnu::cold, gnu::noinline]] void drain(unsigned rail) {
    while (rails().fabric.poll(rails().working & 1U << rail, *this) > 0) continue;
  }

  [[gnu::noinline]] void tick(bool is_idle) {
    if (teardown.why_shut_down) return;
    // Time in which this process did not run counts against no peer.
    const Time now = rails().fabric.now();
    const Time elapsed = std::min<Time>(now - std::exchange(last_tick_, now), kLongestTick);
    rails().fabric.check(*this);
    keepalive.tick(elapsed, is_idle);
    if (rails().recovery != nullptr) rails().recovery->tick(elapsed);
    transport.acknowledge_all();
    if (std::exchange(rails().has_lost_a_peer, false)) close_connections_of_lost_peers();
    teardown.tick(std::exchange(was_idle_, false) ? elapsed : Time{});
    if (rails().breakdown.empty()) return;
    const Status closed = teardown.shut_down(make_error(Fault::system, "the fabric has failed: {}", rails().breakdown));
    if (!closed) log::warn(closed.error().text);
  }

  // The fabric calls the next five.
  void on_completion(Operation& operation, std::size_t received_bytes) {
    if (operation.kind < Operation::Kind::send) return writer.on_completion(static_cast<Transfer&>(operation));
    if (operation.kind == Operation::Kind::receive) {
      auto& packet = static_cast<Packet&>(operation);
      on_packet({packet.bytes, received_bytes}, packet.rail);
      return rails().post_receive(packet);
    }
    if (operation.kind == Operation::Kind::tagged_receive)
      return on_tagged_receive(static_cast<Transfer&>(operation), received_bytes);
    auto& packet = static_cast<Packet&>(operation);
    packet.path->peer->unanswered_for[packet.rail] = {};
    Transfer* const payload = packet.payload;
    rails().retire(packet);
    if (payload != nullptr) payload->owner->on_completion(*payload, true);
  }

  void on_immediate(unsigned rail, std::uint32_t bits, std::size_t written_bytes) {
    const wire::Immediate immediate{bits};
    if (owners_[immediate.owner()] == nullptr) [[unlikely]] {
      return transport.drop_malformed("a write names no open receive");
    }
    owners_[immediate.owner()]->on_immediate(rail, immediate, written_bytes);
  }

  [[gnu::cold, gnu::noinline]] void on_error(Operation& operation, const CompletionError& error) {
    keepalive.sampler.on_error(operation, error.cause);
    if (operation.kind < Operation::Kind::send) return writer.on_error(static_cast<Transfer&>(operation), error);
    if (operation.kind == Operation::Kind::tagged_receive) return writer.fail(static_cast<Transfer&>(operation), error);
    auto& packet = static_cast<Packet&>(operation);
    if (operation.kind == Operation::Kind::receive) {
      transport.drop_malformed("it was too long or was cut short");
      return rails().post_receive(packet);
    }
    Path& path = *packet.path;
    Transfer* const payload = packet.payload;
    rails().retire(packet);
    payload != nullptr ? on_lost_payload(*payload, error) : rails().on_error(path, error);
  }

  void on_rail_failure(unsigned rail, const std::string& cause) {
    keepalive.sampler.on_own_failure(rail);
    rails().on_rail_failure(rail, cause);
  }

  bool expects_writes() const {
    const Peer* const self = transport.peers.self;
    return credits.in_use() > 0 || (self != nullptr && std::ranges::any_of(self->paths, &Path::queued_bytes));
  }

 private:
  static constexpr Time kLongestTick = std::chrono::milliseconds(100);
  // More than a peer can have under way: every packet stands for a buffer of an open request, or for a credit.
  static constexpr std::uint32_t kReorderWindow = 4 * kMaxRequests * kMaxGroup;

  Rails<F>& rails() { return transport.rails; }

  void on_packet(Bytes packet, unsigned rail) {
    if (packet.size() < wire::kHeaderBytes) [[unlikely]] {
      return transport.drop_malformed("it is shorter than a header");
    }
    const wire::Header header = wire::header_of(packet);
    Connection* const connection = transport.connections.find(header.connection);
    if (!wire::is_sequenced(header.type) || connection == nullptr || connection->peer == nullptr) [[unlikely]] {
      return on_unsequenced(packet, rail);
    }
    if (header.sequence == connection->expected_sequence) [[likely]] {
      dispatch(*connection, header, packet.subspan(wire::kHeaderBytes));
      if (!connection->early.empty()) dispatch_early(*connection);
    } else {
      keep_if_early(*connection, header.sequence, packet);
    }
    if (rails().recovery != nullptr) rails().recovery->on_arrival(*connection, rail);
  }

  // A malformed packet takes its place in the sequence too, so that the peer's bye is still heard.
  void dispatch(Connection& connection, const wire::Header& header, Bytes body) {
    ++connection.expected_sequence;
    if (!wire::is_well_formed(header.type, body)) [[unlikely]] {
      return transport.reject(connection, "its type or size is wrong");
    }
    if (!wire::is_clients(header.type)) return dispatch_own(connection, header.type, body);
    if (wire::must_arrive(header.type)) transport.acknowledge_soon(connection);
    connection.owner.on_packet(connection, header, body);
  }

  [[gnu::noinline]] void dispatch_own(Connection& connection, wire::Type type, Bytes body) {
    if (type == wire::Type::welcome) return handshake.on_welcome(connection, body);
    if (type == wire::Type::bye) return transport.on_bye(connection, body);
    if (type == wire::Type::credit_request) return credits.on_request(connection);
    if (type == wire::Type::credit_grant) return writer.on_grant(connection);
    if (rails().recovery != nullptr) return rails().recovery->on_packet(connection, type, body);
    transport.reject(connection, "its type is one of failover's");
  }

  static Copy* find_early(const Connection& connection, std::uint32_t sequence) {
    return connection.early.find([&](const Copy& copy) { return copy.key == sequence; });
  }

  [[gnu::noinline]] void keep_if_early(Connection& connection, std::uint32_t sequence, Bytes packet) {
    if (sequence - connection.expected_sequence < kReorderWindow) {
      if (find_early(connection, sequence) == nullptr) rails().store(connection.early, sequence, packet);
    } else if (wire::is_after(sequence, connection.expected_sequence)) {
      transport.drop_malformed("its sequence number is far ahead");
    }
  }

  [[gnu::noinline]] void dispatch_early(Connection& connection) {
    while (Copy* next = find_early(connection, connection.expected_sequence)) {
      dispatch(connection, wire::header_of(next->bytes), Bytes(next->bytes).subspan(wire::kHeaderBytes));
      rails().discard(*next);
    }
  }

  // Also for packets that have outlived their connection, which is no fault.
  [[gnu::noinline]] void on_unsequenced(Bytes packet, unsigned rail) {
    const wire::Header header = wire::header_of(packet);
    if (header.type == wire::Type::hello) return handshake.on_hello(packet, rail);
    const Bytes body = packet.subspan(wire::kHeaderBytes);
    if (!wire::is_well_formed(header.type, body)) return transport.drop_malformed("its type or size is wrong");
    if (header.type == wire::Type::probe || header.type == wire::Type::echo) {
      Peer* const peer = transport.peers.find(wire::get<std::uint64_t>(body.data()));
      if (peer != nullptr && rail < peer->rails && rails().recovery != nullptr)
        rails().recovery->on_probe(*peer, header.type, rail);
      return;
    }
    Connection* const connection = transport.connections.find(header.connection);
    if (connection == nullptr || connection->peer == nullptr) return;
    if (header.type == wire::Type::reset) return transport.on_bye(*connection, body);
    if (header.type == wire::Type::ack)
      on_ack(*connection, header.sequence, wire::get<std::uint32_t>(body.data()), rail);
  }

  void on_ack(Connection& connection, std::uint32_t expected, std::uint32_t writes, unsigned rail) {
    if (wire::is_after(expected, connection.next_sequence) || wire::is_after(writes, connection.writes_started))
      return transport.drop_malformed("it acknowledges what was never sent");
    if (wire::is_after(expected, connection.acknowledged)) connection.acknowledged = expected;
    if (wire::is_after(writes, connection.writes_acknowledged)) connection.writes_acknowledged = writes;
    if (rails().recovery != nullptr) rails().recovery->on_ack(connection, rail);
  }

  [[gnu::noinline]] void on_tagged_receive(Transfer& transfer, std::size_t received_bytes) {
    if (received_bytes != transfer.length) return writer.fail(transfer, {"a payload is shorter than its packet says"});
    transfer.owner->on_completion(transfer, true);
  }

  // The packet's number stays a gap in the sequence, which no bye would get past.
  void on_lost_payload(Transfer& payload, const CompletionError& error) {
    Connection& connection = *payload.connection;
    ++payload.path->counts->errors;
    transport.close_at_once(connection, rails().failure(*payload.path, "cannot be sent to: " + error.text));
    transport.send_reset(*connection.home, connection.remote_id, {wire::Reason::failed, connection.writes_started},
                         connection.error->text);
    // The efa fabric and tcp keep all packets to a peer in order, so those of other connections are held up too.
    if (rails().traits.moves_bytes_in_software) rails().lose(*payload.path, "cannot be sent to: " + error.text, false);
    transport.drop(payload);
  }

  // What the peer sent before it went is taken in first.
  void close_connections_of_lost_peers() {
    constexpr int kMostPolls = 1024;
    for (int polls = 0; polls < kMostPolls && poll(rails().working) > 0;) ++polls;
    transport.connections.for_each([&](Connection& connection) {
      if (connection.peer == nullptr || !connection.peer->lost) return;
      const bool was_closed = connection.state == State::closed;
      transport.close_at_once(connection, *connection.peer->lost);
      if (!was_closed) keepalive.send_resets(connection, false);
    });
  }

  std::array<Owner*, wire::kSlotOwners> owners_{};
  bool was_idle_ = false;  // A poll since the last tick has found nothing.
  Time last_tick_;
};

}  // namespace railyard::transport
