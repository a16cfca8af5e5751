// RDMA writes and reads, from their striping to their completion.
#pragma once

#include <limits>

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
  explicit Writer(Transport<F>& transport) : transport_(transport), rails_(transport.rails) {}

  // Each of these adds its transfers to the request, and takes no empty buffer.

  // A message into a slot. Without a credit, that is requested first.
  void write(Request& request, const Buffer& source, const Remote& target, std::uint32_t slot_name, bool has_credit) {
    Connection& connection = *request.connection;
    Peer& peer = *connection.peer;
    if (!has_credit) [[unlikely]] {
      return write_with_request(request, source, target, {slot_name});
    }
    if (peer.rails > 1 && source.size > rails_.config.min_stripe) {
      return stripe(request, source, target, wire::kMaxRails,
                    [=](unsigned number, unsigned count) { return wire::Immediate::of(slot_name, number, count); });
    }
    write_whole(request, source, target, {slot_name}, connection.home->rail);
  }

  // In at most `most` stripes, whose immediate data `name(number, count)` gives. Small writes take the rails in turn.
  template <class Name>
  void spread(Request& request, const Buffer& source, const Remote& target, unsigned most, Name name) {
    Peer& peer = *request.connection->peer;
    if (peer.rails > 1 && source.size > rails_.config.min_stripe) return stripe(request, source, target, most, name);
    last_rail_ = next_rail(peer, last_rail_);
    write_whole(request, source, target, name(0, 1), last_rail_);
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
    transfer.is_timed = false;
    rails_.retire(transfer);
    if (transfer.connection == nullptr) {
      // With failover a sink comes and goes, and only writes say anything of it.
      if (rails_.recovery == nullptr || transfer.kind == Operation::Kind::read) rails_.on_error(path, error);
      return rails_.end_probe(transfer);
    }
    if (rails_.recovery != nullptr) return rails_.recovery->on_completion(transfer, &error);
    // Every later packet to the peer would wait behind a tagged send that is lost.
    if (transfer.kind == Operation::Kind::tagged_send) rails_.lose(path, "cannot be sent to: " + error.text, false);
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
            : (is_read || transfer.kind == Operation::Kind::tagged_receive ? "cannot be read from: "
                                                                           : "cannot be written to: ");
    transport_.fail(*transfer.connection, rails_.failure(*transfer.path, what + error.text));
    transport_.drop(transfer);
  }

  // The usable rail on which a write of this size would end first.
  unsigned best_rail(Peer& peer, std::size_t size) {
    float earliest = std::numeric_limits<float>::infinity();
    for_each_load(peer, [&](const Load& load) {
      if (load.end_after(size) >= earliest) return;
      earliest = load.end_after(size);
      last_rail_ = load.rail;
    });
    return last_rail_;
  }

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

  // A small one takes `rail`.
  void write_whole(Request& request, const Buffer& source, const Remote& target, wire::Immediate immediate,
                   unsigned rail) {
    Peer& peer = *request.connection->peer;
    const bool chooses = peer.rails > 1 && (source.size > kSmallBytes || !peer.is_usable(rail));
    Transfer& write =
        make_write(request, peer.sink(chooses ? best_rail(peer, source.size) : rail), source, target, immediate);
    if (chooses && source.size >= kLeastTimedMessage) start_timing(write, rails_.fabric.now());
    start(write, *target.keys);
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
      if (is_timed) start_timing(write, now);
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

  static unsigned next_rail(const Peer& peer, unsigned rail) { return rail + 1 < peer.rails ? rail + 1 : 0; }

  // The usable rails, or all if none is, from the one after that which was taken last.
  template <class Visitor>
  void for_each_load(Peer& peer, Visitor visit) const {
    const unsigned offered = peer.usable != 0 ? peer.usable : ~0U;
    for (unsigned left = peer.rails, rail = last_rail_; left > 0; --left) {
      rail = next_rail(peer, rail);
      if ((offered >> rail & 1) != 0) visit(Load{rail, peer.meter.cost(rail), peer.sink(rail).queued_bytes});
    }
  }

  Stripes cut_for(Peer& peer, std::size_t size, unsigned most) {
    std::array<Load, wire::kMaxRails> loads;
    std::size_t count = 0;
    for_each_load(peer, [&](const Load& load) { loads[count++] = load; });
    const Stripes stripes = cut(size, rails_.config.min_stripe, most, std::span(loads).first(count));
    // Where rails share a bottleneck, the one that always went last would look slow.
    last_rail_ = stripes.each[stripes.count == count ? 0 : stripes.count - 1].rail;
    return stripes;
  }

  static void start_timing(Transfer& write, Time now) {
    write.is_timed = true;
    write.started = now;
  }

  void record_time(Transfer& write) {
    write.path->peer->meter.record(write.rail, write.length, write.started, rails_.fabric.now());
    write.is_timed = false;
  }

  Transport<F>& transport_;
  Rails<F>& rails_;
  unsigned last_rail_ = 0;
};

}  // namespace railyard::transport
