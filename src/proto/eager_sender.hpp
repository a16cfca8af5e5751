// The messages that travel in packets: alone, brief, several to a packet, or fetched from a GPU.
#pragma once

#include <cstring>
#include <limits>

#include "proto/writer.hpp"

namespace railyard::proto {

// Each call gives null if the message cannot go yet. All but `send_empty` need room in the connection's window.
template <Fabric F>
class EagerSender {
 public:
  EagerSender(Streams<F>& streams, Writer<F>& writer) : streams_(streams), writer_(writer) {}

  // For a run of host messages, without failover. A caller that sends again without having polled is in a hurry to send
  // more, so from then on its messages wait to share a packet. The first test of one of them polls, and that posts
  // them.
  Request* send_or_batch(SendConnection& connection, const Buffer& message) {
    const std::uint64_t round = streams_.port().round();
    if (connection.batches_until >= round)
      return batch(connection, message.data, message.size, message.tag, message.memory);
    connection.batches_until = round;
    return is_short_and_like_last(connection, message) && connection.adverts_seen == connection.last_aim.adverts_seen
               ? send_brief(connection, message, 0)
               : send_in_full(connection, message);
  }

  // The packet holds a copy, so the request is complete at once. This and `gather` must not pass a batch.
  Request* send(SendConnection& connection, const Buffer& message) {
    const std::uint32_t more_adverts = connection.adverts_seen - connection.last_aim.adverts_seen;
    if (streams_.recovers() || more_adverts > wire::kMostBriefAdverts || !is_short_and_like_last(connection, message))
      return send_in_full(connection, message);
    Request* request = send_brief(connection, message, more_adverts);
    if (request != nullptr) connection.last_aim.adverts_seen = connection.adverts_seen;
    return request;
  }

  // The NIC fetches the payload, so the request lasts until the packet's completion, as for a write.
  [[gnu::noinline]] Request* gather(SendConnection& connection, Buffer message) {
    Path& path = *connection.home;
    Piece& piece = writer_.make_piece(path, message, 0, message.size);
    const wire::Eager eager{message.tag, static_cast<std::uint32_t>(message.size), 0, connection.adverts_seen};
    if (!streams_.post(
            connection, wire::Type::eager, [&](std::byte* at, auto&) { return wire::put(at, eager); }, &piece)) {
      writer_.release(piece);
      return nullptr;
    }
    connection.last_aim = aim_of(connection, message);
    ++path.writes_in_flight;
    ++connection.writes_in_flight;
    return piece.request = &open_request(connection, message, 1);
  }

  // In answer to an advert. Not every provider can write nothing, and an empty message need not have a registration.
  Request* send_empty(SendConnection& connection, const Buffer& message, const wire::Advert& advert) {
    if (!post(connection, {message.tag, 0, 1, advert.slot}, nullptr)) return nullptr;
    ++connection.pieces_posted;
    return &streams_.open_send(connection, message, 0);
  }

  // False if the fabric still refuses some.
  [[gnu::noinline]] bool post_batches(SendConnection& connection) {
    while (!connection.batched.empty()) {
      if (!post_batch(connection)) return false;
    }
    connection.batches_until = 0;
    return true;
  }

 private:
  static Aim aim_of(const SendConnection& connection, const Buffer& message) {
    return {message.tag, connection.adverts_seen};
  }

  static bool is_short_and_like_last(const SendConnection& connection, const Buffer& message) {
    return message.size <= wire::kBriefBodyBytes && message.tag == connection.last_aim.tag;
  }

  Request* send_brief(SendConnection& connection, const Buffer& message, unsigned more_adverts) {
    const auto copy = [data = message.data, size = message.size](std::byte* at) {
      if (size > 0) std::memcpy(at, data, size);
      return at + size;
    };
    const unsigned count = more_adverts << wire::kBriefLengthBits | message.size;
    return streams_.post_brief(connection, wire::Type::brief_eager, count, copy) ? &open_request(connection, message, 0)
                                                                                 : nullptr;
  }

  Request* send_in_full(SendConnection& connection, const Buffer& message) {
    const wire::Eager eager{message.tag, static_cast<std::uint32_t>(message.size), 0, connection.adverts_seen};
    if (!post(connection, eager, message.data)) return nullptr;
    connection.last_aim = aim_of(connection, message);
    return &open_request(connection, message, 0);
  }

  static std::byte* put(std::byte* at, wire::Eager eager, const std::byte* payload) {
    at = wire::put(at, eager);
    if (eager.length > 0) std::memcpy(at, payload, eager.length);
    return at + eager.length;
  }

  bool post(SendConnection& connection, wire::Eager eager, const std::byte* payload) {
    return streams_.post(connection, wire::Type::eager,
                         [eager, payload](std::byte* at, auto&) { return put(at, eager, payload); });
  }

  // The buffer comes in registers, so that the caller need not keep it in memory.
  [[gnu::noinline, gnu::flatten]] Request* batch(SendConnection& connection, std::byte* data, std::size_t size,
                                                 std::uint32_t tag, const Memory* memory) {
    if (size == 0) return nullptr;
    const Buffer message{data, size, tag, memory};
    Piece& piece = writer_.make_piece(*connection.home, message, 0, size);
    piece.aim = aim_of(connection, message);
    connection.batched.push_back(piece);
    connection.batches_until = std::numeric_limits<std::uint64_t>::max();
    streams_.due().include(connection);
    return piece.request = &open_request(connection, message, 1);
  }

  bool post_batch(SendConnection& connection) {
    unsigned taken = 0;
    const bool posted = streams_.post(connection, wire::Type::batch, [&](std::byte* at, std::uint16_t& count) {
      const std::byte* const end = at + wire::eager_packet_bytes(connection.eager_limit) - sizeof(wire::Header);
      for (const Piece& piece : connection.batched) {
        if (sizeof(wire::Eager) + piece.length > static_cast<std::size_t>(end - at)) break;
        at =
            put(at, {piece.aim.tag, static_cast<std::uint32_t>(piece.length), 0, piece.aim.adverts_seen}, piece.source);
        taken = ++count;
      }
      return at;
    });
    for (; posted && taken > 0; --taken) {
      Piece& piece = connection.batched.front();
      connection.last_aim = piece.aim;
      --piece.request->pending;
      connection.batched.remove(piece);
      writer_.release(piece);
    }
    return posted;
  }

  Request& open_request(SendConnection& connection, const Buffer& message, unsigned pieces) {
    connection.window.add(message.tag);
    connection.home->counts->bytes_sent += message.size;
    return streams_.open_send(connection, message, pieces);
  }

  Streams<F>& streams_;
  Writer<F>& writer_;
};

}  // namespace railyard::proto
