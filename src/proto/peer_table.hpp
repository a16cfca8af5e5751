// The peers of an engine, and their entries in the fabric's address vectors.
#pragma once

#include <span>
#include <unordered_map>

#include "base/log.hpp"
#include "proto/port.hpp"

namespace railyard::proto {

template <Fabric F>
class PeerTable {
 public:
  PeerTable(Port<F>& port, const Config& config) : port_(port), config_(config) {}
  PeerTable(const PeerTable&) = delete;
  PeerTable& operator=(const PeerTable&) = delete;
  ~PeerTable() {
    for_each([&](Peer& peer) { give_back_row(peer); });
  }

  // Counts one more connection to `engine`, whose rails have these addresses.
  Result<Peer*> acquire(std::uint64_t engine, std::span<const wire::Address> addresses) {
    Peer* peer = find(engine);
    if (peer == nullptr) {
      const auto entry = peers_.emplace(std::piecewise_construct, std::tuple(engine), std::tuple());
      entry->second.row = &config_.board->take(config_.device);
      if (Status status = insert(entry->second, addresses); !status) {
        remove(entry->second);
        peers_.erase(entry);
        return status.error();
      }
      peer = &entry->second;
    }
    ++peer->connections;
    peer->idle_surveys = 0;
    publish(*peer);
    return peer;
  }

  // Null unless it is known and not lost.
  Peer* find(std::uint64_t engine) {
    const auto [first, last] = peers_.equal_range(engine);
    const auto entry = std::find_if(first, last, [](const auto& known) { return !known.second.lost; });
    return entry == last ? nullptr : &entry->second;
  }

  // The sinks' addresses come later than the others, with a greeting.
  Status add_sinks(Peer& peer, const wire::Greeting& greeting) {
    Status status;
    for (unsigned rail = 0; rail < peer.rails && status; ++rail)
      status = move_sink(peer, rail, greeting.rail[rail].sink, greeting.rail[rail].epoch);
    return status;
  }

  // Does nothing if a sink of this epoch or a later one is known.
  Status move_sink(Peer& peer, unsigned rail, const wire::Address& address, std::uint32_t epoch) {
    Path& sink = peer.sink(rail);
    const bool had_one = sink.peer != nullptr;
    if (had_one && !wire::is_after(epoch, sink.epoch)) return {};
    const wire::Address former = sink.address;
    if (Status inserted = insert(peer, sink, rail, address); !inserted) return inserted;
    if (had_one) peer.former_sinks.emplace_back(rail, former);
    sink.epoch = epoch;
    peer.health[rail].awaits_fence = false;
    port_.start_afresh(sink);
    return {};
  }

  // Drops peers that have gone unused for a few surveys. The wait saves a job that reconnects from inserting anew.
  void survey() {
    constexpr unsigned kIdleSurveys = 2;
    for (auto entry = peers_.begin(); entry != peers_.end();) {
      Peer& peer = entry->second;
      for (Path& sink : peer.sinks()) sink.meter.relent();
      remove_former_sinks(peer);
      publish(peer);
      peer.row->state.waited_seconds = std::exchange(peer.longest_wait, {}) / std::chrono::seconds(1);
      peer.row->state.waits_for = std::exchange(peer.waits_for, {});
      if (peer.connections == 0 && !peer.has_posts_in_flight() && ++peer.idle_surveys >= kIdleSurveys) {
        remove(peer);
        entry = peers_.erase(entry);
      } else {
        ++entry;
      }
    }
  }

  // Brings the peer's row up to date, except for its waits.
  static void publish(Peer& peer) {
    counters::PeerState& state = peer.row->state;
    state.connections = peer.connections;
    state.rails = static_cast<std::uint8_t>(peer.rails);
    state.is_lost = peer.lost ? 1 : 0;
    for (unsigned rail = 0; rail < peer.rails; ++rail) {
      state.queued_bytes[rail] = peer.sink(rail).queued_bytes + peer.control(rail).queued_bytes;
      state.health[rail] = peer.health[rail].state;
    }
  }

  // The sum of `count(peer)` over all peers.
  template <class Count>
  std::size_t sum(Count count) const {
    std::size_t total = 0;
    for (const auto& [engine, peer] : peers_) total += count(peer);
    return total;
  }

  template <class Visitor>
  void for_each(Visitor visit) {
    for (auto& [engine, peer] : peers_) visit(peer);
  }

  std::size_t size() const { return peers_.size(); }

 private:
  Status insert(Peer& peer, std::span<const wire::Address> addresses) {
    peer.rails = std::min<unsigned>(addresses.size(), port_.traits().rails);
    Status status;
    for (unsigned rail = 0; rail < peer.rails && status; ++rail)
      status = insert(peer, peer.control(rail), rail, addresses[rail]);
    return status;
  }

  Status insert(Peer& peer, Path& path, unsigned rail, const wire::Address& address) {
    const Result<Destination> destination = port_.fabric().insert(rail, address);
    if (!destination) return destination.error();
    path.peer = &peer;
    path.rail = static_cast<std::uint8_t>(rail);
    path.destination = *destination;
    path.counts = &peer.row->counts.rails[rail];
    path.free_packets = &port_.free_sends(rail);
    path.address = address;
    return {};
  }

  void remove(Peer& peer) {
    port_.forget(peer);
    for (const Path& path : peer.paths) {
      if (path.peer != nullptr) remove(path.rail, path.address);
    }
    remove_former_sinks(peer);
    give_back_row(peer);
  }

  void give_back_row(Peer& peer) const {
    publish(peer);
    config_.board->give_back(*peer.row);
  }

  void remove_former_sinks(Peer& peer) {
    std::erase_if(peer.former_sinks, [&](const auto& former) {
      const bool is_unused = peer.sink(former.first).in_flight() == 0;
      if (is_unused) remove(former.first, former.second);
      return is_unused;
    });
  }

  void remove(unsigned rail, const wire::Address& address) {
    if (Status status = port_.fabric().remove(rail, address); !status) log::warn(status.error().text);
  }

  Port<F>& port_;
  const Config& config_;
  std::unordered_multimap<std::uint64_t, Peer> peers_;
};

}  // namespace railyard::proto
