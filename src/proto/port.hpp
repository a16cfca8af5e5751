// The engine's side of the fabric: packet buffers, and the accounting of every post.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "proto/fabric.hpp"
#include "proto/peer.hpp"

namespace railyard::proto {

struct Packet : Operation {
  std::byte* bytes = nullptr;
  Peer* peer = nullptr;  // Of a send.
};

template <Fabric F>
class Port {
 public:
  explicit Port(F& fabric) : fabric_(fabric), traits_(fabric.traits()), packets_(traits_.packet_count()) {
    free_sends_.resize(FabricTraits::kSendPackets);
    unposted_receives_.reserve(packets_.size());
    std::byte* bytes = fabric.packet_memory() + FabricTraits::kPayloadAlignment - wire::kEagerOverhead;
    for (std::size_t i = 0; i < packets_.size(); ++i, bytes += traits_.packet_stride()) {
      Packet& packet = packets_[i];
      packet.bytes = bytes;
      if (i < FabricTraits::kSendPackets) {
        packet.kind = Operation::Kind::send;
        free_sends_[free_count_++] = &packet;
      } else {
        packet.kind = Operation::Kind::receive;
        packet.rail = static_cast<std::uint8_t>(i % traits_.rails);
        unposted_receives_.push_back(&packet);
      }
    }
  }

  F& fabric() const { return fabric_; }
  const FabricTraits& traits() const { return traits_; }
  bool has_sends_in_flight() const { return free_count_ != FabricTraits::kSendPackets; }

  // Sends the packet that `fill` writes, given its start and returning its end. False means try again later; `fill`
  // may or may not have run.
  template <class Fill>
  bool send(Peer& peer, unsigned rail, Fill fill) {
    Path& path = peer.paths[rail];
    if (free_count_ == 0 || peer.packets_in_flight == kPacketsPerPeer || path.resume_round > round_) [[unlikely]] {
      return false;
    }
    Packet& packet = *free_sends_[free_count_ - 1];
    packet.peer = &peer;
    packet.rail = static_cast<std::uint8_t>(rail);
    const auto size = static_cast<std::size_t>(fill(packet.bytes) - packet.bytes);
    if (!account(peer, rail, fabric_.send(path.destination, packet.bytes, size, packet))) [[unlikely]] {
      return false;
    }
    --free_count_;
    ++peer.packets_in_flight;
    return true;
  }

  bool write(Peer& peer, Write& write) {
    const Path& path = peer.paths[write.rail];
    return path.resume_round <= round_ && account(peer, write.rail, fabric_.write(path.destination, write));
  }

  bool ping(Peer& peer, unsigned rail) {
    return send(peer, rail, [](std::byte* at) {
      return wire::put(at, wire::Header{wire::kVersion, wire::Type::ping, 0, 0, 0});
    });
  }

  // A write or a send has completed, well or badly.
  void retire(Peer& peer, const Operation& operation) {
    --peer.paths[operation.rail].in_flight;
    --in_flight_[operation.rail];
  }
  void retire_send(Packet& packet) {
    retire(*packet.peer, packet);
    --packet.peer->packets_in_flight;
    free_sends_[free_count_++] = &packet;
  }

  void post_receive(Packet& packet) {
    const Posted posted = fabric_.receive(packet.bytes, traits_.packet_bytes, packet);
    if (posted != Posted::yes) [[unlikely]] {
      keep_unposted(packet, posted);
    }
  }

  // Starts a pass over the completion queues, which may free what a refused post lacked.
  void begin_round() {
    ++round_;
    if (!unposted_receives_.empty()) [[unlikely]] {
      retry_receives();
    }
  }

  // Has the next tick find out whether the peer is still there.
  void probe(Peer& peer, unsigned rail) {
    peer.paths[rail].probe_due = true;
    probing_.include(peer);
  }

  // Sends the pings that are due, and gives up on peers that have refused them for too long.
  void tick(Time elapsed, Time timeout) {
    for (Peer& peer : probing_) {
      bool again = false;
      for (unsigned rail = 0; rail < peer.rails && !peer.lost; ++rail) again |= tick(peer, rail, elapsed, timeout);
      if (!again || peer.lost) probing_.remove(peer);
    }
  }

  [[gnu::cold]] void lose(Peer& peer, unsigned rail, const std::string& what) {
    if (peer.lost) return;
    peer.lost = make_error(Fault::remote, "peer ", peer.name, " (rail ", rail, ", ",
                           fabric_.describe(rail, peer.paths[rail].address), ") ", what);
    for (Path& path : peer.paths) path.resume_round = kNever;
    lost_a_peer_ = true;
  }
  bool take_lost_a_peer() { return std::exchange(lost_a_peer_, false); }
  void forget(Peer& peer) { probing_.exclude(peer); }

  // The endpoints are closing.
  void stop() { unposted_receives_.clear(); }

  void break_down(const std::string& cause) {
    if (breakdown_.empty()) breakdown_ = cause;
  }
  const std::string& breakdown() const { return breakdown_; }

 private:
  // A stopped peer may never complete its packets, and must not take them all.
  static constexpr unsigned kPacketsPerPeer = 32;
  static constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();
  // On tcp every refused post is an attempt to connect. Past this they are made by the tick alone.
  static constexpr Time kEagerRetries = std::chrono::milliseconds(100);
  static constexpr Time kGoneAfter = std::chrono::milliseconds(500);

  bool account(Peer& peer, unsigned rail, Posted posted) {
    if (posted != Posted::yes) [[unlikely]] {
      on_refusal(peer, rail, posted);
      return false;
    }
    Path& path = peer.paths[rail];
    ++path.in_flight;
    ++in_flight_[rail];
    path.reached = true;
    path.probe_due = false;
    path.refused_for = {};
    return true;
  }

  [[gnu::cold, gnu::noinline]] void on_refusal(Peer& peer, unsigned rail, Posted posted) {
    if (posted == Posted::failed) return lose(peer, rail, "cannot be sent to: " + fabric_.last_failure());
    Path& path = peer.paths[rail];
    path.resume_round = path.refused_for < kEagerRetries ? round_ + 1 : kNever;
    probe(peer, rail);
  }

  // Whether the path needs another tick.
  bool tick(Peer& peer, unsigned rail, Time elapsed, Time timeout) {
    Path& path = peer.paths[rail];
    if (!path.probe_due) return false;
    path.resume_round = 0;
    // A post in flight is a probe too, and a full queue says nothing about the peer.
    if (path.in_flight > 0) return path.probe_due = false;
    if (ping(peer, rail)) return false;
    if (peer.lost || path.resume_round == 0 || in_flight_[rail] > traits_.transmit_depth / 2) return true;

    path.refused_for += elapsed;
    if (path.reached && traits_.refusal_means_gone && path.refused_for > kGoneAfter) {
      lose(peer, rail, "has closed its endpoint: its process seems to have ended or aborted. Look at that rank's log");
    } else if (!path.reached && path.refused_for > timeout) {
      lose(peer, rail,
           concat("never answered in ", std::chrono::duration<double>(timeout).count(),
                  " s (OFI_NCCL_PEER_TIMEOUT). Check that its process is running, and that routes and firewalls let "
                  "this rail through"));
    }
    return true;
  }

  [[gnu::cold, gnu::noinline]] void keep_unposted(Packet& packet, Posted posted) {
    if (posted == Posted::failed) return break_down("cannot post a receive: " + fabric_.last_failure());
    unposted_receives_.push_back(&packet);
  }

  [[gnu::cold, gnu::noinline]] void retry_receives() {
    for (std::size_t left = unposted_receives_.size(); left-- > 0;) {
      Packet* packet = std::exchange(unposted_receives_[left], unposted_receives_.back());
      unposted_receives_.pop_back();
      post_receive(*packet);
    }
  }

  F& fabric_;
  const FabricTraits traits_;
  std::vector<Packet> packets_;
  std::vector<Packet*> free_sends_;
  std::size_t free_count_ = 0;
  std::vector<Packet*> unposted_receives_;
  std::array<std::size_t, wire::kMaxRails> in_flight_{};
  std::uint64_t round_ = 0;
  List<Peer> probing_;
  bool lost_a_peer_ = false;
  std::string breakdown_;
};

}  // namespace railyard::proto
