// The sending end of connections. A message is written into an advertised buffer, goes eager, or is declined.
#pragma once

#include <cstring>

#include "base/pool.hpp"
#include "proto/streams.hpp"
#include "proto/stripe.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

template <Fabric F>
class Sender {
 public:
  Sender(Streams<F>& streams, const Config& config) : streams_(streams), min_stripe_(config.min_stripe) {}

  // Null if the message cannot go yet, or if the connection now has an error.
  Request* try_send(SendConnection& connection, const Buffer& message) {
    if (connection.error || connection.open_requests == kMaxOpen) [[unlikely]] {
      return nullptr;
    }
    const bool small = static_cast<std::int64_t>(message.size) <= connection.eager_limit;
    HeldAdvert* held = connection.adverts.find([&](const HeldAdvert& one) { return one.advert.tag == message.tag; });
    Request* request = nullptr;
    if (held != nullptr) {
      request = send_to_advert(connection, message, *held);
    } else if (small && connection.window.has_room()) {
      request = send_eager(connection, message, false, connection.adverts_seen);
      if (request != nullptr) connection.window.add(message.tag);
    }

    // Adverts double the packets of small messages, so they are called off after a run of those.
    if (!small) {
      connection.small_run = 0;
      if (!connection.wants_adverts) demand(connection, true);
    } else if (connection.wants_adverts && request != nullptr && ++connection.small_run == kSmallRun) {
      demand(connection, false);
    }
    return request;
  }

  void on_report(SendConnection& connection, unsigned adverts, Bytes body) {
    const auto report = wire::get<wire::Report>(body.data());
    if (!connection.window.update(report.eager_seen, report.eager_delivered) ||
        report.pieces_landed - connection.pieces_landed > connection.pieces_posted - connection.pieces_landed)
        [[unlikely]] {
      return streams_.reject(connection, "a report counts messages that were never sent");
    }
    connection.pieces_landed = report.pieces_landed;
    const std::byte* at = body.data() + sizeof report;
    for (; adverts > 0; --adverts, at += wire::advert_bytes(connection.peer->rails)) on_advert(connection, at);
  }

  // Writes that are under way may have been the very last that the receiver wanted, so they are left to complete.
  void on_bye(SendConnection& connection, Bytes body) {
    streams_.hear_bye(connection, body);
    connection.bye_sent |= !connection.welcomed;  // It was turned away, and nobody awaits an answer.
    streams_.end(connection,
                 make_error(Fault::remote, "peer ", connection.peer->name,
                            " has closed its end of the connection. Look at that rank's log for the reason"),
                 wire::Reason::closed);
  }

  void on_written(Piece& piece) {
    auto& connection = static_cast<SendConnection&>(*piece.request->connection);
    streams_.port().retire(*connection.peer, piece);
    --connection.writes_in_flight;
    --piece.request->pending;
    release(connection, piece);
    if (connection.released) [[unlikely]] {
      streams_.due().include(connection);
    }
  }

  [[gnu::cold]] void on_write_error(Piece& piece, const std::string& cause) {
    Connection& connection = *piece.request->connection;
    streams_.fail(connection, make_error(Fault::remote, "a write to peer ", connection.peer->name, " on rail ",
                                         unsigned{piece.rail}, " failed: ", cause,
                                         ". Its process may have ended or aborted: look at that rank's log"));
    on_written(piece);
  }

  // Posts what is waiting to be posted. False if something is left.
  bool serve(SendConnection& connection) {
    if (connection.error) [[unlikely]] {
      drop_stalled(connection);
      // Until the welcome comes there is no id to say bye to.
      return !connection.welcomed || connection.has_parted() || streams_.say_bye(connection, connection.pieces_posted);
    }
    for (Piece& piece : connection.stalled) {
      if (post(connection, piece)) connection.stalled.remove(piece);
    }
    return tell_demand(connection) && connection.stalled.empty();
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
      if (piece.request != nullptr && piece.request->connection == &connection) on_written(piece);
    });
  }

  void dismantle(SendConnection& connection) {
    drop_stalled(connection);
    for (HeldAdvert& held : connection.adverts) release(connection, held);
  }

  std::size_t objects_in_use() const { return pieces_.in_use() + adverts_.in_use(); }

 private:
  static constexpr unsigned kSmallRun = 16;

  Request* send_to_advert(SendConnection& connection, const Buffer& message, HeldAdvert& held) {
    if (message.size > held.advert.length) [[unlikely]] {
      refuse_oversized(connection, message, held.advert);
      return nullptr;
    }
    Request* request = nullptr;
    if (message.size > 0) {
      request = &write(connection, message, held);
    } else {
      // Not every provider can write nothing, and an empty message need not have a registration.
      request = send_eager(connection, message, true, held.advert.slot);
      if (request == nullptr) return nullptr;
      ++connection.pieces_posted;
    }
    release(connection, held);
    return request;
  }

  // The packet holds a copy, so the request is complete at once.
  Request* send_eager(SendConnection& connection, const Buffer& message, bool directed, std::uint32_t target) {
    const bool posted = streams_.post(connection, wire::Type::eager, 0, [&](std::byte* at) {
      at = wire::put(at, wire::Eager{message.tag, static_cast<std::uint32_t>(message.size), directed ? 1U : 0U, target});
      if (message.size > 0) std::memcpy(at, message.data, message.size);
      return at + message.size;
    });
    return posted ? &open_request(connection, message, 0) : nullptr;
  }

  Request& write(SendConnection& connection, const Buffer& message, const HeldAdvert& held) {
    Peer& peer = *connection.peer;
    const Stripes stripes = cut(message.size, min_stripe_, std::min(held.advert.pieces, peer.rails));
    Request& request = open_request(connection, message, stripes.count);
    for (unsigned number = 0; number < stripes.count; ++number) {
      const std::size_t offset = number * stripes.size;
      const unsigned rail = last_rail_ = least_loaded_rail(peer, last_rail_);
      Piece& piece = pieces_.acquire();
      piece.request = &request;
      piece.memory = message.memory;
      piece.rail = static_cast<std::uint8_t>(rail);
      piece.immediate = wire::Immediate::of(held.advert.slot, number, stripes.count).bits;
      piece.source = message.data + offset;
      piece.length = std::min(stripes.size, message.size - offset);
      piece.descriptor = message.memory->descriptors[rail];
      piece.address = held.advert.address + offset;
      piece.key = held.keys[rail];
      peer.paths[rail].queued_bytes += piece.length;
      if (!post(connection, piece)) [[unlikely]] {
        connection.stalled.push_back(piece);
        streams_.due().include(connection);
      }
    }
    return request;
  }

  bool post(SendConnection& connection, Piece& piece) {
    if (!streams_.port().write(*connection.peer, piece)) [[unlikely]] {
      return false;
    }
    ++connection.writes_in_flight;
    ++connection.pieces_posted;
    return true;
  }

  Request& open_request(SendConnection& connection, const Buffer& message, unsigned pieces) {
    Request& request = streams_.open_request(connection, pieces, 1);
    request.sizes[0] = static_cast<int>(message.size);
    return request;
  }

  void on_advert(SendConnection& connection, const std::byte* at) {
    const auto advert = wire::get<wire::Advert>(at);
    if (advert.pieces - 1 >= wire::kMaxPieces || (advert.slot & wire::kPieceBits) != 0 ||
        connection.held_adverts == kMaxOpen) [[unlikely]] {
      return streams_.reject(connection, "an advert is out of bounds");
    }
    ++connection.adverts_seen;
    if (connection.window.claims(advert.tag)) return;
    HeldAdvert& held = adverts_.acquire();
    held.advert = advert;
    for (unsigned rail = 0; rail < connection.peer->rails; ++rail) {
      held.keys[rail] = wire::get<std::uint64_t>(at + wire::advert_bytes(rail));
    }
    connection.adverts.push_back(held);
    ++connection.held_adverts;
  }

  [[gnu::noinline]] void demand(SendConnection& connection, bool adverts) {
    connection.wants_adverts = adverts;
    if (!connection.error && !tell_demand(connection)) streams_.due().include(connection);
  }

  bool tell_demand(SendConnection& connection) {
    if (connection.told_wants_adverts == connection.wants_adverts) return true;
    const wire::Demand demand{connection.wants_adverts ? 1U : 0U, 0};
    if (!streams_.post(connection, wire::Type::demand, 0, [&](std::byte* at) { return wire::put(at, demand); })) {
      return false;
    }
    connection.told_wants_adverts = connection.wants_adverts;
    return true;
  }

  [[gnu::cold, gnu::noinline]] void refuse_oversized(Connection& connection, const Buffer& message,
                                                     const wire::Advert& advert) {
    streams_.fail(connection, oversized(message.size, advert.length, message.tag), wire::Reason::misused);
  }

  void drop_stalled(SendConnection& connection) {
    for (Piece& piece : connection.stalled) {
      piece.request->failed = true;
      connection.stalled.remove(piece);
      release(connection, piece);
    }
  }

  void release(SendConnection& connection, Piece& piece) {
    connection.peer->paths[piece.rail].queued_bytes -= piece.length;
    piece.request = nullptr;
    piece.memory = nullptr;
    pieces_.release(piece);
  }

  void release(SendConnection& connection, HeldAdvert& held) {
    connection.adverts.remove(held);
    --connection.held_adverts;
    adverts_.release(held);
  }

  Streams<F>& streams_;
  const std::size_t min_stripe_;
  unsigned last_rail_ = 0;
  Pool<Piece> pieces_;
  Pool<HeldAdvert> adverts_;
};

}  // namespace railyard::proto
