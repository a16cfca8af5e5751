// The sending end of connections. A message is written into an advertised buffer, goes eager, or is declined.
#pragma once

#include <cstring>

#include "base/pool.hpp"
#include "proto/eager_sender.hpp"

namespace railyard::proto {

template <Fabric F>
class Sender {
 public:
  Sender(Streams<F>& streams, Writer<F>& writer)
      : streams_(streams),
        writer_(writer),
        eager_(streams, writer),
        gathers_(streams.port().traits().gathers_from_gpu) {}

  // Whether it is worth trying before a poll.
  bool may_send(const SendConnection& connection, const Buffer& message) const {
    return !connection.adverts.empty() || (!connection.into_gpu && is_small(connection, message));
  }

  // Whether a message for a GPU had better wait, given that its advert is likely to be on its way. Going eager would
  // waste that, and take a second trip through the NIC. A receiver that lets one wait run out is late, and is not
  // waited for again until it has advertised.
  bool waits_for_advert(SendConnection& connection, const Buffer& message) const {
    if (!connection.adverts.empty() || message.size == 0 || !is_small(connection, message)) return false;
    const Time now = streams_.port().fabric().now();
    if (std::exchange(connection.waited_after, connection.adverts_seen) != connection.adverts_seen)
      connection.waits_until = now + kAdvertWait;
    return now < connection.waits_until;
  }

  // `try_send` for the middle of a run of small messages, where there is nothing to decide. Null for any other.
  Request* continue_run(SendConnection& connection, const Buffer& message) {
    if (!connection.is_in_run || connection.held_adverts > 0 ||
        static_cast<std::int64_t>(message.size) > connection.eager_limit || is_on_gpu(message) ||
        !connection.window.has_room() || !takes_sends(connection)) {
      return nullptr;
    }
    return eager_.send_or_batch(connection, message);
  }

  // Null if the message cannot go yet, or if the connection now has an error.
  Request* try_send(SendConnection& connection, const Buffer& message) {
    if (!takes_sends(connection) || !post_batches(connection)) [[unlikely]] {
      return nullptr;
    }
    const bool small = is_small(connection, message);
    HeldAdvert* held = connection.adverts.find([&](const HeldAdvert& one) { return one.advert.tag == message.tag; });
    Request* request = nullptr;
    if (held != nullptr) {
      request = send_to_advert(connection, message, *held);
    } else if (small && connection.window.has_room()) {
      request = is_on_gpu(message) ? eager_.gather(connection, message) : eager_.send(connection, message);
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
    connection.is_in_run &= !connection.into_gpu;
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

  void on_brief(SendConnection& connection, std::uint8_t count, Bytes body) {
    if (!connection.window.update(count)) [[unlikely]] {
      return streams_.reject(connection, "a report counts messages that were never sent");
    }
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
                 make_error(Fault::remote,
                            "peer {} has closed its end of the connection. Look at that rank's log for the reason",
                            connection.peer->name),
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
    return post_batches(connection) && tell_demand(connection) && posted;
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
  bool post_batches(SendConnection& connection) {
    return connection.batched.empty() || eager_.post_batches(connection);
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
      request = &streams_.open_send(connection, message, 1);
      writer_.write(connection, *request, message, held.advert);
    } else if (request = eager_.send_empty(connection, message, held.advert); request == nullptr) {
      return nullptr;
    }
    release(connection, held);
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
    connection.is_in_run = !adverts && !connection.into_gpu && !streams_.recovers();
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
  EagerSender<F> eager_;
  const bool gathers_;
  Pool<HeldAdvert> adverts_;
};

}  // namespace railyard::proto
