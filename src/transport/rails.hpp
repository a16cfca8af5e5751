// Every post to the fabric. Each path has a bounded share of its rail, and queues what exceeds that or is refused.
// So a post never fails for its caller, and what waits for one peer costs the others neither room nor time.
#pragma once

#include "base/pool.hpp"
#include "transport/connection.hpp"

namespace railyard::transport {

struct Packet : Operation {
  std::byte* bytes = nullptr;
  Path* path = nullptr;         // While it is being sent.
  Transfer* payload = nullptr;  // If that is gathered.
  Packet* next_free = nullptr;
};

// Gives a transfer its path and its local bytes.
inline void point(Transfer& transfer, Path& path, const Buffer& local) {
  transfer.path = &path;
  transfer.rail = path.rail;
  transfer.local = local.data;
  transfer.length = local.size;
  transfer.descriptor = local.memory->descriptors[path.rail];
}

template <Fabric F>
class Rails {
 public:
  Rails(F& fabric, const Config& config) : fabric(fabric), traits(fabric.traits()), config(config) {
    wire::put_header(memory(0), {wire::Type::ping});
    packets_.resize(traits.rails * (traits.max_sends + traits.posted_receives));
    const std::size_t sends = traits.rails * traits.max_sends;
    for (std::size_t i = 0; i < packets_.size(); ++i) {
      Packet& packet = packets_[i];
      packet.rail = static_cast<std::uint8_t>(i % traits.rails);
      packet.kind = i < sends ? Operation::Kind::send : Operation::Kind::receive;
      packet.bytes = memory(i < sends ? FabricTraits::kAlignment + i * wire::kControlPacketBytes
                                      : traits.receives_offset() + (i - sends) * traits.buffer_stride());
      i < sends ? push(rails_[packet.rail].free_packets, packet) : post_receive(packet);
    }
    for (Rail& rail : rails_) {
      rail.sends.left = traits.max_sends;
      rail.loopback.left = traits.loops_back ? (traits.max_transfers + 3) / 4 : 0;
      rail.transfers.left = traits.max_transfers - rail.loopback.left;
    }
    // These can hold any packet. Larger numbers come of many connections at once, whose packets are short.
    copies.reserve(256, [&](Copy& copy) { copy.bytes.reserve(traits.packet_bytes); });
  }

  F& fabric;
  const FabricTraits traits;
  const Config& config;
  Recovery* recovery = nullptr;
  unsigned working = (1U << traits.rails) - 1;  // A bit for each rail that is polled.

  std::byte* memory(std::size_t offset) const {
    return std::bit_cast<std::byte*>(fabric.packet_memory().begin) + offset;
  }
  // For reads whose result does not matter.
  Buffer scratch_byte() const { return {memory(FabricTraits::kReadOffset), 1, 0, &fabric.packet_memory()}; }
  bool is_open() const { return working != 0; }
  Budget& budget_of(const Path& path) {
    Rail& rail = rails_[path.rail];
    return is_control(path) ? rail.sends : path.peer->is_self ? rail.loopback : rail.transfers;
  }

  // Where to make the path's next packet, so that `send` need not copy it.
  std::byte* next_packet(const Path& path) {
    const Packet* packet = rails_[path.rail].free_packets;
    return packet != nullptr ? packet->bytes : spare_.data();
  }

  // Whether `send` would post a packet, and not queue it. A rail that is out of use may never have room, and it takes a
  // packet that goes unanswered to move a connection off it.
  bool may_send(Path& path) { return (path.packets.empty() && has_room(path)) || !path.peer->is_usable(path.rail); }

  void send(Path& path, Bytes packet) {
    if (!path.packets.empty() || !post(path, packet)) [[unlikely]] {
      store(path.packets, 0, packet);
    }
  }

  template <wire::Plain Body>
  void send(Path& path, const wire::Header& header, const Body& body) {
    std::byte* const start = next_packet(path);
    send(path, {start, wire::put(wire::put_header(start, header), body)});
  }

  // A packet that goes on with `payload` is not queued: false means that it was not sent.
  bool gather(Path& path, Bytes start, Transfer& payload) {
    return path.packets.empty() && post(path, start, &payload);
  }

  void submit(Transfer& transfer) {
    if (transfer.path->transfers.empty() && post(transfer)) [[likely]] {
      return;
    }
    transfer.state = Transfer::State::queued;
    transfer.path->transfers.push_back(transfer);
  }

  // Takes back a transfer that is not posted.
  static void unqueue(Transfer& transfer) {
    if (transfer.state == Transfer::State::queued) List<Transfer>::remove(transfer);
    transfer.state = Transfer::State::complete;
  }

  // Tests a rail with a ping to the peer's sink, or with a read, unless a test is under way.
  void probe(Path& sink, Operation::Kind kind) {
    if (std::exchange(sink.is_probed(kind), true)) return;
    Transfer& probe = transfers.acquire();
    probe.connection = nullptr;
    point(probe, sink, scratch_byte());
    probe.address = sink.peer->probe_address;
    probe.key = sink.peer->probe_keys[sink.rail];
    probe.kind = kind;
    probes.push_back(probe);
    if (kind == Operation::Kind::ping) return submit(probe);
    // Writes that a stopped peer does not take must not keep a read out, so it exceeds the share and is never queued.
    if (sink.budget->left == 0 || !post_now(probe)) end_probe(probe);
  }

  void ping(Path& path) {
    if (!path.is_busy())
      is_control(path) ? send(path, {memory(0), wire::kHeaderBytes}) : probe(path, Operation::Kind::ping);
  }

  void end_probe(Transfer& probe) {
    probe.path->is_probed(probe.kind) = false;
    probes.remove(probe);
    transfers.release(probe);
  }

  // These two are for a completion, be it an error.
  void retire(Packet& packet) {
    push(rails_[packet.rail].free_packets, packet);
    vacate(*std::exchange(packet.path, nullptr));
  }
  void retire(Transfer& transfer) {
    transfer.state = Transfer::State::complete;
    vacate(*transfer.path);
  }

  void post_receive(Packet& packet) {
    const Posted posted = fabric.receive(packet.bytes, traits.packet_bytes, packet);
    if (posted != Posted::yes) [[unlikely]] {
      keep_unposted(packet, posted);
    }
  }

  // Before each poll.
  bool has_retries() const { return unposted_receives_ != nullptr || !refused_.empty(); }
  void retry() {
    if (has_retries()) [[unlikely]] {
      retry_refused();
    }
  }

  // Tries every path that the fabric refuses, and passes those that it still does to `judge`.
  template <class Judge>
  void retry_all(Time elapsed, Judge judge) {
    refused_.splice(backed_off_);
    retry_refused();
    for (List<Path>* paths : {&refused_, &backed_off_}) {
      for (Path& path : *paths) {
        // The fabric may limit what one peer has in flight, which says nothing about that peer.
        if (path.peer->lost || path.peer->in_flight_on(path.rail) == 0) path.refused_for += elapsed;
        judge(path);
      }
    }
  }

  // Posts what the path has queued, as far as it may.
  [[gnu::noinline]] void flush(Path& path) {
    List<Path>::exclude(path);
    while (!path.packets.empty() && post(path, path.packets.front().bytes)) discard(path.packets.front());
    while (!path.transfers.empty() && post(path.transfers.front())) path.transfers.remove(path.transfers.front());
  }

  // Drops what the path has queued, but for the transfers of connections.
  void discard_backlog(Path& path) {
    for (Copy& packet : path.packets) discard(packet);
    for (Transfer& transfer : path.transfers) {
      if (transfer.connection != nullptr) continue;
      unqueue(transfer);
      end_probe(transfer);
    }
  }

  // The endpoint that made the rail's posts has closed.
  void cancel_packets_and_probes(unsigned rail) {
    for (Packet& packet : packets_) {
      if (packet.rail == rail && packet.path != nullptr) retire(packet);
    }
    for (Transfer& probe : probes) {
      if (probe.rail != rail || probe.state != Transfer::State::posted) continue;
      retire(probe);
      end_probe(probe);
    }
  }

  // One of its two endpoints is new, so how it has taken posts says nothing any more.
  void reset(Path& path) {
    path.is_reached = false;
    path.refused_for = {};
    flush(path);
  }

  [[gnu::noinline]] void store(List<Copy>& list, std::uint32_t key, Bytes bytes) {
    Copy& copy = copies.acquire();
    copy.key = key;
    copy.bytes.assign(bytes.begin(), bytes.end());
    list.push_back(copy);
  }
  void discard(Copy& copy) {
    List<Copy>::remove(copy);
    copies.release(copy);
  }

  [[gnu::cold]] std::string describe(const Path& path) const {
    const std::string route = fabric.describe(path.rail, path.address);
    if (path.peer->is_self)
      return fmt::format("this rank's own NIC (from {} on rail {}, {})", config.host, path.rail, route);
    return fmt::format("peer {} (from {} on rail {}, {})", path.peer->name, config.host, path.rail, route);
  }
  [[gnu::cold]] Error failure(const Path& path, const std::string& what) const {
    return make_error(path.peer->is_self ? Fault::system : Fault::remote, "{} {}", describe(path), what);
  }

  // A post on the path has failed.
  [[gnu::cold, gnu::noinline]] void on_error(Path& path, const CompletionError& error) {
    const bool is_gone = error.cause == Cause::endpoint_gone;
    if (recovery != nullptr && !is_gone) return recovery->on_path_error(path, error.text);
    ++path.counts->errors;
    lose(path, "cannot be reached: " + error.text, is_gone);
  }

  // Gives the peer up. Its connections fail at the next tick.
  [[gnu::cold]] void lose(const Path& path, const std::string& what, bool is_gone) {
    Peer& peer = *path.peer;
    peer.unanswered_for[path.rail] = config.peer_timeout;
    if (is_gone && !peer.gone_at) peer.gone_at = fabric.now();
    if (peer.lost) return;
    peer.unanswered_for.fill(config.peer_timeout);
    peer.lost = failure(path, what);
    peer.row->state.is_lost = 1;
    has_lost_a_peer = true;
    if (peer.is_self) break_down(peer.lost->text);
  }
  [[gnu::cold]] void lose_as_gone(const Path& path) {
    lose(path, fmt::format("has closed its endpoint: {}", kSeemsGone), true);
  }

  // The engine shuts down at the next tick.
  void break_down(const std::string& cause) {
    if (breakdown.empty()) breakdown = cause;
  }
  [[gnu::cold]] void on_rail_failure(unsigned rail, const std::string& cause) {
    recovery != nullptr ? recovery->on_rail_failure(rail, cause) : break_down(cause);
  }

  // The endpoints are closing. Whatever is posted from now on stays queued.
  void stop() {
    working = 0;
    unposted_receives_ = nullptr;
    for (Rail& rail : rails_) rail.sends.most_for_one = rail.transfers.most_for_one = rail.loopback.most_for_one = 0;
  }

  Pool<Transfer> transfers;
  Pool<Copy> copies;
  List<Transfer, Connection> probes;
  bool has_lost_a_peer = false;
  std::string breakdown;

 private:
  struct Rail {
    Budget sends{.most_for_one = 16};
    Budget transfers{.most_for_one = 64};
    Budget loopback{.most_for_one = 64};  // So that no peer can hold up a flush.
    Packet* free_packets = nullptr;
  };

  // On tcp every refused post is an attempt to connect. Past this they are made by the tick alone.
  static constexpr Time kBackOffAfter = std::chrono::milliseconds(100);

  static void push(Packet*& stack, Packet& packet) { packet.next_free = std::exchange(stack, &packet); }

  static bool has_room(Path& path) {
    Budget& budget = *path.budget;
    if (path.in_flight < budget.most_for_one && is_within_share(path.in_flight, budget.left)) [[likely]] {
      return true;
    }
    if (path.in_flight == 0 && budget.left == 0) budget.waiting.include(path);
    return false;
  }

  void vacate(Path& path) {
    Budget& budget = *path.budget;
    --path.in_flight;
    ++budget.left;
    while (!budget.waiting.empty() && budget.left > 0) [[unlikely]] {
        flush(budget.waiting.front());
      }
    if (path.has_backlog()) flush(path);
  }

  bool post(Path& path, Bytes bytes, Transfer* payload = nullptr) {
    if (!has_room(path)) return false;
    Packet& packet = *rails_[path.rail].free_packets;
    if (bytes.data() != packet.bytes) std::memcpy(packet.bytes, bytes.data(), bytes.size());
    const Posted posted = payload == nullptr
                              ? fabric.send(path.destination, packet.bytes, bytes.size(), packet)
                              : fabric.gather(path.destination, packet.bytes, bytes.size(), *payload, packet);
    if (!is_taken(path, posted)) return false;
    rails_[path.rail].free_packets = packet.next_free;
    packet.path = &path;
    packet.payload = payload;
    return true;
  }

  bool post(Transfer& transfer) { return has_room(*transfer.path) && post_now(transfer); }

  bool post_now(Transfer& transfer) {
    Path& path = *transfer.path;
    const bool is_write = transfer.kind == Operation::Kind::write;
    const Posted posted = is_write ? fabric.write(path.destination, transfer) : post_other(transfer, path);
    if (!is_taken(path, posted)) return false;
    if (is_write) path.counts->bytes_sent += transfer.length;
    transfer.state = Transfer::State::posted;
    transfer.may_land = true;
    transfer.epoch = path.epoch;
    return true;
  }

  // Failover replaces sinks, so only a ping that tests one goes there.
  [[gnu::noinline]] Posted post_other(Transfer& transfer, const Path& sink) {
    const Destination control = sink.peer->control(sink.rail).destination;
    if (transfer.kind == Operation::Kind::read) return fabric.read(control, transfer);
    if (transfer.kind == Operation::Kind::tagged_send) return fabric.send_tagged(control, transfer);
    return fabric.send(sink.peer->is_self ? control : sink.destination, memory(0), wire::kHeaderBytes, transfer);
  }

  bool is_taken(Path& path, Posted posted) {
    if (posted != Posted::yes) [[unlikely]] {
      on_refusal(path, posted);
      return false;
    }
    ++path.in_flight;
    --path.budget->left;
    path.is_reached = true;
    path.refused_for = {};
    return true;
  }

  [[gnu::cold, gnu::noinline]] void on_refusal(Path& path, Posted posted) {
    if (posted == Posted::failed) on_error(path, {fabric.last_failure()});
    List<Path>::exclude(path);
    (path.refused_for < kBackOffAfter ? refused_ : backed_off_).include(path);
  }

  [[gnu::cold, gnu::noinline]] void keep_unposted(Packet& packet, Posted posted) {
    if (posted == Posted::failed)
      return on_rail_failure(packet.rail, "cannot post a receive: " + fabric.last_failure());
    push(unposted_receives_, packet);
  }

  [[gnu::cold, gnu::noinline]] void retry_refused() {
    for (Packet* packet = std::exchange(unposted_receives_, nullptr); packet != nullptr;) {
      post_receive(*std::exchange(packet, packet->next_free));
    }
    List<Path> paths;
    paths.splice(refused_);
    while (!paths.empty()) {
      Path& path = paths.front();
      if (path.peer->lost && path.refused_for > kGoneAfterRefusals) discard_backlog(path);
      flush(path);
    }
  }

  std::vector<Packet> packets_;
  std::array<Rail, wire::kMaxRails> rails_;
  Packet* unposted_receives_ = nullptr;
  List<Path> refused_;     // Tried before each poll.
  List<Path> backed_off_;  // Tried at each tick.
  std::array<std::byte, wire::kControlPacketBytes> spare_;
};

}  // namespace railyard::transport
