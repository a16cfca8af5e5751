// Takes each packet that comes in to the connection and the part of the protocol that it is for.
#pragma once

#include <climits>

#include "proto/receiver.hpp"
#include "proto/recovery.hpp"
#include "proto/sender.hpp"

namespace railyard::proto {

template <Fabric F>
class Router {
 public:
  Router(Streams<F>& streams, Connections& connections, Handshake<F>& handshake, Sender<F>& sender,
         Receiver<F>& receiver, Recovery<F>& recovery)
      : streams_(streams),
        connections_(connections),
        handshake_(handshake),
        sender_(sender),
        receiver_(receiver),
        recovery_(recovery),
        healthy_eager_(healthy(wire::Type::eager)),
        healthy_report_(healthy(wire::Type::report)) {}

  void on_packet(Bytes packet, unsigned rail) {
    if (packet.size() < sizeof(wire::Header)) [[unlikely]] {
      return streams_.drop("it is shorter than a header");
    }
    // The two packets of the healthy path are told apart first, so that the rest of their checks fold away.
    const auto header_as = [&](wire::Type type) {
      const std::byte* at = packet.data();
      return wire::Header{wire::kVersion, type, wire::get<std::uint16_t>(at + offsetof(wire::Header, count)),
                          wire::get<std::uint32_t>(at + offsetof(wire::Header, sequence)),
                          wire::get<std::uint64_t>(at + offsetof(wire::Header, connection))};
    };
    if (const unsigned start = wire::get<std::uint16_t>(packet.data()); start == healthy_eager_) {
      if (route(connections_.receiving, header_as(wire::Type::eager), packet)) return;
    } else if (start == healthy_report_) {
      if (route(connections_.sending, header_as(wire::Type::report), packet)) return;
    }
    on_other_packet(packet, rail);
  }

  // A sender that has said hello pings the sinks next.
  bool has_had_hello() const { return has_had_hello_; }
  void forget_hellos() { has_had_hello_ = false; }

 private:
  // The version and the type that such a packet starts with. With failover no packet takes the short way.
  unsigned healthy(wire::Type type) const {
    return streams_.recovers() ? UINT_MAX : wire::kVersion | static_cast<unsigned>(type) << 8;
  }

  [[gnu::noinline]] void on_other_packet(Bytes packet, unsigned rail) {
    const auto header = wire::get<wire::Header>(packet.data());
    const Bytes body = packet.subspan(sizeof header);
    if (header.type == wire::Type::hello) {
      has_had_hello_ = true;
      return handshake_.on_hello(header, body, rail);
    }
    if (streams_.recovers() && wire::is_well_formed(header, body)) return route_with_failover(header, packet, rail);
    if (route(connections_.receiving, header, packet) || route(connections_.sending, header, packet)) return;
    // Pings name no connection, and packets may outlive theirs. Neither is a fault.
    if (!wire::is_well_formed(header, body))
      streams_.drop("it names no connection, and its version, type or size is wrong");
  }

  void route_with_failover(const wire::Header& header, Bytes packet, unsigned rail) {
    if (header.type == wire::Type::probe || header.type == wire::Type::echo)
      return recovery_.on_probe_or_echo(header, rail);
    Connection* connection = connections_.receiving.find(header.connection);
    if (connection == nullptr) connection = connections_.sending.find(header.connection);
    if (connection == nullptr || connection->peer == nullptr) return;
    if (header.type != wire::Type::ack) {
      connection->backlog.heard_on = rail % connection->peer->rails;
      if (!route(connections_.receiving, header, packet)) route(connections_.sending, header, packet);
      streams_.resender().note_arrival(*connection, rail);
    } else if (!streams_.resender().on_ack(*connection, header.sequence, rail)) {
      streams_.drop("it acknowledges packets that were never sent");
    }
  }

  // False if the packet is for no connection of this table.
  template <class End>
  bool route(const ConnectionTable<End>& table, const wire::Header& header, Bytes packet) {
    End* connection = table.find(header.connection);
    // Only a listener has no peer.
    if (connection == nullptr || (std::is_same_v<End, ReceiveConnection> && connection->peer == nullptr)) [[unlikely]] {
      return false;
    }
    const Bytes body = packet.subspan(sizeof header);
    if (!wire::is_well_formed(header, body)) [[unlikely]] {
      on_malformed(*connection, header.sequence);
    } else if (streams_.admit(*connection, header.sequence, packet)) {
      dispatch(*connection, header.type, body);
      if (!connection->early.empty()) dispatch_early(*connection);
    } else if (header.type == wire::Type::bye && wire::get<wire::Bye>(body.data()).reason == wire::Reason::broken) {
      dispatch(*connection, header.type, body);
    }
    return true;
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
      dispatch(connection, wire::get<wire::Header>(packet.data()).type, packet.subspan(sizeof(wire::Header)));
    });
  }

  void dispatch(ReceiveConnection& connection, wire::Type type, Bytes body) {
    switch (type) {
      case wire::Type::eager: return receiver_.on_eager(connection, body);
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
  Connections& connections_;
  Handshake<F>& handshake_;
  Sender<F>& sender_;
  Receiver<F>& receiver_;
  Recovery<F>& recovery_;
  const unsigned healthy_eager_;
  const unsigned healthy_report_;
  bool has_had_hello_ = false;
};

}  // namespace railyard::proto
