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
  Writer(Streams<F>& streams, const Config& config)
      : streams_(streams),
        min_stripe_(config.min_stripe),
        plain_rails_(streams.recovers() ? 0 : 1),
        small_bytes_(streams.recovers() ? 0 : std::min(config.min_stripe, kSmallBytes)) {}

  void write(SendConnection& connection, Request& request, const Buffer& message, const wire::Advert& advert) {
    if (connection.peer->rails > plain_rails_ && message.size > small_bytes_)
      return write_on_rails(connection, request, message, advert);
    Piece& piece = make_piece(connection.peer->sink(connection.home->rail), message, 0, message.size);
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
    stop_timing(piece);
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
      note_posted(piece, now());
    }
    return connection.stalled.empty();
  }

  void drop_stalled(SendConnection& connection) {
    for (List<Piece>* unposted : {&connection.stalled, &connection.batched}) {
      for (Piece& piece : *unposted) {
        piece.request->fail();
        unposted->remove(piece);
        release_unsettled(piece);
      }
    }
  }

  void stall(SendConnection& connection, Piece& piece) {
    connection.stalled.push_back(piece);
    streams_.due().include(connection);
  }

  // Moves a piece that is not posted to the best rail there is now.
  void aim_anew(Piece& piece) {
    Peer& peer = *piece.path->peer;
    piece.path->queued_bytes -= piece.length;
    const unsigned rail = cut_for(peer, piece.length, 1).each[0].rail;
    piece.path = &peer.sink(rail);
    piece.path->queued_bytes += piece.length;
    piece.rail = static_cast<std::uint8_t>(rail);
    piece.key = piece.keys[rail];
    if (piece.memory != nullptr) piece.descriptor = piece.memory->descriptors[rail];
  }

  void stop_timing(Piece& piece) {
    if (piece.is_timed) record_time(piece);
  }
  static void cancel_timing(Piece& piece) {
    if (piece.is_timed) piece.path->meter.cancel();
  }

  // It sees free pieces too.
  template <class Visitor>
  void for_each_piece(Visitor visit) {
    pieces_.for_each(visit);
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

  void release_unsettled(Piece& piece) {
    List<Piece, Unsettled>::exclude(piece);
    piece.may_land = piece.has_landed = false;
    piece.errors = 0;
    release(piece);
  }

  std::size_t objects_in_use() const { return pieces_.count_in_use(); }

 private:
  // Up to this a write takes the rail of its connection's packets, which the receiver reads most often.
  static constexpr std::size_t kSmallBytes = 8 << 10;
  // Below this a write's time says more about latency than about speed.
  static constexpr std::size_t kLeastTimedMessage = 32 << 10;

  Time now() const { return streams_.port().fabric().now(); }

  [[gnu::noinline]] void write_on_rails(SendConnection& connection, Request& request, Buffer message,
                                        const wire::Advert& advert) {
    Peer& peer = *connection.peer;
    const Stripes stripes = cut_for(peer, message.size, advert.pieces);
    request.pending = stripes.count;
    const bool is_timed = peer.rails > 1 && message.size >= kLeastTimedMessage;
    const Time begun = is_timed ? now() : Time{};
    for (std::size_t number = 0, offset = 0; number < stripes.count; offset += stripes.each[number++].length) {
      const auto [rail, length] = stripes.each[number];
      Piece& piece = aim(make_piece(peer.sink(rail), message, offset, length), request, advert, offset,
                         wire::Immediate::of(advert.slot, number, stripes.count).bits);
      piece.is_timed = is_timed;
      if (streams_.recovers()) {
        piece.keys = advert.keys;
        connection.unsettled.include(piece);
        streams_.port().alarms().watch(peer);
      }
      if (start(connection, piece)) note_posted(piece, begun);
    }
  }

  Stripes cut_for(Peer& peer, std::size_t size, unsigned most) {
    const unsigned shunned = peer.usable() == 0 ? 0 : peer.shunned;
    std::array<Load, wire::kMaxRails> loads;
    std::size_t count = 0;
    for (unsigned step = 1; step <= peer.rails; ++step) {
      const Path& path = peer.sink((last_rail_ + step) % peer.rails);
      if ((shunned >> path.rail & 1) == 0) loads[count++] = {path.rail, path.meter.cost(), path.queued_bytes};
    }
    const Stripes stripes = cut(size, min_stripe_, most, std::span(loads).first(count));
    // Where rails share a bottleneck, the one that always went last would look slow.
    last_rail_ = stripes.each[stripes.count == count ? 0 : stripes.count - 1].rail;
    return stripes;
  }

  void note_posted(Piece& piece, Time time) {
    if (piece.is_timed) piece.path->meter.start(time);
    piece.is_posted = piece.may_land = streams_.recovers();
    piece.epoch = piece.path->epoch;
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
    stall(connection, piece);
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

  [[gnu::noinline]] void record_time(Piece& piece) {
    Meter& meter = piece.path->meter;
    const Meter* best = &meter;
    for (const Path& sink : piece.path->peer->sinks()) {
      if (sink.meter.is_better_than(*best)) best = &sink.meter;
    }
    meter.stop(now(), piece.length, *best);
  }

  void abandon(Piece& piece) {
    cancel_timing(piece);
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
  const unsigned plain_rails_;     // With no more than these, a message is one write and nothing is kept track of.
  const std::size_t small_bytes_;  // Nor with no more than these.
  unsigned last_rail_ = 0;
  Pool<Piece> pieces_;
};

}  // namespace railyard::proto
