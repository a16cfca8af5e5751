// RDMA writes and reads, from their striping to their completion.
#pragma once

#include "transport/stripe.hpp"
#include "transport/transport.hpp"

namespace railyard::transport {

// Where a write goes, or a read comes from.
struct Remote {
  std::uint64_t address = 0;
  const wire::Keys* keys = nullptr;
};

template <Fabric F>
class Writer {
 public:
  explicit Writer(Transport<F>& transport)
      : transport_(transport), rails_(transport.rails), small_bytes_(std::min(rails_.config.min_stripe, kSmallBytes)) {}

  // Each of these adds its transfers to the request, and takes no empty buffer.

  // A message into a slot. Without a credit, that is requested first.
  void write(Request& request, const Buffer& source, const Remote& target, std::uint32_t slot_name, bool has_credit) {
    Connection& connection = *request.connection;
    Peer& peer = *connection.peer;
    const unsigned home = connection.home->rail;
    if (!has_credit) [[unlikely]] {
      return write_with_request(request, source, target, {slot_name});
    }
    if (peer.rails == 1 || (source.size <= small_bytes_ && peer.is_usable(home)))
      return start(make_write(request, peer.sink(home), source, target, {slot_name}), *target.keys);
    stripe(request, source, target, wire::kMaxRails,
           [=](unsigned number, unsigned count) { return wire::Immediate::of(slot_name, number, count); });
  }

  // In at most `most` stripes, whose immediate data `name(number, count)` gives. Small writes take the rails in turn.
  template <class Name>
  void spread(Request& request, const Buffer& source, const Remote& target, unsigned most, Name name) {
    Peer& peer = *request.connection->peer;
    const unsigned rail = last_rail_ + 1 < peer.rails ? last_rail_ + 1 : 0;
    if (peer.rails > 1 && (source.size > small_bytes_ || !peer.is_usable(rail)))
      return stripe(request, source, target, most, name);
    last_rail_ = rail;
    start(make_write(request, peer.sink(rail), source, target, name(0, 1)), *target.keys);
  }

  // From the peer. Returns the number of stripes.
  unsigned read(Request& request, const Buffer& into, const Remote& source) {
    Connection& connection = *request.connection;
    const Stripes stripes = cut_for(*connection.peer, into.size, wire::kMaxRails);
    for (std::size_t number = 0, offset = 0; number < stripes.count; offset += stripes.each[number++].length) {
      const auto [rail, length] = stripes.each[number];
      start_read(request, connection.owner, connection.peer->sink(rail), {into.data + offset, length, 0, into.memory},
                 {source.address + offset, source.keys}, *into.memory, true);
    }
    return stripes.count;
  }

  // Through this engine's own NIC. One of the two buffers is in packet memory.
  void read_own(Request& request, Owner& owner, unsigned rail, const Buffer& into, const Buffer& source,
                bool is_repeatable = true) {
    start_read(request, owner, transport_.peers.self->sink(rail), into,
               {source.memory->remote_address(source.data), &source.memory->keys},
               into.memory == &rails_.fabric.packet_memory() ? *source.memory : *into.memory, is_repeatable);
  }

  // A read of GPU memory cannot pass the writes that the same NIC has made to the same GPU.
  void flush(Request& request, Owner& owner, unsigned rail, const Buffer& place) {
    read_own(request, owner, rail, rails_.scratch_byte(), place);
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
    const bool is_read = transfer.kind == Operation::Kind::read;
    const char* const what =
        transfer.connection->is_local(transfer)
            ? (is_read ? "cannot flush GPU memory or add a signal to it: " : "cannot deliver a message to GPU memory: ")
            : (is_read ? "cannot be read from: " : "cannot be written to: ");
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

  Transfer& make(Operation::Kind kind, Path& sink, const Buffer& local, const Remote& remote) {
    Transfer& transfer = rails_.transfers.acquire();
    transfer.kind = kind;
    transfer.may_land = false;
    point(transfer, sink, local);
    transfer.address = remote.address;
    transfer.key = (*remote.keys)[sink.rail];
    return transfer;
  }

  Transfer& make_write(Request& request, Path& sink, const Buffer& part, const Remote& target,
                       wire::Immediate immediate) {
    Transfer& write = make(Operation::Kind::write, sink, part, target);
    write.immediate = immediate.bits;
    transport_.enlist(write, request, request.connection->owner, *part.memory);
    ++request.pending;
    ++request.connection->writes_started;
    return write;
  }

  // `users` is the user's memory, at whichever end that is.
  void start_read(Request& request, Owner& owner, Path& sink, const Buffer& into, const Remote& source,
                  const Memory& users, bool is_repeatable) {
    Transfer& read = make(Operation::Kind::read, sink, into, source);
    read.is_repeatable = is_repeatable;
    transport_.enlist(read, request, owner, users);
    ++request.pending;
    start(read, *source.keys);
  }

  void start(Transfer& transfer, const wire::Keys& keys) {
    rails_.recovery != nullptr ? rails_.recovery->start(transfer, keys) : rails_.submit(transfer);
  }

  template <class Name>
  [[gnu::noinline, gnu::flatten]] void stripe(Request& request, const Buffer& source, const Remote& target,
                                              unsigned most, Name name) {
    Peer& peer = *request.connection->peer;
    const Stripes stripes = cut_for(peer, source.size, most);
    const bool is_timed = source.size >= kLeastTimedMessage;
    const Time now = is_timed ? rails_.fabric.now() : Time{};
    for (std::size_t number = 0, offset = 0; number < stripes.count; offset += stripes.each[number++].length) {
      const auto [rail, length] = stripes.each[number];
      Transfer& write = make_write(request, peer.sink(rail), {source.data + offset, length, 0, source.memory},
                                   {target.address + offset, target.keys}, name(number, stripes.count));
      write.is_timed = is_timed;
      if (is_timed) write.path->meter.start(now);
      start(write, *target.keys);
    }
  }

  // Credits run short only with many messages open, which keep all rails busy without striping.
  [[gnu::cold, gnu::noinline]] void write_with_request(Request& request, const Buffer& source, const Remote& target,
                                                       wire::Immediate immediate) {
    Peer& peer = *request.connection->peer;
    Transfer& write = make_write(request, peer.sink(best_rail(peer, source.size)), source, target, immediate);
    write.state = Transfer::State::held;
    write.keys = *target.keys;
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
