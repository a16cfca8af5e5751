// Takes each packet that comes in to the connection and the part of the protocol that it is for.
#pragma once

#include <deque>
#include <vector>

#include "proto/receiver.hpp"
#include "proto/recovery.hpp"
#include "proto/sender.hpp"

namespace railyard::proto {

template <Fabric F>
class Router {
 public:
  Router(Streams<F>& streams, PeerTable<F>& peers, Connections& connections, Handshake<F>& handshake, Sender<F>& sender,
         Receiver<F>& receiver, Recovery<F>& recovery)
      : streams_(streams),
        peers_(peers),
        connections_(connections),
        handshake_(handshake),
        sender_(sender),
        receiver_(receiver),
        recovery_(recovery) {}

  // The packets of the healthy path are told apart first, so that the rest of their checks fold away.
  void on_packet(Bytes packet, unsigned rail) {
    if (packet.size() < sizeof(wire::BriefHeader)) [[unlikely]] {
      return streams_.drop("it is shorter than a header");
    }
    const wire::Type type = wire::type_of(packet);
    if (streams_.recovers()) return on_other_packet(packet, rail);
    if (type == wire::Type::brief_eager) return route_brief(connections_.receiving, wire::Type::brief_eager, packet);
    if (type == wire::Type::brief_report) return route_brief(connections_.sending, wire::Type::brief_report, packet);
    if (packet.size() >= sizeof(wire::Header)) [[likely]] {
      if (type == wire::Type::eager && route(connections_.receiving, header_as(wire::Type::eager, packet), packet))
        return;
      if (type == wire::Type::report && route(connections_.sending, header_as(wire::Type::report, packet), packet))
        return;
    }
    on_other_packet(packet, rail);
  }

  // A sender that has said hello pings the sinks next.
  bool has_had_hello() const { return has_had_hello_; }
  void forget_hellos() { has_had_hello_ = false; }

  bool has_waiting_hello() const { return !hellos_.empty(); }

  std::vector<RailAddress> awaited_addresses() const {
    std::vector<RailAddress> addresses;
    for (unsigned rail = 0; has_waiting_hello() && rail < hellos_.front().greeting.rails; ++rail)
      addresses.push_back({rail, hellos_.front().greeting.rail[rail].control});
    return addresses;
  }

  void admit_hello() {
    const Hello& hello = hellos_.front();
    handshake_.on_hello(hello.header, std::as_bytes(std::span(&hello.greeting, 1)), hello.rail);
    hellos_.pop_front();
  }

 private:
  struct Hello {
    wire::Header header;
    wire::Greeting greeting;
    unsigned rail;
  };
  static constexpr std::size_t kMostWaitingHellos = 16 << 10;

  void on_hello(const wire::Header& header, Bytes body, unsigned rail) {
    has_had_hello_ = true;
    if (streams_.port().traits().inserts_slowly && hellos_.size() < kMostWaitingHellos &&
        wire::is_well_formed(header, body)) {
      const auto greeting = wire::get<wire::Greeting>(body.data());
      if (peers_.find(greeting.engine) == nullptr) return hellos_.push_back({header, greeting, rail});
    }
    handshake_.on_hello(header, body, rail);
  }

  static wire::Header header_as(wire::Type type, Bytes packet) {
    const std::byte* at = packet.data();
    return {wire::get<std::uint8_t>(at), type, wire::get<std::uint16_t>(at + offsetof(wire::Header, count)),
            wire::get<std::uint32_t>(at + offsetof(wire::Header, sequence)),
            wire::get<std::uint64_t>(at + offsetof(wire::Header, connection))};
  }

  [[gnu::noinline]] void on_other_packet(Bytes packet, unsigned rail) {
    if (packet.size() < sizeof(wire::Header)) return streams_.drop("it is shorter than a header");
    const auto header = wire::get<wire::Header>(packet.data());
    const Bytes body = packet.subspan(sizeof header);
    if (header.type == wire::Type::hello) return on_hello(header, body, rail);
    if (streams_.recovers() && wire::is_well_formed(header, body)) return route_with_failover(header, packet, rail);
    if (!route(connections_.receiving, header, packet) && !route(connections_.sending, header, packet))
      on_stray(wire::is_well_formed(header, body));
  }

  // Pings name no connection, and packets may outlive theirs. Neither is a fault.
  void on_stray(bool is_well_formed) {
    if (!is_well_formed) streams_.drop("it names no connection, and its version, type or size is wrong");
  }

  void route_with_failover(const wire::Header& header, Bytes packet, unsigned rail) {
    if (header.type == wire::Type::probe || header.type == wire::Type::echo)
      return recovery_.on_probe_or_echo(header, rail);
    const auto take = [&](auto& connection) {
      if (header.type != wire::Type::ack) {
        connection.backlog.heard_on = rail % connection.peer->rails;
        accept(connection, header, packet);
        streams_.resender().note_arrival(connection, rail);
      } else if (!streams_.resender().on_ack(connection, header.sequence, rail)) {
        streams_.drop("it acknowledges packets that were never sent");
      }
    };
    if (auto* receiving = find(connections_.receiving, header.connection)) return take(*receiving);
    if (auto* sending = find(connections_.sending, header.connection)) take(*sending);
  }

  // Only a listener has no peer.
  template <class End>
  static End* find(const ConnectionTable<End>& table, std::uint64_t id) {
    End* connection = table.find(id);
    const bool listens = std::is_same_v<End, ReceiveConnection> && connection != nullptr && connection->peer == nullptr;
    return listens ? nullptr : connection;
  }

  // False if the packet is for no connection of this table.
  bool route(const auto& table, const wire::Header& header, Bytes packet) {
    auto* connection = find(table, header.connection);
    if (connection == nullptr) [[unlikely]] {
      return false;
    }
    accept(*connection, header, packet);
    return true;
  }

  void accept(auto& connection, const wire::Header& header, Bytes packet) {
    const Bytes body = packet.subspan(sizeof header);
    if (!wire::is_well_formed(header, body)) [[unlikely]] {
      return on_malformed(connection, header.sequence);
    }
    if (streams_.admit(connection, header.sequence, packet)) {
      dispatch(connection, header.type, body);
      if (!connection.early.empty()) dispatch_early(connection);
    } else if (header.type == wire::Type::bye && wire::get<wire::Bye>(body.data()).reason == wire::Reason::broken) {
      dispatch(connection, header.type, body);
    }
  }

  void route_brief(const auto& table, wire::Type type, Bytes packet) {
    const std::byte* at = packet.data();
    const wire::BriefHeader header{wire::get<std::uint8_t>(at), type,
                                   wire::get<std::uint16_t>(at + offsetof(wire::BriefHeader, sequence)),
                                   wire::get<std::uint64_t>(at + offsetof(wire::BriefHeader, connection))};
    const Bytes body = packet.subspan(sizeof header);
    auto* connection = find(table, header.connection);
    if (connection == nullptr) [[unlikely]] {
      return on_stray(wire::is_well_formed(header, body));
    }
    const std::uint32_t sequence = wire::widen(header.sequence, connection->expected_sequence);
    if (!wire::is_well_formed(header, body)) [[unlikely]] {
      return on_malformed(*connection, sequence);
    }
    if (!streams_.admit(*connection, sequence, packet)) return;
    dispatch_brief(*connection, packet);
    if (!connection->early.empty()) dispatch_early(*connection);
  }

  // An empty packet takes its place in the sequence, so that the peer's bye is still heard.
  [[gnu::cold, gnu::noinline]] void on_malformed(auto& connection, std::uint32_t sequence) {
    constexpr const char* kWhat = "its version, type or size is wrong";
    if (!streams_.awaits(connection, sequence)) return streams_.drop(kWhat);
    streams_.reject(connection, kWhat);
    if (streams_.admit(connection, sequence, {})) dispatch_early(connection);
  }

  [[gnu::noinline]] void dispatch_early(auto& connection) {
    streams_.take_early(connection, [&](Bytes packet) {
      if (packet.empty()) return;
      const wire::Type type = wire::type_of(packet);
      if (wire::is_brief(type)) return dispatch_brief(connection, packet);
      dispatch(connection, type, packet.subspan(sizeof(wire::Header)));
    });
  }

  void dispatch_brief(ReceiveConnection& connection, Bytes packet) {
    receiver_.on_brief(connection, wire::get<std::uint8_t>(packet.data()), packet.subspan(sizeof(wire::BriefHeader)));
  }
  void dispatch_brief(SendConnection& connection, Bytes packet) {
    sender_.on_brief(connection, wire::get<std::uint8_t>(packet.data()), packet.subspan(sizeof(wire::BriefHeader)));
  }

  void dispatch(ReceiveConnection& connection, wire::Type type, Bytes body) {
    switch (type) {
      case wire::Type::eager: return receiver_.on_eager(connection, body);
      case wire::Type::batch: return receiver_.on_batch(connection, body);
      case wire::Type::demand: receiver_.on_demand(connection, body); return handshake_.widen_window(connection);
      case wire::Type::bye: return receiver_.on_bye(connection, body);
      default: return dispatch_for_failover(connection, type, body);
    }
  }

  [[gnu::noinline]] void dispatch_for_failover(ReceiveConnection& connection, wire::Type type, Bytes body) {
    if (streams_.recovers() && type == wire::Type::fence) return recovery_.on_fence(connection, body);
    streams_.reject(connection, "its type is not one that a sender uses");
  }

  void dispatch(SendConnection& connection, wire::Type type, Bytes body) {
    switch (type) {
      case wire::Type::report: return sender_.on_report(connection, body);
      case wire::Type::welcome: return handshake_.on_welcome(connection, body);
      case wire::Type::bye: return sender_.on_bye(connection, body);
      default: return dispatch_for_failover(connection, type, body);
    }
  }

  [[gnu::noinline]] void dispatch_for_failover(SendConnection& connection, wire::Type type, Bytes body) {
    if (streams_.recovers() && type == wire::Type::landed) return recovery_.replayer().on_landed(connection, body);
    if (streams_.recovers() && type == wire::Type::fenced) return recovery_.on_fenced(connection, body);
    streams_.reject(connection, "its type is not one that a receiver uses");
  }

  Streams<F>& streams_;
  PeerTable<F>& peers_;
  Connections& connections_;
  Handshake<F>& handshake_;
  Sender<F>& sender_;
  Receiver<F>& receiver_;
  Recovery<F>& recovery_;
  bool has_had_hello_ = false;
  std::deque<Hello> hellos_;
};

}  // namespace railyard::proto
