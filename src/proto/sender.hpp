// The sending end of connections. A message is written into an advertised buffer, goes eager, or is declined.
#pragma once

#include <cstring>

#include "base/pool.hpp"
#include "proto/writer.hpp"

namespace railyard::proto {

template <Fabric F>
class Sender {
 public:
  Sender(Streams<F>& streams, Writer<F>& writer)
      : streams_(streams), writer_(writer), gathers_(streams.port().traits().gathers_from_gpu) {}

  // Whether it is worth trying before a poll.
  bool may_send(const SendConnection& connection, const Buffer& message) const {
    return !connection.adverts.empty() || (!connection.into_gpu && is_small(connection, message));
  }

  // `try_send` for the middle of a run of small messages, where there is nothing to decide. Null for any other.
  Request* continue_run(SendConnection& connection, const Buffer& message) {
    if (connection.wants_adverts || connection.into_gpu || streams_.recovers() || connection.held_adverts > 0 ||
        static_cast<std::int64_t>(message.size) > connection.eager_limit || is_on_gpu(message) ||
        !connection.window.has_room() || !takes_sends(connection)) {
      return nullptr;
    }
    return send_unasked(connection, message);
  }

  // Null if the message cannot go yet, or if the connection now has an error.
  Request* try_send(SendConnection& connection, const Buffer& message) {
    if (!takes_sends(connection)) [[unlikely]] {
      return nullptr;
    }
    const bool small = is_small(connection, message);
    HeldAdvert* held = connection.adverts.find([&](const HeldAdvert& one) { return one.advert.tag == message.tag; });
    Request* request = nullptr;
    if (held != nullptr) {
      request = send_to_advert(connection, message, *held);
    } else if (small && connection.window.has_room()) {
      request = is_on_gpu(message) ? gather(connection, message) : send_unasked(connection, message);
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

  void on_report(SendConnection& connection, Bytes body) {
    const auto report = wire::get<wire::Report>(body.data());
    if (!connection.window.update(report.eager_seen, report.eager_delivered) ||
        report.pieces_landed - connection.pieces_landed > connection.pieces_posted - connection.pieces_landed)
        [[unlikely]] {
      return streams_.reject(connection, "a report counts messages that were never sent");
    }
    connection.pieces_landed = report.pieces_landed;
    connection.into_gpu = report.into_gpu != 0;
    if (report.eager_window > connection.window.size()) [[unlikely]] {
      if (report.eager_window > wire::kMaxEagerWindow) return streams_.reject(connection, "a window is too wide");
      connection.window.open(report.eager_window);
    }
    const std::byte* const end = body.data() + body.size();
    for (const std::byte* at = body.data() + sizeof report; at != end; at += sizeof(wire::Advert)) {
      on_advert(connection, [&](wire::Advert& advert) {
        std::memcpy(&advert, at, sizeof advert);
        connection.last_keys = advert.keys;
      });
    }
  }

  void on_brief_report(SendConnection& connection, Bytes body) {
    on_advert(connection, [&](wire::Advert& advert) {
      std::memcpy(&advert, body.data(), sizeof(wire::BriefAdvert));
      advert.pieces = advert.slot & wire::kPieceBits;
      advert.slot &= ~wire::kPieceBits;
      advert.keys = connection.last_keys;
    });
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

  // The packet's number stays a gap in the sequence, which only this kind of bye gets past.
  [[gnu::cold]] void on_gather_error(Piece& piece, const std::string& cause) {
    Connection& connection = *piece.request->connection;
    streams_.fail(connection, streams_.port().failure(*piece.path, "cannot be sent to: " + cause));
    connection.bye_reason = wire::Reason::broken;
    connection.bye_sent = false;
    writer_.on_written(piece);
  }

  // Posts what is waiting to be posted. False if something is left.
  bool serve(SendConnection& connection) {
    if (connection.error) [[unlikely]] {
      writer_.drop_stalled(connection);
      // Until the welcome comes there is no id to say bye to, and until all pieces are settled no count to give.
      return !connection.welcomed || connection.has_parted() || !connection.unsettled.empty() ||
             streams_.say_bye(connection, connection.pieces_posted);
    }
    const bool posted = writer_.post_stalled(connection);
    return tell_demand(connection) && posted;
  }

  void dismantle(SendConnection& connection) {
    writer_.drop_stalled(connection);
    for (HeldAdvert& held : connection.adverts) release(connection, held);
  }

  std::size_t objects_in_use() const { return adverts_.count_in_use(); }

 private:
  static constexpr unsigned kSmallRun = 16;

  static bool takes_sends(const Connection& connection) {
    return !connection.error && connection.open_requests < kMaxOpen;
  }
  static bool is_on_gpu(const Buffer& message) { return message.size > 0 && message.memory->on_gpu; }

  bool is_small(const SendConnection& connection, const Buffer& message) const {
    return static_cast<std::int64_t>(message.size) <= connection.eager_limit && (!is_on_gpu(message) || gathers_);
  }

  Request* send_to_advert(SendConnection& connection, const Buffer& message, HeldAdvert& held) {
    if (message.size > held.advert.length) [[unlikely]] {
      refuse_oversized(connection, message.size, held.advert);
      return nullptr;
    }
    Request* request = nullptr;
    if (message.size > 0) {
      request = &open_request(connection, message, 1);
      writer_.write(connection, *request, message, held.advert);
    } else {
      // Not every provider can write nothing, and an empty message need not have a registration.
      if (!post_eager(connection, {message.tag, 0, 1, held.advert.slot}, nullptr)) return nullptr;
      ++connection.pieces_posted;
      request = &open_request(connection, message, 0);
    }
    release(connection, held);
    return request;
  }

  // The packet holds a copy, so the request is complete at once.
  Request* send_unasked(SendConnection& connection, const Buffer& message) {
    const auto size = static_cast<std::uint32_t>(message.size);
    if (size <= wire::kBriefBodyBytes && !streams_.recovers() && connection.last_aim == aim_of(connection, message)) {
      const auto copy = [data = message.data, size](std::byte* at) {
        if (size > 0) std::memcpy(at, data, size);
      };
      if (!streams_.post_brief(connection, wire::Type::brief_eager, size, copy)) return nullptr;
    } else {
      if (!post_eager(connection, {message.tag, size, 0, connection.adverts_seen}, message.data)) return nullptr;
      connection.last_aim = aim_of(connection, message);
    }
    note_unasked(connection, message);
    return &open_request(connection, message, 0);
  }

  bool post_eager(SendConnection& connection, wire::Eager eager, const std::byte* payload) {
    return streams_.post(connection, wire::Type::eager, [eager, payload](std::byte* at, auto&) {
      new (at) wire::Eager(eager);
      if (eager.length > 0) std::memcpy(at + sizeof eager, payload, eager.length);
      return at + sizeof eager + eager.length;
    });
  }

  static Aim aim_of(const SendConnection& connection, const Buffer& message) {
    return {message.tag, connection.adverts_seen};
  }

  static void note_unasked(SendConnection& connection, const Buffer& message) {
    connection.window.add(message.tag);
    connection.home->counts->bytes_sent += message.size;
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
    note_unasked(connection, message);
    ++path.writes_in_flight;
    ++connection.writes_in_flight;
    return piece.request = &open_request(connection, message, 1);
  }

  Request& open_request(SendConnection& connection, const Buffer& message, unsigned pieces) {
    Request& request = streams_.open_request(connection, pieces, 1);
    request.sizes[0] = static_cast<int>(message.size);
    ++connection.counts->messages_sent;
    if (message.size > 0) message.memory->count_sent(message.size);
    return request;
  }

  template <class Read>
  void on_advert(SendConnection& connection, Read read) {
    HeldAdvert& held = adverts_.acquire();
    read(held.advert);
    ++connection.adverts_seen;
    if (held.advert.pieces - 1 >= wire::kMaxPieces || (held.advert.slot & wire::kPieceBits) != 0 ||
        connection.held_adverts == kMaxOpenBuffers) [[unlikely]] {
      adverts_.release(held);
      return streams_.reject(connection, "an advert is out of bounds");
    }
    if (connection.window.claims(held.advert.tag)) return adverts_.release(held);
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
    if (!streams_.post(connection, wire::Type::demand, [&](std::byte* at, auto&) { return wire::put(at, demand); })) {
      return false;
    }
    connection.told_wants_adverts = connection.wants_adverts;
    return true;
  }

  [[gnu::cold, gnu::noinline]] void refuse_oversized(Connection& connection, std::size_t size,
                                                     const wire::Advert& advert) {
    streams_.fail(connection, oversized(size, advert.length, advert.tag), wire::Reason::misused);
  }

  void release(SendConnection& connection, HeldAdvert& held) {
    connection.adverts.remove(held);
    --connection.held_adverts;
    adverts_.release(held);
  }

  Streams<F>& streams_;
  Writer<F>& writer_;
  const bool gathers_;
  Pool<HeldAdvert> adverts_;
};

}  // namespace railyard::proto
