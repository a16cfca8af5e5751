// The receiving end of connections. A buffer becomes a slot, which one eager message or a set of writes fills.
#pragma once

#include <span>

#include "base/pool.hpp"
#include "proto/loopback.hpp"
#include "proto/reporter.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

template <Fabric F>
class Receiver {
 public:
  Receiver(Streams<F>& streams, Loopback<F>& loopback) : streams_(streams), loopback_(loopback), reporter_(streams) {}

  std::size_t max_connections() const { return reporter_.grants().max_connections(); }
  bool has_adverts_out() const { return reporter_.grants().any_are_out(); }
  bool expects_writes() const { return has_adverts_out() || loopback_.is_busy(); }

  // `try_receive` where there is nothing to decide. Null for any other.
  Request* try_plain_receive(ReceiveConnection& connection, const Buffer& buffer) {
    if (connection.open_requests >= kMaxOpen || !connection.parked.empty() || connection.error) return nullptr;
    Request& request = streams_.open_request(connection, 1, 1);
    open_slot(connection, buffer, request, request.sizes[0]);
    // With nothing parked, any credits that are due were marked so when their messages came.
    if (connection.adverts_wanted || connection.report_due || connection.window == 0)
      streams_.due().include(connection);
    return &request;
  }

  // Null if too much is open. What has arrived is delivered even if the connection has since ended.
  Request* try_receive(ReceiveConnection& connection, std::span<const Buffer> buffers) {
    if (connection.open_requests >= kMaxOpen) [[unlikely]] {
      return nullptr;
    }
    Request& request = streams_.open_request(connection, buffers.size(), buffers.size());
    for (std::size_t position = 0; position < buffers.size(); ++position) {
      const Buffer& buffer = buffers[position];
      if (Stored* parked = connection.parked.find([&](const Stored& one) { return one.key == buffer.tag; })) {
        deliver(connection, parked->bytes, buffer, request, request.sizes[position]);
        streams_.discard(*parked);
      } else if (!connection.error) [[likely]] {
        open_slot(connection, buffer, request, request.sizes[position]);
      } else {
        request.fail();
      }
    }
    // The advert waits for the next poll, which NCCL's `test` brings at once, and shares a packet with those after it.
    if (connection.adverts_wanted || connection.report_due ||
        (reporter_.is_half_spent(connection) && reporter_.has_news(connection)))
      streams_.due().include(connection);
    return &request;
  }

  void on_eager(ReceiveConnection& connection, Bytes body) {
    const auto eager = wire::get<wire::Eager>(body.data());
    const Bytes payload = body.subspan(sizeof eager);
    if (eager.directed != 0) return on_directed(connection, {eager.target}, payload.size());
    connection.last_aim = {eager.tag, eager.target};
    on_payload(connection, payload);
  }

  [[gnu::noinline]] void on_batch(ReceiveConnection& connection, Bytes body) {
    for (std::size_t size = 0; !body.empty(); body = body.subspan(size))
      on_eager(connection, body.first(size = wire::size_of_first_eager(body)));
  }

  void on_brief(ReceiveConnection& connection, std::uint8_t count, Bytes payload) {
    connection.last_aim.adverts_seen += unsigned{count} >> wire::kBriefLengthBits;
    on_payload(connection, payload);
  }

  // An empty message counts as a write of nothing, which needs no flush and no word of its landing.
  void on_immediate(unsigned rail, wire::Immediate immediate, std::size_t length, bool is_write = true) {
    Slot* slot = find_advertised(immediate);
    if (slot == nullptr) [[unlikely]] {
      return loopback_.on_immediate(immediate);
    }
    auto& connection = static_cast<ReceiveConnection&>(*slot->request->connection);
    const std::size_t landed = static_cast<std::size_t>(*slot->size) + length;
    if (landed > slot->buffer.size) [[unlikely]] {
      return streams_.reject(connection, "a write exceeds its advert");
    }
    if (!immediate.is_whole_message() && !add_piece(connection, *slot, immediate)) return;
    *slot->size = static_cast<int>(landed);
    ++connection.pieces_landed;
    connection.counts->rails[rail].bytes_received += length;
    if (is_write) connection.unflushed_rails |= 1U << rail;
    if (streams_.recovers() && is_write) note_landing(connection, *slot, immediate);
    if (slot->piece_mask == 0) {
      if (slot->buffer.memory != nullptr) slot->buffer.memory->count_received(landed);
      ++connection.counts->messages_received;
      --slot->request->pending;
      close_slot(connection, *slot);
    }
    reporter_.note_arrival(connection);
    // The slot's grant may be what the next advert lacked, or this the piece that a bye was waiting for.
    if (connection.unadvertised != nullptr || connection.bye_received) streams_.due().include(connection);
  }

  void on_demand(ReceiveConnection& connection, Bytes body) {
    connection.adverts_wanted = wire::get<wire::Demand>(body.data()).adverts != 0 || connection.into_gpu;
    // While adverts were on, credits were left for the next one to carry. Now there may be none.
    connection.report_due |= !connection.adverts_wanted && connection.eager_delivered != connection.reported_delivered;
    streams_.due().include(connection);
  }

  void on_bye(ReceiveConnection& connection, Bytes body) {
    connection.final_pieces = streams_.hear_bye(connection, body).pieces_posted;
  }

  // Posts what is waiting to be posted. False if something is left.
  bool serve(ReceiveConnection& connection) {
    if (!connection.unposted_errands.empty() && !loopback_.serve(connection)) [[unlikely]] {
      return false;
    }
    if (connection.error || connection.bye_received) [[unlikely]] {
      return wind_down(connection);
    }
    return reporter_.serve(connection);
  }

  void tick() { reporter_.tick(); }

  // It sees free slots too.
  template <class Visitor>
  void for_each_slot(Visitor visit) {
    slots_.for_each(visit);
  }

  // Only for when no write can land any more: a late one must not find its slot given to another receive.
  void close_slots(ReceiveConnection& connection) {
    for (Slot& slot : connection.slots) close_slot(connection, slot);
  }

  void dismantle(ReceiveConnection& connection) {
    close_slots(connection);
    for (Stored& parked : connection.parked) streams_.discard(parked);
    reporter_.forget(connection);
  }

  std::size_t objects_in_use() const { return slots_.count_in_use(); }

 private:
  // Of an undirected eager message, whose aim is the connection's last.
  void on_payload(ReceiveConnection& connection, Bytes payload) {
    if (connection.eager_seen - connection.reported_delivered >= connection.window) [[unlikely]] {
      return streams_.reject(connection, "an eager message is beyond the window");
    }
    if (connection.error) [[unlikely]] {
      return;
    }
    ++connection.eager_seen;
    ++connection.counts->messages_received;
    connection.home->counts->bytes_received += payload.size();
    if (Slot* slot = match(connection, connection.last_aim)) {
      deliver(connection, payload, slot->buffer, *slot->request, *slot->size);
      close_slot(connection, *slot);
    } else {
      streams_.store(connection.parked, connection.last_aim.tag, payload);
    }
    reporter_.note_arrival(connection);
    // With no receive waiting, the credits that `has_news` marks as due are left for the next one, so that posting them
    // does not hold this message up.
    if ((reporter_.is_half_spent(connection) || connection.unadvertised != nullptr) && reporter_.has_news(connection) &&
        !connection.slots.empty())
      streams_.due().include(connection);
  }

  void open_slot(ReceiveConnection& connection, const Buffer& buffer, Request& request, int& size) {
    Slot& slot = slots_.acquire();
    slot.buffer = {buffer.data, std::min(buffer.size, wire::kMaxMessageBytes), buffer.tag, buffer.memory};
    slot.request = &request;
    slot.size = &size;
    size = 0;
    connection.slots.push_back(slot);
    if (connection.unadvertised == nullptr) connection.unadvertised = &slot;
    // An eager message needs a second trip through the NIC to get there, so these are advertised whatever the demand.
    if (buffer.memory != nullptr && buffer.memory->on_gpu && !connection.into_gpu)
      connection.into_gpu = connection.adverts_wanted = connection.report_due = true;
  }

  void close_slot(ReceiveConnection& connection, Slot& slot) {
    if (slot.is_advertised()) {
      reporter_.take_back(connection, slot);
      slot.name = wire::next_slot_name(slot.name);
      slot.piece_mask = 0;
    } else if (connection.unadvertised == &slot) {
      connection.unadvertised = connection.slots.after(slot);
    }
    slot.buffer.memory = nullptr;
    connection.slots.remove(slot);
    slots_.release(slot);
  }

  Slot* find_advertised(wire::Immediate immediate) {
    Slot* slot = slots_.find(immediate.slot_index());
    return slot != nullptr && slot->name == immediate.slot_name() && slot->is_advertised() ? slot : nullptr;
  }

  // The sender has no use for the news until the whole message is in, or the tick has come.
  [[gnu::noinline]] void note_landing(ReceiveConnection& connection, const Slot& slot, wire::Immediate immediate) {
    connection.landings.push_back(immediate.bits);
    if (slot.piece_mask == 0) streams_.due().include(connection);
  }

  // Notes one piece of several, and clears the mask with the last. False if it is not to be counted.
  [[gnu::noinline]] bool add_piece(ReceiveConnection& connection, Slot& slot, wire::Immediate immediate) {
    const unsigned bit = 1U << immediate.piece();
    if (immediate.piece() >= immediate.pieces() || immediate.pieces() > slot.granted || (slot.piece_mask & bit) != 0)
        [[unlikely]] {
      streams_.reject(connection, "a write is a piece too many");
      return false;
    }
    slot.piece_mask |= bit;
    if (slot.piece_mask == (1U << immediate.pieces()) - 1) slot.piece_mask = 0;
    return true;
  }

  // The oldest slot with the message's tag whose advert the sender had not seen. It has used those that it had seen.
  static Slot* match(const ReceiveConnection& connection, Aim aim) {
    return connection.slots.find([&](const Slot& slot) {
      const std::uint32_t unseen = static_cast<std::uint32_t>(connection.adverts_sent) - aim.adverts_seen;
      return slot.buffer.tag == aim.tag &&
             (!slot.is_advertised() ||
              (connection.adverts_sent - slot.advert_number <= unseen && slot.piece_mask == 0));
    });
  }

  [[gnu::noinline]] void on_directed(ReceiveConnection& connection, wire::Immediate target, std::size_t length) {
    const Slot* slot = find_advertised(target);
    if (slot == nullptr || slot->request->connection != &connection || !target.is_whole_message() || length != 0)
        [[unlikely]] {
      return streams_.reject(connection, "an empty message names no open receive");
    }
    on_immediate(0, target, 0, false);
  }

  void deliver(ReceiveConnection& connection, Bytes payload, const Buffer& buffer, Request& request, int& size) {
    ++connection.eager_delivered;
    if (payload.size() > buffer.size) [[unlikely]] {
      return refuse_oversized(connection, payload.size(), buffer.size, buffer.tag);
    }
    size = static_cast<int>(payload.size());
    if (!payload.empty()) {
      buffer.memory->count_received(payload.size());
      if (buffer.memory->on_gpu) return loopback_.deliver(connection, request, buffer, payload);
      streams_.port().fabric().copy(buffer.data, payload.data(), payload.size());
    }
    --request.pending;
  }

  [[gnu::cold, gnu::noinline]] void refuse_oversized(Connection& connection, std::size_t size, std::size_t room,
                                                     std::uint32_t tag) {
    streams_.fail(connection, oversized(size, room, tag), wire::Reason::misused);
  }

  // The sender's bye takes effect only once every write that it had posted has landed.
  [[gnu::cold, gnu::noinline]] bool wind_down(ReceiveConnection& connection) {
    if (connection.bye_received && connection.pieces_landed == connection.final_pieces) {
      streams_.fail(connection,
                    make_error(Fault::remote,
                               "peer {} closed its end of the connection without sending this message. Look at that "
                               "rank's log for the reason",
                               connection.peer->name),
                    wire::Reason::closed);
      close_slots(connection);
    }
    if (!connection.error) return true;
    while (connection.unadvertised != nullptr) close_slot(connection, *connection.unadvertised);
    return connection.has_parted() || streams_.say_bye(connection, 0);
  }

  Streams<F>& streams_;
  Loopback<F>& loopback_;
  Reporter<F> reporter_;
  Pool<Slot> slots_;
};

}  // namespace railyard::proto
