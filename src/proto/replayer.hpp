// With failover, a piece lasts until the receiver says that it has landed. One that is in doubt is written again only
// once the receiver has closed the sink that it was aimed at, so no two attempts can ever both land.
#pragma once

#include "proto/writer.hpp"

namespace railyard::proto {

template <Fabric F>
class Replayer {
 public:
  Replayer(Streams<F>& streams, Writer<F>& writer) : streams_(streams), writer_(writer) {}

  [[gnu::noinline]] void on_written(Piece& piece) {
    writer_.stop_timing(piece);
    end_attempt(piece, false);
  }

  [[gnu::cold]] void on_error(Piece& piece, const Mishap& mishap) {
    Path& sink = *piece.path;
    if (mishap.blame == Blame::memory || ++piece.errors == kMostErrors) {
      streams_.fail(connection_of(piece), streams_.port().failure(sink, "cannot be written to: " + mishap.text));
    } else if (piece.epoch == sink.epoch && streams_.port().alarms().blame(sink, mishap.text)) {
      sink.peer->health[sink.rail].awaits_fence = true;
    }
    cancel(piece);
  }

  // The endpoint that made the rail's writes has closed.
  void cancel_all(unsigned rail) {
    writer_.for_each_piece([&](Piece& piece) {
      if (piece.is_posted && piece.rail == rail) cancel(piece);
    });
  }

  void on_landed(SendConnection& connection, Bytes body) {
    for (; !body.empty(); body = body.subspan(sizeof(std::uint32_t))) {
      const auto immediate = wire::get<std::uint32_t>(body.data());
      Piece* piece =
          connection.unsettled.find([&](const Piece& one) { return one.may_land && one.immediate == immediate; });
      if (piece == nullptr) [[unlikely]] {
        if (!connection.has_parted()) streams_.reject(connection, "it confirms a write that was never made");
        return;
      }
      piece->may_land = false;
      piece->has_landed = true;
      ++piece->request->errands;
      if (!piece->is_posted) settle(*piece);
    }
  }

  // All that landed under an earlier epoch was confirmed before this, so the rest never will be.
  [[gnu::cold]] void on_fenced(SendConnection& connection, const wire::Fenced& fenced) {
    for (Piece& piece : connection.unsettled) {
      if (piece.rail != fenced.rail || !piece.may_land || !wire::is_after(fenced.epoch, piece.epoch)) continue;
      piece.may_land = false;
      --connection.pieces_posted;
      if (!piece.is_posted) replay(piece);
    }
  }

  // Takes the connection's pieces off the rails that are no longer used.
  void reroute(SendConnection& connection) {
    const Peer& peer = *connection.peer;
    for (Piece& piece : connection.unsettled) {
      if ((peer.shunned >> piece.rail & 1) == 0) continue;
      if (piece.may_land) {
        ask_fence(piece);
      } else if (!piece.is_posted) {
        writer_.aim_anew(piece);
      }
    }
  }

  // No word will come of the pieces that are not posted.
  void forsake(SendConnection& connection) {
    for (Piece& piece : connection.unsettled) {
      if (!piece.is_posted) give_up(piece);
    }
  }

 private:
  // A write that fails wherever it goes, while probes get through, must not go round for ever.
  static constexpr unsigned kMostErrors = 100;

  static SendConnection& connection_of(const Piece& piece) {
    return static_cast<SendConnection&>(*piece.request->connection);
  }

  void cancel(Piece& piece) {
    writer_.cancel_timing(piece);
    end_attempt(piece, true);
  }

  void end_attempt(Piece& piece, bool is_in_doubt) {
    SendConnection& connection = connection_of(piece);
    piece.is_posted = false;
    --piece.path->writes_in_flight;
    --connection.writes_in_flight;
    if (piece.has_landed) {
      settle(piece);
    } else if (connection.error && connection.has_parted()) {
      give_up(piece);
    } else if (!piece.may_land) {
      replay(piece);
    } else if (is_in_doubt) {
      ask_fence(piece);
    }
  }

  [[gnu::cold]] void ask_fence(const Piece& piece) {
    SendConnection& connection = connection_of(piece);
    if (connection.has_parted() || std::exchange(connection.fence_asked[piece.rail], piece.epoch) == piece.epoch)
      return;
    const wire::Fence fence{piece.rail, piece.epoch};
    streams_.post(connection, wire::Type::fence, [&](std::byte* at, auto&) { return wire::put(at, fence); });
  }

  [[gnu::cold]] void replay(Piece& piece) {
    SendConnection& connection = connection_of(piece);
    if (connection.error) return give_up(piece);
    writer_.aim_anew(piece);
    writer_.stall(connection, piece);
  }

  void settle(Piece& piece) {
    RailHealth& health = piece.path->peer->health[piece.rail];
    health.progressed = true;
    health.silent_for = {};
    --piece.request->pending;
    --piece.request->errands;
    release(piece);
  }

  void give_up(Piece& piece) {
    piece.request->fail();
    release(piece);
  }

  // A bye waits for the last piece.
  void release(Piece& piece) {
    SendConnection& connection = connection_of(piece);
    if (connection.error) streams_.due().include(connection);
    writer_.release_unsettled(piece);
  }

  Streams<F>& streams_;
  Writer<F>& writer_;
};

}  // namespace railyard::proto
