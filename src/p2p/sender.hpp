// The sending end of connections. A message is written into an advertised buffer, goes eager, or is declined.
#pragma once

#include "p2p/tagged.hpp"
#include "transport/progress.hpp"

namespace railyard::p2p {

// How long a small message for a GPU may wait for its advert: about what the second trip of an eager one would take.
inline constexpr Time kAdvertWait = std::chrono::microseconds(10);
// An eager message of more than this is gathered from the user's buffer.
inline constexpr std::int32_t kLongestCopied = wire::kControlPacketBytes - wire::kEagerOverhead;
// Small messages in a row after which adverts are called off.
inline constexpr unsigned kLongRun = 16;

template <Fabric F>
class Sender final : public transport::Owner {
 public:
  Sender(transport::Progress<F>& progress, Tagged<F>& tagged)
      : transport_(progress.transport), writer_(progress.writer), tagged_(tagged) {}

  Pool<HeldAdvert> adverts;

  // Null if the message cannot go yet, or if the connection has an error. `poll` may bring its advert.
  template <class Poll>
  Request* send(SendConnection& connection, const Buffer& message, Poll poll) {
    HeldAdvert* held = find_advert(connection, message.tag);
    // For a GPU a write is quicker than an eager message.
    if (held == nullptr && (transport_.rails.traits.reaches_gpu || !fits_a_packet(connection, message))) {
      poll();
      held = find_advert(connection, message.tag);
    }
    if (connection.error || !transport_.may_open_request(connection)) [[unlikely]] {
      return nullptr;
    }
    // A send that is done must have left: NCCL may not call again, and a queued packet would wait for the next tick.
    if ((held == nullptr || message.size == 0) && !transport_.rails.may_send(*connection.home)) [[unlikely]] {
      connection.was_declined = true;
      poll();
      return nullptr;
    }
    Request* request = nullptr;
    if (held != nullptr) {
      request = send_to_advert(connection, message, *held);
    } else if (may_go_tagged(connection, message)) {
      request = send_tagged(connection, message);
    } else if (fits_a_packet(connection, message) && (message.size == 0 || !waits_for_advert(connection))) {
      request = send_eager(connection, message);
      if (request == nullptr) poll();
    }
    connection.was_declined |= request == nullptr;
    const bool is_small = needs_no_advert(connection, message);
    if (is_small || connection.small_run > 0) count_run(connection, is_small, request != nullptr);
    return request;
  }

  void on_packet(Connection& base, const wire::Header& header, Bytes body) override {
    auto& connection = static_cast<SendConnection&>(base);
    if (header.type == wire::Type::adverts) [[likely]] {
      return on_adverts(connection, header.value, body);
    }
    if (header.type != wire::Type::window)
      return transport_.reject(connection, "its type is not one that a receiver uses");
    const auto window = wire::get<wire::Window>(body.data());
    if (window.limit - connection.eager_sent > wire::kMaxEagerWindow)
      return transport_.reject(connection, "a window is too wide");
    const std::int32_t own_largest = transport_.rails.config.eager_limit;
    if (own_largest < 0) return;
    connection.window = {window.limit, std::min<std::uint32_t>(window.largest, own_largest),
                         std::min<std::uint32_t>(window.largest_tagged, transport_.rails.traits.largest_tagged)};
  }

  void on_completion(transport::Transfer& transfer, bool /*succeeded*/) override { transport_.finish(transfer); }

  void on_destroy(Connection& base) override {
    auto& connection = static_cast<SendConnection&>(base);
    for (HeldAdvert& held : connection.adverts) release(connection, held);
  }

 private:
  static HeldAdvert* find_advert(const SendConnection& connection, std::uint32_t tag) {
    return connection.adverts.find([tag](const HeldAdvert& held) { return held.advert.tag == tag; });
  }

  Request& open_request(SendConnection& connection, const Buffer& message, unsigned pending) {
    Request& request = transport_.open_request(connection, pending, 1);
    request.sizes[0] = static_cast<int>(message.size);
    return request;
  }

  static void count(SendConnection& connection, const Buffer& message) {
    ++connection.counts->messages_sent;
    if (message.size > 0) message.memory->sent += message.size;
  }

  Request* send_to_advert(SendConnection& connection, const Buffer& message, HeldAdvert& held) {
    const wire::Advert advert = held.advert;
    connection.waits_until.reset();
    if (message.size > advert.length) [[unlikely]] {
      transport_.fail(connection, oversized(message.size, advert.length, advert.tag), wire::Reason::misused);
      return nullptr;
    }
    Request& request = open_request(connection, message, 0);
    const std::uint32_t slot_name = advert.slot & ~wire::kStripeBits;
    if (message.size > 0) [[likely]] {
      writer_.write(request, message, {advert.address, &held.keys}, slot_name,
                    (advert.slot & wire::Advert::has_credit) != 0);
    } else {
      // Not every provider can write nothing, and an empty message need not have a registration.
      transport_.send_body(connection, wire::Type::empty, slot_name);
    }
    count(connection, message);
    release(connection, held);
    return &request;
  }

  bool needs_no_advert(const SendConnection& connection, const Buffer& message) const {
    if (connection.window.largest_tagged > 0) return message.size <= connection.window.largest_tagged;
    return !connection.into_gpu && std::cmp_less_equal(message.size, transport_.rails.config.eager_limit);
  }

  // Adverts double the packets of small messages, and on tcp each is a system call at both ends. So they are called off
  // after a run of those, until a send needs one.
  void count_run(SendConnection& connection, bool is_small, bool was_sent) {
    const bool was_long = connection.small_run == kLongRun;
    if (!was_sent && !was_long) return;
    connection.small_run = is_small && was_sent ? std::min(connection.small_run + 1, kLongRun) : 0;
    if (was_long != (connection.small_run == kLongRun) && !connection.error)
      transport_.send(connection, wire::Type::demand, was_long ? 1 : 0);
  }

  static bool is_on_gpu(const Buffer& message) { return message.size > 0 && message.memory->on_gpu; }

  static bool has_window(const SendConnection& connection) { return connection.eager_sent != connection.window.limit; }

  bool fits_a_packet(const SendConnection& connection, const Buffer& message) const {
    return message.size <= connection.window.largest && has_window(connection) &&
           (!is_on_gpu(message) || transport_.rails.traits.gathers_from_gpu);
  }

  // Between host buffers a packet is quicker.
  bool may_go_tagged(const SendConnection& connection, const Buffer& message) const {
    return message.size - 1 < connection.window.largest_tagged && has_window(connection) &&
           (connection.into_gpu || !fits_a_packet(connection, message)) && tagged_.may_send(connection);
  }

  // In a ring the first message of a collective is ready just before its advert comes. If it went eager, the ranks
  // would stay that far out of step. Once a wait has run out there is none until a message has been written again.
  bool waits_for_advert(SendConnection& connection) const {
    if (!connection.into_gpu || connection.waits_until == Time{}) return false;
    const Time now = transport_.rails.fabric.now();
    if (!connection.waits_until) connection.waits_until = now + kAdvertWait;
    if (now >= *connection.waits_until) connection.waits_until = Time{};
    return connection.waits_until != Time{};
  }

  // A short message in host memory is copied into its packet, and so is complete at once.
  [[gnu::noinline, gnu::flatten]] Request* send_eager(SendConnection& connection, const Buffer& message) {
    const wire::Eager eager{message.tag, static_cast<std::uint32_t>(message.size), connection.adverts_seen};
    const bool is_copied = message.size <= kLongestCopied && !is_on_gpu(message);
    Request& request = open_request(connection, message, is_copied ? 0 : 1);
    if (is_copied) {
      transport_.send(connection, wire::Type::eager,
                      [&](std::byte* at) { return std::copy_n(message.data, message.size, wire::put(at, eager)); });
    } else if (!transport_.gather(request, wire::Type::eager, eager, message)) {
      transport_.close_request(request);
      return nullptr;
    }
    count_eager(connection, message);
    return &request;
  }

  [[gnu::noinline]] Request* send_tagged(SendConnection& connection, const Buffer& message) {
    Request& request = open_request(connection, message, 0);
    const wire::Eager eager{message.tag, static_cast<std::uint32_t>(message.size), connection.adverts_seen,
                            transport_.random() | 1};
    transport_.send_body(connection, wire::Type::eager, eager);
    tagged_.send(request, message, eager);
    count_eager(connection, message);
    return &request;
  }

  static void count_eager(SendConnection& connection, const Buffer& message) {
    connection.eager_messages[connection.eager_sent++ % wire::kMaxEagerWindow] = {message.tag, false};
    connection.home->counts->bytes_sent += message.size;
    count(connection, message);
  }

  // `eager_seen` is the low bits of the count of eager messages that had arrived when the adverts were made.
  void on_adverts(SendConnection& connection, std::uint8_t eager_seen, Bytes body) {
    const unsigned unseen = static_cast<std::uint8_t>(connection.eager_sent - eager_seen);
    if (unseen > wire::kMaxEagerWindow) [[unlikely]] {
      return transport_.reject(connection, "an advert counts messages that were never sent");
    }
    for (const std::byte* at = body.data(); at != body.data() + body.size();) {
      const auto advert = wire::get<wire::Advert>(at);
      at += sizeof advert;
      if ((advert.slot & wire::Advert::has_keys) != 0) {
        connection.last_keys = wire::get<wire::Keys>(at);
        at += sizeof(wire::Keys);
      }
      if ((advert.slot & wire::kStripeBits) > wire::Advert::all_flags ||
          connection.held_adverts == transport::kMaxRequests * transport::kMaxGroup) [[unlikely]] {
        return transport_.reject(connection, "an advert is out of bounds");
      }
      ++connection.adverts_seen;
      connection.into_gpu = (advert.slot & wire::Advert::on_gpu) != 0;
      if (unseen > 0 && is_met_by_eager(connection, advert.tag, unseen)) continue;
      HeldAdvert& held = adverts.acquire();
      held.advert = advert;
      held.keys = connection.last_keys;
      connection.adverts.push_back(held);
      ++connection.held_adverts;
    }
  }

  // Whether one of the last `unseen` eager messages has crossed the advert, and so fills its buffer.
  static bool is_met_by_eager(SendConnection& connection, std::uint32_t tag, unsigned unseen) {
    for (std::uint32_t number = connection.eager_sent - unseen; number != connection.eager_sent; ++number) {
      auto& message = connection.eager_messages[number % wire::kMaxEagerWindow];
      if (message.tag == tag && !std::exchange(message.has_met_advert, true)) return true;
    }
    return false;
  }

  void release(SendConnection& connection, HeldAdvert& held) {
    connection.adverts.remove(held);
    --connection.held_adverts;
    adverts.release(held);
  }

  transport::Transport<F>& transport_;
  transport::Writer<F>& writer_;
  Tagged<F>& tagged_;
};

}  // namespace railyard::p2p
