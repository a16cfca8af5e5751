// The payloads of eager messages that go as tagged sends, on a NIC whose writes the provider emulates. There a packet
// cannot take bytes from GPU memory, and a write that waits for its advert costs one more crossing of the wire.
//
// The eager packet follows its payload, and gives the length and a random match tag. So a receive is posted only for
// what has come, and never truncates: the efa provider does not end the send of a long message that it truncates.
#pragma once

#include "p2p/connection.hpp"
#include "transport/transport.hpp"

namespace railyard::p2p {

template <Fabric F>
class Tagged final : public transport::Owner {
 public:
  explicit Tagged(transport::Transport<F>& transport) : transport_(transport), rails_(transport.rails) {}

  // Returns the match tag, or 0 for not now. A long send completes only once it is received or discarded.
  std::uint64_t send(Request& request, const Buffer& payload) {
    auto& connection = static_cast<SendConnection&>(*request.connection);
    if (!transport::is_within_share(connection.tagged_sends, sends_left_)) return 0;
    transport::Transfer& transfer = make(connection, payload, transport_.random() | 1);
    if (rails_.fabric.send_tagged(connection.home->destination, transfer) != transport::Posted::yes) {
      rails_.transfers.release(transfer);
      return 0;
    }
    ++connection.tagged_sends;
    --sends_left_;
    transport_.enlist(transfer, request, *this, *payload.memory);
    return transfer.key;
  }

  // After an orderly bye the payload is at this end, whatever becomes of the peer.
  void receive(Request& request, const Buffer& buffer, const wire::Eager& eager) {
    Connection& connection = *request.connection;
    transport::Transfer& transfer = make(connection, {buffer.data, eager.length, 0, buffer.memory}, eager.match);
    transport_.enlist(transfer, request, *this, *buffer.memory);
    transfer.has_landed = connection.peer_has_closed();
    if (!rails_.is_open() || !is_posted(rails_.fabric.receive_tagged(transfer))) transport_.drop(transfer);
  }

  // Lets the send end, and frees what the provider keeps of it.
  void discard(const Connection& connection, const wire::Eager& eager) {
    if (eager.match != 0 && rails_.is_open())
      is_posted(rails_.fabric.discard_tagged(connection.home->rail, eager.match));
  }

  void on_completion(transport::Transfer& transfer, bool /*succeeded*/) override {
    if (transfer.connection->is_initiator) {
      --static_cast<SendConnection*>(transfer.connection)->tagged_sends;
      ++sends_left_;
    } else {
      static_cast<ReceiveConnection*>(transfer.connection)->unflushed_rails |= 1U << transfer.rail;
    }
    transport_.finish(transfer);
  }

 private:
  transport::Transfer& make(Connection& connection, const Buffer& buffer, std::uint64_t match) {
    transport::Transfer& transfer = rails_.transfers.acquire();
    transfer.kind = transport::Operation::Kind::tagged;
    transfer.state = transport::Transfer::State::posted;
    transfer.key = match;
    point(transfer, *connection.home, buffer);
    return transfer;
  }

  // Only a lack of memory refuses a receive.
  bool is_posted(transport::Posted posted) {
    if (posted != transport::Posted::yes) rails_.break_down("cannot post a receive: " + rails_.fabric.last_failure());
    return posted == transport::Posted::yes;
  }

  transport::Transport<F>& transport_;
  transport::Rails<F>& rails_;
  // They may wait long for their receives, so they have no part in the budgets that adverts and writes need.
  std::size_t sends_left_ = 512;
};

}  // namespace railyard::p2p
