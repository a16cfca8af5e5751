// The pieces of messages that are written into advertised buffers, from their cutting to their completion.
#pragma once

#include "base/pool.hpp"
#include "proto/streams.hpp"
#include "proto/stripe.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

template <Fabric F>
class Writer {
 public:
  Writer(Streams<F>& streams, const Config& config) : streams_(streams), min_stripe_(config.min_stripe) {}

  void write(SendConnection& connection, Request& request, const Buffer& message, const wire::Advert& advert) {
    if (connection.peer->rails > 1) return write_on_rails(connection, request, message, advert);
    Piece& piece = make_piece(connection.peer->sink(0), message, 0, message.size);
    start(connection, aim(piece, request, advert, 0, advert.slot));
  }

  Piece& make_piece(Path& path, const Buffer& message, std::size_t offset, std::size_t length) {
    const std::uint8_t rail = path.rail;
    Piece& piece = pieces_.acquire();
    piece.memory = message.memory;
    piece.path = &path;
    piece.source = message.data + offset;
    piece.length = length;
    piece.descriptor = message.memory->descriptors[rail];
    piece.rail = rail;
    path.queued_bytes += length;
    return piece;
  }

  void on_written(Piece& piece) {
    if (piece.is_timed) stop_timing(piece);
    retire(piece);
  }

  [[gnu::cold]] void on_error(Piece& piece, const std::string& cause) {
    streams_.fail(*piece.request->connection, streams_.port().failure(*piece.path, "cannot be written to: " + cause));
    abandon(piece);
  }

  // False if the fabric still refuses some.
  bool post_stalled(SendConnection& connection) {
    for (Piece& piece : connection.stalled) {
      if (!post(connection, piece)) continue;
      connection.stalled.remove(piece);
      if (piece.is_timed) piece.path->meter.start(now());
    }
    return connection.stalled.empty();
  }

  void drop_stalled(SendConnection& connection) {
    for (Piece& piece : connection.stalled) {
      piece.request->fail();
      connection.stalled.remove(piece);
      release(piece);
    }
  }

  // Calls `affected` with the connection of each piece that lies in `memory`.
  template <class Visitor>
  void withdraw(const Memory& memory, Visitor affected) {
    pieces_.for_each([&](Piece& piece) {
      if (piece.memory != &memory) return;
      piece.memory = nullptr;
      affected(*piece.request->connection);
    });
  }

  // The endpoints have closed, so no write will complete.
  void abandon_writes(SendConnection& connection) {
    drop_stalled(connection);
    if (connection.writes_in_flight == 0) return;
    pieces_.for_each([&](Piece& piece) {
      if (piece.request != nullptr && piece.request->connection == &connection) abandon(piece);
    });
  }

  void release(Piece& piece) {
    piece.path->queued_bytes -= piece.length;
    piece.request = nullptr;
    piece.memory = nullptr;
    piece.is_timed = false;
    pieces_.release(piece);
  }

  std::size_t objects_in_use() const { return pieces_.count_in_use(); }

 private:
  // Below this a write's time says more about latency than about speed.
  static constexpr std::size_t kLeastTimedMessage = 32 << 10;

  Time now() const { return streams_.port().fabric().now(); }

  [[gnu::noinline]] void write_on_rails(SendConnection& connection, Request& request, Buffer message,
                                        const wire::Advert& advert) {
    Peer& peer = *connection.peer;
    std::array<Load, wire::kMaxRails> loads;
    for (unsigned step = 0; step < peer.rails; ++step) {
      const Path& path = peer.sink((last_rail_ + 1 + step) % peer.rails);
      loads[step] = {path.rail, path.meter.cost(), path.queued_bytes};
    }
    const Stripes stripes = cut(message.size, min_stripe_, advert.pieces, std::span(loads).first(peer.rails));
    request.pending = stripes.count;
    const bool is_timed = message.size >= kLeastTimedMessage;
    const Time begun = is_timed ? now() : Time{};
    for (std::size_t number = 0, offset = 0; number < stripes.count; offset += stripes.each[number++].length) {
      const auto [rail, length] = stripes.each[number];
      Piece& piece = aim(make_piece(peer.sink(last_rail_ = rail), message, offset, length), request, advert, offset,
                         wire::Immediate::of(advert.slot, number, stripes.count).bits);
      piece.is_timed = is_timed;
      if (start(connection, piece) && is_timed) piece.path->meter.start(begun);
    }
  }

  static Piece& aim(Piece& piece, Request& request, const wire::Advert& advert, std::size_t offset,
                    std::uint32_t immediate) {
    piece.request = &request;
    piece.immediate = immediate;
    piece.address = advert.address + offset;
    piece.key = advert.keys[piece.rail];
    return piece;
  }

  // Whether it was posted at once.
  bool start(SendConnection& connection, Piece& piece) {
    if (post(connection, piece)) [[likely]] {
      return true;
    }
    connection.stalled.push_back(piece);
    streams_.due().include(connection);
    return false;
  }

  bool post(SendConnection& connection, Piece& piece) {
    if (!streams_.port().write(*piece.path, piece)) [[unlikely]] {
      return false;
    }
    ++connection.writes_in_flight;
    ++connection.pieces_posted;
    return true;
  }

  [[gnu::noinline]] void stop_timing(Piece& piece) { piece.path->meter.stop(now(), piece.length); }

  void abandon(Piece& piece) {
    if (piece.is_timed) piece.path->meter.cancel();
    retire(piece);
  }

  void retire(Piece& piece) {
    auto& connection = static_cast<SendConnection&>(*piece.request->connection);
    --piece.path->writes_in_flight;
    --connection.writes_in_flight;
    --piece.request->pending;
    release(piece);
    if (connection.released) [[unlikely]] {
      streams_.due().include(connection);
    }
  }

  Streams<F>& streams_;
  const std::size_t min_stripe_;
  unsigned last_rail_ = 0;
  Pool<Piece> pieces_;
};

}  // namespace railyard::proto
