// The engine's side of the fabric: packet buffers, and the accounting of every post.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "proto/alarms.hpp"
#include "proto/config.hpp"

namespace railyard::proto {

struct Packet : Operation {
  std::byte* bytes = nullptr;
  Path* path = nullptr;      // Of a send.
  Write* payload = nullptr;  // Of a gather.
  Packet* next_free = nullptr;
};

template <Fabric F>
class Port {
 public:
  Port(F& fabric, std::string host)
      : fabric_(fabric), host_(std::move(host)), traits_(fabric.traits()), packets_(traits_.port_packets()) {
    std::byte* bytes = fabric.packet_memory() + FabricTraits::kPayloadAlignment - wire::kEagerOverhead;
    for (std::size_t i = 0; i < packets_.size(); ++i, bytes += traits_.packet_stride()) {
      Packet& packet = packets_[i];
      const bool sends = i < FabricTraits::kSendPackets;
      packet.bytes = bytes;
      packet.kind = sends ? Operation::Kind::send : Operation::Kind::receive;
      packet.rail = static_cast<std::uint8_t>(i % traits_.rails);
      push(sends ? free_sends(packet.rail) : unposted_receives_, packet);
    }
  }

  F& fabric() const { return fabric_; }
  const FabricTraits& traits() const { return traits_; }
  // With failover each rail has its own, so that a silent one cannot hold them all.
  Packet*& free_sends(unsigned rail) { return free_sends_[traits_.recovers ? rail : 0]; }

  // Sends the packet that `fill` writes, given its start and returning its end. False means try again later; `fill`
  // may or may not have run. The source of `payload` follows it in the packet.
  template <class Fill>
  bool send(Path& path, Fill fill, Write* payload = nullptr) {
    Packet*& free = *path.free_packets;
    if (free == nullptr || path.packets_in_flight == kPacketsPerPath || is_resting(path)) [[unlikely]] {
      return false;
    }
    Packet& packet = *free;
    packet.path = &path;
    packet.rail = path.rail;
    std::byte* const bytes = packet.bytes;
    const auto size = static_cast<std::size_t>(fill(bytes) - bytes);
    const Posted posted = payload == nullptr ? fabric_.send(path.destination, bytes, size, packet)
                                             : fabric_.gather(path.destination, bytes, size, *payload, packet);
    if (!is_posted(path, posted)) [[unlikely]] {
      return false;
    }
    if (payload != nullptr) {
      packet.kind = Operation::Kind::gather;
      packet.payload = payload;
    }
    free = packet.next_free;
    ++path.packets_in_flight;
    return true;
  }

  bool write(Path& path, Write& write) {
    if (is_resting(path) || !is_posted(path, fabric_.write(path.destination, write))) [[unlikely]] {
      return false;
    }
    ++path.writes_in_flight;
    path.counts->bytes_sent += write.length;
    return true;
  }

  bool send_header(Path& path, const wire::Header& header) {
    return send(path, [&](std::byte* at) { return wire::put(at, header); });
  }
  // A probe does as well, and in a queue that is always full it must not have to compete with a ping.
  bool ping(Path& path) {
    RailHealth& health = path.peer->health[path.rail];
    if (!health.owes_probe || !is_control(path)) return send_header(path, {wire::kVersion, wire::Type::ping, 0, 0, 0});
    health.owes_probe = !send_header(path, {wire::kVersion, wire::Type::probe, 0, 0, alarms_.engine});
    return !health.owes_probe;
  }

  // Pings the paths that have never taken a post, and says whether none is left.
  bool reach(std::span<Path> paths) {
    bool all = true;
    for (Path& path : paths) all &= path.reached || ping(path);
    return all;
  }

  void on_sent(Packet& packet) {
    packet.path->is_failing = false;
    retire(packet);
  }

  // What is cancelled by closing an endpoint here is no fault of the rail's.
  void count_error(const Path& path) const { path.counts->errors += alarms_.is_excused(path.rail) ? 0 : 1; }

  [[gnu::cold]] void on_send_error(Packet& packet, const Mishap& mishap) {
    Path& path = *packet.path;
    retire(packet);
    // With failover a sink comes and goes, and only writes say anything of it.
    if (traits_.recovers && !is_control(path)) return;
    if (!traits_.recovers || mishap.blame == Blame::endpoint_gone)
      return lose(path, "cannot be reached: " + mishap.text);
    path.has_erred |= alarms_.blame(path, mishap.text);
  }

  Write& retire_gather(Packet& packet) {
    packet.kind = Operation::Kind::send;
    retire(packet);
    return *packet.payload;
  }

  void post_receive(Packet& packet, bool more = false) {
    const Posted posted = fabric_.receive(packet.bytes, traits_.packet_bytes, packet, more);
    if (posted != Posted::yes) [[unlikely]] {
      keep_unposted(packet, posted);
    }
  }

  // Starts a pass over the completion queues, which may free what a refused post lacked.
  void begin_round() {
    ++round_;
    if (unposted_receives_ != nullptr) [[unlikely]] {
      retry_receives();
    }
  }

  std::uint64_t round() const { return round_; }

  // Has the next tick find out whether the peer is still there.
  void probe(Path& path) {
    path.clear = false;
    path.probe_due = true;
    probing_.include(*path.peer);
  }

  // Sends the pings that are due, and gives up on peers that have refused them for too long.
  // `in_flight_on(rail)` counts the posts to all peers.
  template <class Count>
  void tick(Time elapsed, Time timeout, Count in_flight_on) {
    for (Peer& peer : probing_) {
      bool again = false;
      for (Path& path : peer.paths) {
        // A full queue says nothing about the peer.
        if (refuses_ping(path) && in_flight_on(path.rail) <= traits_.transmit_depth / 2) judge(path, elapsed, timeout);
        again |= path.probe_due;
      }
      if (!again || peer.lost) probing_.exclude(peer);
    }
  }

  [[gnu::cold]] std::string describe(const Path& path) const {
    return fmt::format("peer {} (from {} on rail {}, {})", path.peer->name, host_, unsigned{path.rail},
                       fabric_.describe(path.rail, path.address));
  }
  [[gnu::cold]] Error failure(const Path& path, const std::string& what) const {
    return make_error(Fault::remote, "{} {}", describe(path), what);
  }

  [[gnu::cold]] void lose(const Path& path, const std::string& what) {
    Peer& peer = *path.peer;
    if (peer.lost) return;
    peer.lost = failure(path, what);
    peer.row->state.is_lost = 1;
    for (Path& each : peer.paths) {
      each.clear = false;
      each.resume_round = kNever;
    }
    lost_a_peer_ = true;
  }
  [[gnu::cold]] void lose_as_gone(const Path& path) {
    lose(path, fmt::format("has closed its endpoint: {}", kSeemsGone));
  }
  [[gnu::cold]] void lose_as_unreachable(const Path& path, bool has_answered, Time timeout) {
    const std::string& error = path.peer->last_error;
    lose(path, fmt::format("{}{:g} s (OFI_NCCL_PEER_TIMEOUT). Check that its process is running, and that routes, "
                           "firewalls and security groups let the rails through{}{}",
                           has_answered ? "stopped answering for " : "never answered in ",
                           std::chrono::duration<double>(timeout).count(),
                           error.empty() ? "" : ". The last error was: ", error));
  }
  bool take_lost_a_peer() { return std::exchange(lost_a_peer_, false); }
  void forget(Peer& peer) {
    probing_.exclude(peer);
    alarms_.watched().exclude(peer);
  }

  // With failover, what the data path and the tick have to tell each other.
  Alarms& alarms() { return alarms_; }

  // The endpoint that sent the rail's packets has closed.
  void cancel_packets(unsigned rail) {
    for (Packet* free = free_sends(rail); free != nullptr; free = free->next_free) free->path = nullptr;
    for (Packet& packet : std::span(packets_).first(FabricTraits::kSendPackets)) {
      if (packet.rail == rail && packet.path != nullptr) retire(packet);
    }
  }

  // One of its two endpoints is new, so how it has taken posts says nothing any more.
  static void start_afresh(Path& path) {
    if (path.peer == nullptr || path.peer->lost) return;
    path.clear = path.reached = false;
    path.resume_round = 0;
    path.refused_for = {};
  }

  // The endpoints are closing.
  void stop() { unposted_receives_ = nullptr; }

  void break_down(const std::string& cause) {
    if (breakdown_.empty()) breakdown_ = cause;
  }
  const std::string& breakdown() const { return breakdown_; }

 private:
  // A stopped peer may never complete its packets, and must not take them all.
  static constexpr unsigned kPacketsPerPath = 16;
  static constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();
  // On tcp every refused post is an attempt to connect. Past this they are made by the tick alone.
  static constexpr Time kEagerRetries = std::chrono::milliseconds(100);

  static void push(Packet*& stack, Packet& packet) { packet.next_free = std::exchange(stack, &packet); }

  void retire(Packet& packet) {
    --packet.path->packets_in_flight;
    push(*packet.path->free_packets, packet);
  }

  bool is_resting(const Path& path) const { return path.resume_round > round_; }

  bool is_posted(Path& path, Posted posted) {
    if (posted == Posted::yes && path.clear) [[likely]] {
      return true;
    }
    return note_outcome(path, posted);
  }

  [[gnu::cold, gnu::noinline]] bool note_outcome(Path& path, Posted posted) {
    if (posted == Posted::failed) count_error(path);
    if (posted == Posted::yes) {
      path.clear = path.reached = true;
      path.probe_due = false;
      path.refused_for = {};
    } else if (posted == Posted::later) {
      path.resume_round = path.refused_for < kEagerRetries ? round_ + 1 : kNever;
      probe(path);
    } else if (traits_.recovers) {
      path.resume_round = round_ + 1;
      path.has_erred |= alarms_.blame(path, fabric_.last_failure());
    } else {
      lose(path, "cannot be sent to: " + fabric_.last_failure());
    }
    return posted == Posted::yes;
  }

  // Sends the path's ping, if one is due, and says whether the fabric refused it.
  bool refuses_ping(Path& path) {
    if (!path.probe_due || path.peer->lost) return false;
    path.resume_round = 0;
    // A post in flight is a probe too.
    if (path.in_flight() > 0) return path.probe_due = false;
    return !ping(path) && is_resting(path);
  }

  void judge(Path& path, Time elapsed, Time timeout) {
    path.refused_for += elapsed;
    if (traits_.recovers) {
      Peer& peer = *path.peer;
      if (path.refused_for > kOverdue && is_control(path) && (peer.usable() >> path.rail & 1) != 0) alarms_.worry(peer);
    } else if (path.reached && traits_.refusal_means_gone && path.refused_for > kGoneAfterRefusals) {
      lose_as_gone(path);
    } else if (!path.reached && path.refused_for > timeout) {
      lose_as_unreachable(path, false, timeout);
    }
  }

  [[gnu::cold, gnu::noinline]] void keep_unposted(Packet& packet, Posted posted) {
    if (posted == Posted::failed) return break_down("cannot post a receive: " + fabric_.last_failure());
    push(unposted_receives_, packet);
  }

  [[gnu::cold, gnu::noinline]] void retry_receives() {
    for (Packet* packet = std::exchange(unposted_receives_, nullptr); packet != nullptr;) {
      post_receive(*std::exchange(packet, packet->next_free));
    }
  }

  F& fabric_;
  const std::string host_;
  const FabricTraits traits_;
  std::vector<Packet> packets_;
  std::array<Packet*, wire::kMaxRails> free_sends_{};
  Packet* unposted_receives_ = nullptr;
  std::uint64_t round_ = 1;
  List<Peer> probing_;
  bool lost_a_peer_ = false;
  std::string breakdown_;
  Alarms alarms_;
};

}  // namespace railyard::proto
