// The payloads of eager messages that go as tagged sends, on a NIC whose writes the provider emulates. There a packet
// cannot take bytes from GPU memory, and a write costs its advert, and a read as well if it is longer than a packet.
//
// A payload is cut into segments of one packet. Their sends complete without their receives, so an abort needs nothing
// of the peer. The provider would do the same with a longer send, but no more once it has emulated a long write.
#pragma once

#include "p2p/connection.hpp"
#include "transport/transport.hpp"

namespace railyard::p2p {

template <Fabric F>
class Tagged final : public transport::Owner {
 public:
  explicit Tagged(transport::Transport<F>& transport) : transport_(transport), rails_(transport.rails) {}

  // A stream is quicker by writes, as a NIC starts only so many packets in a second.
  static bool may_send(const Connection& connection) {
    return sink_of(connection).queued_bytes < std::size_t{256} << 10;
  }

  void send(Request& request, const Buffer& payload, const wire::Eager& eager) {
    transport::Path& sink = sink_of(*request.connection);
    for_each_segment(eager, [&](std::size_t offset, std::size_t length, std::uint64_t match) {
      rails_.submit(make(request, Kind::tagged_send, sink, {payload.data + offset, length, 0, payload.memory}, match));
    });
  }

  [[gnu::noinline]] void receive(Request& request, const Buffer& buffer, const wire::Eager& eager) {
    Connection& connection = *request.connection;
    if (!rails_.is_open()) return request.fail();
    for_each_segment(eager, [&](std::size_t offset, std::size_t length, std::uint64_t match) {
      transport::Transfer& segment = make(request, Kind::tagged_receive, *connection.home,
                                          {buffer.data + offset, length, 0, buffer.memory}, match);
      segment.state = transport::Transfer::State::posted;
      segment.has_landed = true;  // Only its cancellation can show otherwise.
      check(rails_.fabric.receive_tagged(segment));
    });
    if (connection.error) on_failure(connection);
  }

  // Frees what the provider keeps of a message, if it is a tagged one.
  [[gnu::noinline]] void discard(const Connection& connection, const wire::Eager& eager) {
    if (eager.match == 0) return;
    for_each_segment(eager, [&](std::size_t, std::size_t, std::uint64_t match) { discard(connection, match); });
  }

  // A segment that has come is delivered, whatever has become of the peer. One that has not may never.
  void on_failure(Connection& connection) override {
    for (transport::Transfer& segment : connection.transfers) {
      if (segment.kind == Kind::tagged_receive) rails_.fabric.cancel(segment);
    }
  }

  void on_completion(transport::Transfer& segment, bool succeeded) override {
    if (segment.kind == Kind::tagged_receive) {
      static_cast<ReceiveConnection*>(segment.connection)->unflushed_rails |= 1U << segment.rail;
      if (!succeeded) discard(*segment.connection, segment.key);
    }
    transport_.finish(segment);
  }

 private:
  using Kind = transport::Operation::Kind;

  static transport::Path& sink_of(const Connection& connection) { return connection.peer->sink(connection.home->rail); }

  template <class Visitor>
  void for_each_segment(const wire::Eager& eager, Visitor visit) const {
    const std::size_t each = rails_.traits.tagged_segment;
    for (std::size_t offset = 0; offset < eager.length; offset += each)
      visit(offset, std::min(each, eager.length - offset), eager.match + offset);
  }

  transport::Transfer& make(Request& request, Kind kind, transport::Path& path, const Buffer& bytes,
                            std::uint64_t match) {
    transport::Transfer& segment = rails_.transfers.acquire();
    segment.kind = kind;
    segment.key = match;
    point(segment, path, bytes);
    transport_.enlist(segment, request, *this, *bytes.memory);
    ++request.pending;
    return segment;
  }

  void discard(const Connection& connection, std::uint64_t match) {
    if (rails_.is_open()) check(rails_.fabric.discard_tagged(connection.home->rail, match));
  }

  // Only a lack of memory refuses a receive.
  void check(transport::Posted posted) {
    if (posted != transport::Posted::yes) rails_.break_down("cannot post a receive: " + rails_.fabric.last_failure());
  }

  transport::Transport<F>& transport_;
  transport::Rails<F>& rails_;
};

}  // namespace railyard::p2p
