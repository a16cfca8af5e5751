// The receiving end of connections. A buffer becomes a slot, which one eager message or a set of writes fills.
#pragma once

#include <span>

#include "base/pool.hpp"
#include "proto/grants.hpp"
#include "proto/streams.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

template <Fabric F>
class Receiver {
 public:
  explicit Receiver(Streams<F>& streams) : streams_(streams), grants_(streams.port().traits().immediate_budget) {}

  std::size_t max_connections() const { return grants_.max_connections(); }

  // Null if too much is open. What has arrived is delivered even if the connection has since ended.
  Request* try_receive(ReceiveConnection& connection, std::span<const Buffer> buffers) {
    const auto count = static_cast<unsigned>(buffers.size());
    // Three quarters of the slot numbers are kept for the first group of each connection.
    if (connection.open_requests == kMaxOpen || connection.open_slots + count > kMaxOpen ||
        (slots_.in_use() + count > wire::kMaxSlots / 4 && connection.open_slots > 0)) [[unlikely]] {
      return nullptr;
    }
    Request& request = streams_.open_request(connection, count, count);
    for (unsigned position = 0; position < count; ++position) {
      const Buffer& buffer = buffers[position];
      if (Stored* parked = connection.parked.find([&](const Stored& one) { return one.key == buffer.tag; })) {
        deliver(connection, parked->bytes, buffer, request, position);
        streams_.discard(*parked);
      } else if (!connection.error) [[likely]] {
        open_slot(connection, buffer, request, position);
      } else {
        request.failed = true;
      }
    }
    // While the sender has adverts to go on with, this one can wait for the next poll and share a packet.
    if (has_news(connection) && (connection.holds_memory() || !serve(connection))) streams_.due().include(connection);
    return &request;
  }

  void on_eager(ReceiveConnection& connection, Bytes body) {
    const auto eager = wire::get<wire::Eager>(body.data());
    const Bytes payload = body.subspan(sizeof eager);
    if (eager.directed != 0) return on_directed(connection, eager);
    if (connection.eager_seen - connection.reported_delivered >= connection.window) [[unlikely]] {
      return streams_.reject(connection, "an eager message is beyond the window");
    }
    if (connection.error) [[unlikely]] {
      return;
    }
    ++connection.eager_seen;
    if (Slot* slot = match(connection, eager)) {
      deliver(connection, payload, slot->buffer, *slot->request, slot->position);
      close_slot(connection, *slot);
    } else {
      streams_.store(connection.parked, eager.tag, payload);
    }
    note_arrival(connection);
  }

  void on_immediate(wire::Immediate immediate, std::size_t length) {
    Slot* slot = find_advertised(immediate.slot_name());
    const unsigned bit = 1U << immediate.piece();
    if (slot == nullptr || (slot->piece_mask & bit) != 0) [[unlikely]] {
      return streams_.drop("a write names no open receive");
    }
    auto& connection = static_cast<ReceiveConnection&>(*slot->request->connection);
    if (immediate.piece() >= immediate.pieces() || immediate.pieces() > slot->granted ||
        length > slot->buffer.size - slot->landed_bytes) [[unlikely]] {
      return streams_.reject(connection, "a write exceeds its advert");
    }
    ++connection.pieces_landed;
    slot->piece_mask |= bit;
    slot->landed_bytes += length;
    if (slot->piece_mask == (1U << immediate.pieces()) - 1) {
      complete(*slot->request, slot->position, slot->landed_bytes);
      close_slot(connection, *slot);
    }
    note_arrival(connection);
  }

  void on_demand(ReceiveConnection& connection, Bytes body) {
    connection.adverts_wanted = wire::get<wire::Demand>(body.data()).adverts != 0;
    streams_.due().include(connection);
  }

  void on_bye(ReceiveConnection& connection, Bytes body) {
    connection.final_pieces = streams_.hear_bye(connection, body).pieces_posted;
  }

  // Posts what is waiting to be posted. False if something is left.
  bool serve(ReceiveConnection& connection) {
    if (connection.error || connection.bye_received) [[unlikely]] {
      return wind_down(connection);
    }
    while (connection.report_due || can_advertise(connection)) {
      if (!post_report(connection)) [[unlikely]] {
        return false;
      }
    }
    return true;
  }

  // Confirms arrivals, so that a sender that closes seldom has to wait.
  void tick() {
    for (ReceiveConnection& connection : unreported_) {
      unreported_.remove(connection);
      connection.report_due = true;
      streams_.due().include(connection);
    }
  }

  // Calls `affected` with the connection of each slot that lies in `memory`.
  template <class Visitor>
  void withdraw(const Memory& memory, Visitor affected) {
    slots_.for_each([&](Slot& slot) {
      if (slot.buffer.memory != &memory) return;
      slot.buffer.memory = nullptr;
      affected(*slot.request->connection);
    });
  }

  // Only for when no write can land any more: a late one must not find its slot given to another receive.
  void close_slots(ReceiveConnection& connection) {
    for (Slot& slot : connection.advertised) close_slot(connection, slot);
    for (Slot& slot : connection.unadvertised) close_slot(connection, slot);
  }

  void dismantle(ReceiveConnection& connection) {
    close_slots(connection);
    for (Stored& parked : connection.parked) streams_.discard(parked);
    unreported_.exclude(connection);
  }

  std::size_t objects_in_use() const { return slots_.in_use(); }

 private:
  void open_slot(ReceiveConnection& connection, const Buffer& buffer, Request& request, unsigned position) {
    Slot& slot = slots_.acquire();
    slot.buffer = buffer;
    slot.request = &request;
    slot.position = static_cast<std::uint8_t>(position);
    connection.unadvertised.push_back(slot);
    ++connection.open_slots;
  }

  void close_slot(ReceiveConnection& connection, Slot& slot) {
    if (slot.granted != 0) {
      grants_.take_back(connection, slot);
      ++slot.generation;
      slot.piece_mask = 0;
      slot.landed_bytes = 0;
    }
    slot.buffer.memory = nullptr;
    List<Slot>::remove(slot);
    --connection.open_slots;
    slots_.release(slot);
  }

  Slot* find_advertised(std::uint32_t name) {
    const std::uint32_t index = wire::Immediate{name}.slot_index();
    if (index >= slots_.capacity()) [[unlikely]] {
      return nullptr;
    }
    Slot& slot = slots_.at(index);
    return slot.granted != 0 && wire::slot_name(index, slot.generation) == name ? &slot : nullptr;
  }

  // The oldest slot with the message's tag whose advert the sender had not seen. It has used those that it had seen.
  static Slot* match(const ReceiveConnection& connection, const wire::Eager& eager) {
    const std::uint64_t first_unseen =
        connection.adverts_sent - (static_cast<std::uint32_t>(connection.adverts_sent) - eager.target);
    Slot* slot = connection.advertised.find([&](const Slot& one) {
      return one.buffer.tag == eager.tag && one.advert_number >= first_unseen && one.piece_mask == 0;
    });
    if (slot != nullptr) return slot;
    return connection.unadvertised.find([&](const Slot& one) { return one.buffer.tag == eager.tag; });
  }

  void on_directed(ReceiveConnection& connection, const wire::Eager& eager) {
    Slot* slot = find_advertised(eager.target);
    if (slot == nullptr || slot->request->connection != &connection || slot->piece_mask != 0 || eager.length != 0)
        [[unlikely]] {
      return streams_.reject(connection, "an empty message names no open receive");
    }
    on_immediate(wire::Immediate::of(eager.target, 0, 1), 0);
  }

  void deliver(ReceiveConnection& connection, Bytes payload, const Buffer& buffer, Request& request,
               unsigned position) {
    ++connection.eager_delivered;
    if (payload.size() > buffer.size) [[unlikely]] {
      return refuse_oversized(connection, payload.size(), buffer);
    }
    streams_.port().fabric().copy(buffer.data, payload.data(), payload.size());
    complete(request, position, payload.size());
  }

  [[gnu::cold, gnu::noinline]] void refuse_oversized(Connection& connection, std::size_t size, const Buffer& buffer) {
    streams_.fail(connection, oversized(size, buffer.size, buffer.tag), wire::Reason::misused);
  }

  static void complete(Request& request, unsigned position, std::size_t size) {
    request.sizes[position] = static_cast<int>(size);
    --request.pending;
  }

  void note_arrival(ReceiveConnection& connection) {
    unreported_.include(connection);
    if (has_news(connection) || connection.bye_received) streams_.due().include(connection);
  }

  // Credits go back by the half window, or at once if the sender has none and a receive is waiting.
  bool has_news(ReceiveConnection& connection) {
    if (const unsigned credits = connection.eager_delivered - connection.reported_delivered; credits > 0) {
      const bool starved = connection.eager_seen - connection.reported_delivered == connection.window;
      if (2 * credits >= connection.window || (starved && connection.open_slots > 0)) connection.report_due = true;
    }
    return connection.report_due || can_advertise(connection);
  }

  // Messages with other tags can fill the whole window. Only an advert lets the sender past them.
  bool can_advertise(const ReceiveConnection& connection) const {
    return (connection.adverts_wanted || connection.parked_count() == connection.window) &&
           !connection.unadvertised.empty() && grants_.can_grant(connection);
  }

  bool post_report(ReceiveConnection& connection) {
    const unsigned rails = connection.peer->rails;
    unsigned count = 0;
    if (can_advertise(connection)) {
      for (Slot& slot : connection.unadvertised) {
        grants_.grant(connection, slot, rails);
        if (++count == wire::kMaxAdvertsInReport || !grants_.can_grant(connection)) break;
      }
    }
    const bool posted = streams_.post(connection, wire::Type::report, count, [&](std::byte* at) {
      at = wire::put(at, wire::Report{connection.eager_seen, connection.eager_delivered, connection.pieces_landed, 0});
      auto slot = connection.unadvertised.begin();
      for (unsigned left = count; left > 0; --left, ++slot) at = put_advert(at, *slot, rails);
      return at;
    });
    if (!posted) [[unlikely]] {
      auto slot = connection.unadvertised.begin();
      for (; count > 0; --count, ++slot) grants_.take_back(connection, *slot);
      return false;
    }
    for (; count > 0; --count) {
      Slot& slot = connection.unadvertised.front();
      slot.advert_number = connection.adverts_sent++;
      List<Slot>::remove(slot);
      connection.advertised.push_back(slot);
    }
    connection.reported_delivered = connection.eager_delivered;
    connection.report_due = false;
    unreported_.exclude(connection);
    return true;
  }

  static std::byte* put_advert(std::byte* at, const Slot& slot, unsigned rails) {
    static constexpr Memory kNoMemory;
    const Buffer& buffer = slot.buffer;
    const Memory& memory = buffer.memory != nullptr ? *buffer.memory : kNoMemory;
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(buffer.data) - memory.begin + memory.remote_begin;
    at = wire::put(at, wire::Advert{address, static_cast<std::uint32_t>(std::min(buffer.size, wire::kMaxMessageBytes)),
                                    buffer.tag, wire::slot_name(slot.index, slot.generation), slot.granted});
    for (unsigned rail = 0; rail < rails; ++rail) at = wire::put(at, memory.keys[rail]);
    return at;
  }

  // The sender's bye takes effect only once every write that it had posted has landed.
  [[gnu::cold, gnu::noinline]] bool wind_down(ReceiveConnection& connection) {
    if (connection.bye_received && connection.pieces_landed == connection.final_pieces) {
      streams_.fail(connection,
                    make_error(Fault::remote, "peer ", connection.peer->name,
                               " closed its end of the connection without sending this message. Look at that rank's "
                               "log for the reason"),
                    wire::Reason::closed);
      close_slots(connection);
    }
    if (!connection.error) return true;
    for (Slot& slot : connection.unadvertised) close_slot(connection, slot);
    return connection.has_parted() || streams_.say_bye(connection, 0);
  }

  Streams<F>& streams_;
  Grants grants_;
  Pool<Slot> slots_;
  List<ReceiveConnection, Unreported> unreported_;
};

}  // namespace railyard::proto
