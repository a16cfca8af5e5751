// RDMA writes and reads, from their striping to their completion.
#pragma once

#include "transport/stripe.hpp"
#include "transport/transport.hpp"

namespace railyard::transport {

// A peer's buffer.
struct Target {
  std::uint64_t address;
  const wire::Keys& keys;
  std::uint32_t slot_name;
  bool has_credit;  // Without one, it is requested first.
};

template <Fabric F>
class Writer {
 public:
  explicit Writer(Transport<F>& transport)
      : transport_(transport), rails_(transport.rails), small_bytes_(std::min(rails_.config.min_stripe, kSmallBytes)) {}

  // Adds each stripe to the request. `source` is not empty.
  void write(Request& request, const Buffer& source, const Target& target) {
    Connection& connection = *request.connection;
    Peer& peer = *connection.peer;
    const unsigned home = connection.home->rail;
    if (!target.has_credit) [[unlikely]] {
      return write_with_request(request, source, target);
    }
    if (peer.rails > 1 && (source.size > small_bytes_ || !peer.is_usable(home))) return stripe(request, source, target);
    start(make_write(request, peer.sink(home), source, target, 0, {target.slot_name}), target.keys);
  }

  // Reads a byte of this engine's own memory through its NIC on `rail`, as one more part of the request.
  void read_own(Request& request, Owner& owner, unsigned rail, const Buffer& place) {
    Transfer& read = rails_.transfers.acquire();
    read.path = &transport_.peers.self->sink(rail);
    rails_.aim_read(read, place.memory->remote_address(place.data), place.memory->keys);
    transport_.enlist(read, request, owner, *place.memory);
    ++request.pending;
    start(read, place.memory->keys);
  }

  [[gnu::noinline]] void on_grant(Connection& connection) {
    Transfer* write = connection.transfers.find([](const Transfer& one) { return one.state == Transfer::State::held; });
    if (write != nullptr && !connection.is_local(*write)) return start(*write, write->keys);
    if (!connection.error) transport_.reject(connection, "it grants a credit that was not requested");
  }

  void on_completion(Transfer& transfer) {
    transfer.path->peer->unanswered_for[transfer.rail] = {};
    if (transfer.is_timed) record_time(transfer);
    rails_.retire(transfer);
    if (transfer.connection == nullptr) [[unlikely]] {
      return rails_.end_probe(transfer);
    }
    if (rails_.recovery != nullptr) return rails_.recovery->on_completion(transfer, nullptr);
    transfer.owner->on_completion(transfer, true);
  }

  [[gnu::cold]] void on_error(Transfer& transfer, const CompletionError& error) {
    Path& path = *transfer.path;
    stop_timing(transfer);
    rails_.retire(transfer);
    if (transfer.connection == nullptr) {
      // With failover a sink comes and goes, and only writes say anything of it.
      if (rails_.recovery == nullptr || transfer.kind == Operation::Kind::read) rails_.on_error(path, error);
      return rails_.end_probe(transfer);
    }
    if (rails_.recovery != nullptr) return rails_.recovery->on_completion(transfer, &error);
    ++path.counts->errors;
    fail(transfer, error);
  }

  // Fails the connection of a transfer whose completion was this error, and drops the transfer.
  [[gnu::cold]] void fail(Transfer& transfer, const CompletionError& error) {
    transfer.state = Transfer::State::posted;  // So that the connection's failure leaves it alone.
    const char* const what = transfer.kind == Operation::Kind::read    ? "cannot flush GPU memory: "
                             : transfer.connection->is_local(transfer) ? "cannot deliver a message to GPU memory: "
                                                                       : "cannot be written to: ";
    transport_.fail(*transfer.connection, rails_.failure(*transfer.path, what + error.text));
    transport_.drop(transfer);
  }

  // The usable rail on which a write of this size would end first.
  unsigned best_rail(Peer& peer, std::size_t size) { return cut_for(peer, size, 1).each[0].rail; }

 private:
  // Up to this a write takes the rail of its connection's packets.
  static constexpr std::size_t kSmallBytes = 8 << 10;
  // Below this a write's time says more about latency than about speed.
  static constexpr std::size_t kLeastTimedMessage = 32 << 10;

  // Of the part of the message that starts at `offset`.
  Transfer& make_write(Request& request, Path& sink, const Buffer& part, const Target& target, std::size_t offset,
                       wire::Immediate immediate) {
    Transfer& write = rails_.transfers.acquire();
    write.kind = Operation::Kind::write;
    write.may_land = false;
    transport_.point(write, sink, part);
    write.address = target.address + offset;
    write.key = target.keys[sink.rail];
    write.immediate = immediate.bits;
    transport_.enlist(write, request, request.connection->owner, *part.memory);
    ++request.pending;
    ++request.connection->writes_started;
    return write;
  }

  void start(Transfer& transfer, const wire::Keys& keys) {
    rails_.recovery != nullptr ? rails_.recovery->start(transfer, keys) : rails_.submit(transfer);
  }

  [[gnu::noinline, gnu::flatten]] void stripe(Request& request, const Buffer& source, const Target& target) {
    Peer& peer = *request.connection->peer;
    const Stripes stripes = cut_for(peer, source.size, wire::kMaxRails);
    const bool is_timed = source.size >= kLeastTimedMessage;
    const Time now = is_timed ? rails_.fabric.now() : Time{};
    for (std::size_t number = 0, offset = 0; number < stripes.count; offset += stripes.each[number++].length) {
      const auto [rail, length] = stripes.each[number];
      Transfer& write = make_write(request, peer.sink(rail), {source.data + offset, length, 0, source.memory}, target,
                                   offset, wire::Immediate::of(target.slot_name, number, stripes.count));
      write.is_timed = is_timed;
      if (is_timed) write.path->meter.start(now);
      start(write, target.keys);
    }
  }

  // Credits run short only with many messages open, which keep all rails busy without striping.
  [[gnu::cold, gnu::noinline]] void write_with_request(Request& request, const Buffer& source, const Target& target) {
    Peer& peer = *request.connection->peer;
    Transfer& write =
        make_write(request, peer.sink(best_rail(peer, source.size)), source, target, 0, {target.slot_name});
    write.state = Transfer::State::held;
    write.keys = target.keys;
    transport_.send(*request.connection, wire::Type::credit_request);
  }

  Stripes cut_for(Peer& peer, std::size_t size, unsigned most) {
    std::array<Load, wire::kMaxRails> loads;
    std::size_t count = 0;
    for (unsigned step = 0, rail = last_rail_; step < peer.rails; ++step) {
      if (++rail >= peer.rails) rail = 0;
      const Path& sink = peer.sink(rail);
      if (peer.is_usable(rail) || peer.usable == 0) loads[count++] = {rail, sink.meter.cost(), sink.queued_bytes};
    }
    const Stripes stripes = cut(size, rails_.config.min_stripe, most, std::span(loads).first(count));
    // Where rails share a bottleneck, the one that always went last would look slow.
    last_rail_ = stripes.each[stripes.count == count ? 0 : stripes.count - 1].rail;
    return stripes;
  }

  [[gnu::noinline]] void record_time(Transfer& write) {
    Meter& meter = write.path->meter;
    const Meter* best = &meter;
    for (const Path& sink : write.path->peer->sinks()) {
      if (sink.meter.is_better_than(*best)) best = &sink.meter;
    }
    meter.stop(rails_.fabric.now(), write.length, *best);
    write.is_timed = false;
  }

  Transport<F>& transport_;
  Rails<F>& rails_;
  const std::size_t small_bytes_;
  unsigned last_rail_ = 0;
};

}  // namespace railyard::transport
