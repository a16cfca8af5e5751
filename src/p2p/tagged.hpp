// The payloads of eager messages that go as tagged sends, on a NIC whose writes the provider emulates. There a packet
// cannot take bytes from GPU memory, and a write that waits for its advert costs one more crossing of the wire.
//
// The eager packet gives the length and a random match tag. So the receiver knows what to discard, and a receive never
// truncates: the efa provider does not end the send of a long message that it truncates.
#pragma once

#include "p2p/connection.hpp"
#include "transport/transport.hpp"

namespace railyard::p2p {

template <Fabric F>
class Tagged final : public transport::Owner {
 public:
  explicit Tagged(transport::Transport<F>& transport) : transport_(transport), rails_(transport.rails) {}

  bool may_send(const SendConnection& connection) const {
    return transport::is_within_share(connection.tagged_sends, sends_left_);
  }

  // A long send completes only once it is received or discarded.
  void send(Request& request, const Buffer& payload, std::uint64_t match) {
    auto& connection = static_cast<SendConnection&>(*request.connection);
    ++connection.tagged_sends;
    --sends_left_;
    rails_.submit(make(request, payload, match));
  }

  // After an orderly bye the payload is at this end, whatever becomes of the peer.
  void receive(Request& request, const Buffer& buffer, const wire::Eager& eager) {
    transport::Transfer& transfer = make(request, {buffer.data, eager.length, 0, buffer.memory}, eager.match);
    transfer.state = transport::Transfer::State::posted;
    transfer.has_landed = request.connection->peer_has_closed();
    if (!rails_.is_open() || !is_posted(rails_.fabric.receive_tagged(transfer))) transport_.drop(transfer);
  }

  // Lets the send end, and frees what the provider keeps of it.
  void discard(const Connection& connection, std::uint64_t match) {
    if (match != 0 && rails_.is_open()) is_posted(rails_.fabric.discard_tagged(connection.home->rail, match));
  }

  // A payload that has not come may never, and must not once the memory is released.
  void on_failure(Connection& connection) override {
    for (transport::Transfer& transfer : connection.transfers) {
      if (transfer.kind != transport::Operation::Kind::tagged) continue;
      transfer.has_landed = connection.peer_has_closed();
      if (!transfer.has_landed) rails_.fabric.cancel(transfer);
    }
  }

  void on_completion(transport::Transfer& transfer, bool succeeded) override {
    if (transfer.connection->is_initiator) {
      --static_cast<SendConnection*>(transfer.connection)->tagged_sends;
      ++sends_left_;
    } else if (succeeded) {
      static_cast<ReceiveConnection*>(transfer.connection)->unflushed_rails |= 1U << transfer.rail;
    } else {
      discard(*transfer.connection, transfer.key);
    }
    transport_.finish(transfer);
  }

 private:
  transport::Transfer& make(Request& request, const Buffer& buffer, std::uint64_t match) {
    transport::Transfer& transfer = rails_.transfers.acquire();
    transfer.kind = transport::Operation::Kind::tagged;
    transfer.key = match;
    point(transfer, *request.connection->home, buffer);
    transport_.enlist(transfer, request, *this, *buffer.memory);
    return transfer;
  }

  // Only a lack of memory refuses a receive.
  bool is_posted(transport::Posted posted) {
    if (posted != transport::Posted::yes) rails_.break_down("cannot post a receive: " + rails_.fabric.last_failure());
    return posted == transport::Posted::yes;
  }

  transport::Transport<F>& transport_;
  transport::Rails<F>& rails_;
  std::size_t sends_left_ = 512;
};

}  // namespace railyard::p2p
