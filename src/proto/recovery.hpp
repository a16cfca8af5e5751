// With failover, what an engine does about rails as a whole: it fences their sinks, restarts their writers, and moves
// its connections off those that are given up. docs/failover.md says why this is safe.
#pragma once

#include "proto/handshake.hpp"
#include "proto/loopback.hpp"
#include "proto/rail_watch.hpp"
#include "proto/replayer.hpp"

namespace railyard::proto {

template <Fabric F>
class Recovery {
 public:
  Recovery(Streams<F>& streams, PeerTable<F>& peers, Connections& connections, Writer<F>& writer, Loopback<F>& loopback,
           const Config& config, std::uint64_t engine)
      : streams_(streams),
        peers_(peers),
        connections_(connections),
        loopback_(loopback),
        replayer_(streams, writer),
        watch_(streams.port(), config, engine) {}

  Replayer<F>& replayer() { return replayer_; }

  // `drain(rail)` takes in all of a rail's completions.
  template <class Drain>
  void tick(Time elapsed, Drain drain) {
    watch_.tick(elapsed);
    loopback_.tick(elapsed);
    if (alarms().take_rerouting()) reroute();
    for (unsigned rail = 0; rail < port().traits().rails; ++rail) {
      if (alarms().is_asked(Part::writer, rail)) restart_writer(rail, drain);
      if (alarms().is_asked(Part::sink, rail)) fence(rail, drain);
    }
    streams_.resender().tick(elapsed);
  }

  void survey() {
    for (unsigned rail = 0; rail < port().traits().rails; ++rail) {
      if (unopened(Part::writer)[rail]) alarms().ask(Part::writer, rail);
      if (unopened(Part::sink)[rail]) alarms().ask(Part::sink, rail);
    }
    // Nothing else would end what a silent rail holds for a peer that is done with.
    peers_.for_each([&](Peer& peer) {
      const bool is_done_with = peer.lost || peer.connections == 0;
      peer.stuck_surveys = is_done_with && peer.has_posts_in_flight() ? peer.stuck_surveys + 1 : 0;
      for (unsigned rail = 0; rail < peer.rails && peer.stuck_surveys > 1; ++rail) {
        if (peer.in_flight_on(rail) > 0) alarms().ask(Part::writer, rail);
      }
    });
  }

  void shut_down() {
    peers_.for_each([&](Peer& peer) { watch_.stand_down(peer); });
    connections_.for_each([&](Connection& connection) { streams_.resender().forget(connection); });
    for (unsigned rail = 0; rail < port().traits().rails; ++rail) replayer_.cancel_all(rail);
  }

  void on_probe_or_echo(const wire::Header& header, unsigned rail) {
    Peer* peer = peers_.find(header.connection);
    if (peer != nullptr) header.type == wire::Type::probe ? watch_.on_probe(*peer, rail) : watch_.on_echo(*peer, rail);
  }

  // One that names an earlier epoch has had its answer.
  [[gnu::cold]] void on_fence(ReceiveConnection& connection, Bytes body) {
    const auto fence = wire::get<wire::Fence>(body.data());
    if (fence.rail >= connection.peer->rails) return streams_.reject(connection, "a fence names no rail");
    if (fence.epoch == alarms().epoch(fence.rail)) alarms().ask(Part::sink, fence.rail);
    if (connection.home->rail == fence.rail) streams_.resender().move_home(connection, connection.backlog.heard_on);
  }

  [[gnu::cold]] void on_fenced(SendConnection& connection, Bytes body) {
    const auto fenced = wire::get<wire::Fenced>(body.data());
    if (fenced.rail >= connection.peer->rails) return streams_.reject(connection, "a fence names no rail");
    const Status moved = peers_.move_sink(*connection.peer, fenced.rail, fenced.sink, fenced.epoch);
    if (!moved) streams_.fail(connection, moved.error());
    replayer_.on_fenced(connection, fenced);
  }

  void tell_landings(ReceiveConnection& connection) {
    std::span<const std::uint32_t> left = connection.landings;
    while (!left.empty() && !connection.has_parted()) {
      const auto some = left.first(std::min(left.size(), wire::kMaxLandings));
      streams_.post(connection, wire::Type::landed, [&](std::byte* at, std::uint16_t& count) {
        count = static_cast<std::uint16_t>(some.size());
        return std::ranges::copy(std::as_bytes(some), at).out;
      });
      left = left.subspan(some.size());
    }
    connection.landings.clear();
  }

 private:
  Port<F>& port() { return streams_.port(); }
  Alarms& alarms() { return port().alarms(); }
  auto& unopened(Part part) { return unopened_[static_cast<std::size_t>(part)]; }

  void reroute() {
    connections_.for_each([&](Connection& connection) {
      const Peer* peer = connection.peer;
      if (peer == nullptr || peer->usable() == 0 || (peer->shunned >> connection.home->rail & 1) == 0) return;
      streams_.resender().move_home(connection, peer->usable_rail_after(connection.home->rail));
    });
    connections_.sending.for_each([&](SendConnection& connection) { replayer_.reroute(connection); });
  }

  // Closes an endpoint, and takes in all that it had completed. A queue with an unread error must be drained first.
  template <class Drain>
  bool close(Part part, unsigned rail, Drain drain) {
    drain(rail);
    alarms().begin_closing(rail);
    const Status closed = port().fabric().close_part(part, rail);
    drain(rail);
    alarms().end_closing(part);
    if (!closed) port().break_down(closed.error().text);
    return static_cast<bool>(closed);
  }

  void reopen(Part part, unsigned rail) {
    const Status opened = port().fabric().open_part(part, rail);
    if (!std::exchange(unopened(part)[rail], !opened) && !opened) log::warn(opened.error().text);
  }

  template <class Drain>
  void restart_writer(unsigned rail, Drain drain) {
    if (!close(Part::writer, rail, drain)) return;
    port().cancel_packets(rail);
    replayer_.cancel_all(rail);
    loopback_.cancel_all(rail);
    peers_.for_each([&](Peer& peer) {
      for (Path* path : {&peer.control(rail), &peer.sink(rail)}) port().start_afresh(*path);
    });
    reopen(Part::writer, rail);
  }

  // If no new sink opens, the closed one's address is told again, and writes to it fail.
  template <class Drain>
  void fence(unsigned rail, Drain drain) {
    if (!close(Part::sink, rail, drain)) return;
    reopen(Part::sink, rail);
    const wire::Fenced fenced{port().fabric().sink_address(rail), alarms().next_epoch(rail), rail};
    loopback_.on_fenced(rail);
    connections_.receiving.for_each([&](ReceiveConnection& connection) {
      // A sender that has said bye, or was turned away, has no piece to ask about.
      if (!connection.greeted || connection.bye_received || connection.has_parted() || rail >= connection.peer->rails)
        return;
      tell_landings(connection);
      streams_.post(connection, wire::Type::fenced, [&](std::byte* at, auto&) { return wire::put(at, fenced); });
    });
  }

  Streams<F>& streams_;
  PeerTable<F>& peers_;
  Connections& connections_;
  Loopback<F>& loopback_;
  Replayer<F> replayer_;
  RailWatch<F> watch_;
  std::array<std::array<bool, wire::kMaxRails>, 2> unopened_{};
};

}  // namespace railyard::proto
