// The receiving end of connections. A buffer becomes a slot, which one eager message or the stripes of a write fill.
#pragma once

#include "p2p/loopback.hpp"
#include "p2p/tagged.hpp"

namespace railyard::p2p {

template <Fabric F>
class Receiver final : public transport::Owner {
 public:
  Receiver(transport::Progress<F>& progress, Tagged<F>& tagged)
      : loopback(progress),
        tagged_(tagged),
        transport_(progress.transport),
        credits_(progress.credits),
        config_(transport_.rails.config),
        eager_budget_(config_.eager_limit < 0 ? 0 : config_.eager_budget) {
    progress.take_writes_for(wire::SlotOwner::receiver, *this);
  }

  Loopback<F> loopback;
  Pool<Slot> slots;

  // Null if too much is open. What has arrived is delivered even if the connection has since ended.
  Request* receive(ReceiveConnection& connection, std::span<const Buffer> buffers) {
    if (!transport_.may_open_request(connection)) [[unlikely]] {
      return nullptr;
    }
    Request& request = transport_.open_request(connection, buffers.size(), buffers.size());
    for (std::size_t position = 0; position < buffers.size(); ++position) {
      const Buffer& buffer = buffers[position];
      if (auto* parked = connection.parked.find([&](const transport::Copy& one) { return one.key == buffer.tag; })) {
        deliver(connection, parked->bytes, buffer, request, request.sizes[position]);
        transport_.rails.discard(*parked);
      } else if (!connection.error) [[likely]] {
        open_slot(connection, buffer, request, request.sizes[position]);
      } else {
        request.fail();
      }
    }
    return &request;
  }

  // Before each poll. NCCL posts up to 8 receives on a connection before it tests one, and meanwhile calls on others.
  // So a `caller` sends only the first advert of another connection, and the rest share a packet.
  bool has_adverts() const { return !unadvertised_.empty(); }
  void advertise(const Connection* caller) {
    if (has_adverts()) advertise_all(caller);
  }

  // Half of the budget is kept for connections that come later and turn out to be busy.
  void on_accept(Connection& connection) override {
    open_window(static_cast<ReceiveConnection&>(connection),
                eager_budget_ - std::min(eager_budget_, config_.eager_budget / 2));
  }

  void on_packet(Connection& base, const wire::Header& header, Bytes body) override {
    auto& connection = static_cast<ReceiveConnection&>(base);
    if (header.type == wire::Type::eager) return on_eager(connection, body);
    if (header.type == wire::Type::empty) return on_empty(connection, {wire::get<std::uint32_t>(body.data())});
    if (header.type != wire::Type::demand)
      return transport_.reject(connection, "its type is not one that a sender uses");
    if (connection.window == 0) open_window(connection, eager_budget_);
    connection.wants_adverts = header.value != 0 || connection.window == 0;
    if (connection.wants_adverts) unadvertised_.include(connection);
  }

  void on_immediate(unsigned rail, wire::Immediate immediate, std::size_t length) override {
    Slot* const slot = find_advertised(immediate);
    if (slot == nullptr) [[unlikely]] {
      return transport_.drop_malformed("a write names no open receive");
    }
    auto& connection = static_cast<ReceiveConnection&>(*slot->request->connection);
    const std::size_t landed = static_cast<std::size_t>(*slot->size) + length;
    const unsigned stripe = 1U << immediate.stripe();
    const unsigned all_stripes = (1U << immediate.stripes()) - 1;
    if (landed > slot->buffer.size || stripe > all_stripes || (slot->stripes_landed & stripe) != 0) [[unlikely]] {
      return transport_.reject(connection, "a write exceeds its advert");
    }
    if (slot->state == Slot::State::without_credit) [[unlikely]] {
      if (connection.credits_granted == 0) return transport_.reject(connection, "a write has no credit");
      credits_.return_granted(connection);
    }
    *slot->size = static_cast<int>(landed);
    connection.counts->rails[rail].bytes_received += length;
    connection.unflushed_rails |= 1U << rail;
    if ((slot->stripes_landed |= stripe) == all_stripes) complete(connection, *slot);
    transport_.on_landing(connection, immediate);
  }

  // An advertised slot stays, since a late write must not find it given to another receive.
  void on_failure(Connection& base) override {
    auto& connection = static_cast<ReceiveConnection&>(base);
    for (Slot& slot : connection.slots) {
      slot.request->fail();
      if (!slot.is_advertised()) close_slot(connection, slot);
    }
    tagged_.on_failure(connection);
  }

  void on_drained(Connection& base) override {
    auto& connection = static_cast<ReceiveConnection&>(base);
    for (Slot& slot : connection.slots) close_slot(connection, slot);
    credits_.forget(connection);
  }

  void on_destroy(Connection& base) override {
    auto& connection = static_cast<ReceiveConnection&>(base);
    on_drained(connection);
    for (transport::Copy& parked : connection.parked) {
      tagged_.discard(connection, eager_of(parked.bytes));
      transport_.rails.discard(parked);
    }
    unadvertised_.exclude(connection);
    eager_budget_ += connection.window;
  }

 private:
  bool takes_tagged() const { return transport_.rails.traits.largest_tagged > 0; }
  static wire::Eager eager_of(Bytes body) { return wire::get<wire::Eager>(body.data()); }

  void open_slot(ReceiveConnection& connection, const Buffer& buffer, Request& request, int& size) {
    Slot& slot = slots.acquire();
    slot.buffer = {buffer.data, std::min(buffer.size, wire::kMaxMessageBytes), buffer.tag, buffer.memory};
    slot.request = &request;
    slot.size = &size;
    size = 0;
    if (buffer.memory != nullptr) ++buffer.memory->uses;
    connection.slots.push_back(slot);
    if (connection.unadvertised == nullptr) connection.unadvertised = &slot;
    const bool is_written = buffer.memory != nullptr && buffer.memory->on_gpu && !takes_tagged();
    if (connection.wants_adverts || is_written) unadvertised_.include(connection);
  }

  void close_slot(ReceiveConnection& connection, Slot& slot) {
    if (slot.state == Slot::State::with_credit) credits_.return_offered(connection);
    if (connection.unadvertised == &slot) connection.unadvertised = connection.slots.after(slot);
    if (slot.buffer.memory != nullptr) --slot.buffer.memory->uses;
    if (slot.is_advertised()) slot.name = wire::next_slot_name(slot.name);
    slot.state = Slot::State::unadvertised;
    slot.stripes_landed = 0;
    connection.slots.remove(slot);
    slots.release(slot);
  }

  // An advertised slot has all of its message.
  void complete(ReceiveConnection& connection, Slot& slot) {
    if (slot.buffer.memory != nullptr) slot.buffer.memory->received += *slot.size;
    ++connection.counts->messages_received;
    --slot.request->pending;
    close_slot(connection, slot);
  }

  Slot* find_advertised(wire::Immediate immediate) {
    Slot* slot = slots.find(immediate.slot_index());
    return slot != nullptr && slot->name == immediate.slot_name() && slot->is_advertised() ? slot : nullptr;
  }

  [[gnu::noinline, gnu::flatten]] void advertise_all(const Connection* caller) {
    for (ReceiveConnection& connection : unadvertised_) {
      if (caller != nullptr && caller != &connection && !connection.slots.empty() &&
          connection.slots.front().is_advertised())
        continue;
      unadvertised_.exclude(connection);
      const auto fill = [&](std::byte* at) {
        for (unsigned count = 0; count < wire::kMaxAdvertsInPacket && connection.unadvertised != nullptr; ++count)
          at = put_next_advert(at, connection);
        return at;
      };
      while (connection.unadvertised != nullptr)
        transport_.send(connection, wire::Type::adverts, fill, static_cast<std::uint8_t>(connection.eager_seen));
    }
  }

  std::byte* put_next_advert(std::byte* at, ReceiveConnection& connection) {
    Slot& slot = *connection.unadvertised;
    connection.unadvertised = connection.slots.after(slot);
    slot.advert_number = connection.adverts_sent++;
    const bool has_credit = credits_.offer(connection);
    slot.state = has_credit ? Slot::State::with_credit : Slot::State::without_credit;

    const Buffer& buffer = slot.buffer;
    wire::Advert advert{0, static_cast<std::uint32_t>(buffer.size), buffer.tag, slot.name};
    if (has_credit) advert.slot |= wire::Advert::has_credit;
    if (buffer.memory == nullptr) return wire::put(at, advert);
    advert.address = buffer.memory->remote_address(buffer.data);
    if (buffer.memory->on_gpu) advert.slot |= wire::Advert::on_gpu;
    if (std::memcmp(&buffer.memory->keys, &connection.last_keys, sizeof(wire::Keys)) == 0) return wire::put(at, advert);
    advert.slot |= wire::Advert::has_keys;
    return wire::put(wire::put(at, advert), connection.last_keys = buffer.memory->keys);
  }

  [[gnu::noinline]] void open_window(ReceiveConnection& connection, std::size_t most) {
    connection.window = static_cast<unsigned>(std::min<std::size_t>(wire::kMaxEagerWindow, most));
    eager_budget_ -= connection.window;
    // An eager packet that came after the connection had gone would leave its tagged sends with the provider.
    connection.needs_bye = connection.window > 0 && takes_tagged();
    if (connection.window > 0) move_window(connection);
  }

  [[gnu::noinline]] void move_window(ReceiveConnection& connection) {
    if (connection.error) return;
    connection.eager_limit = connection.eager_delivered + connection.window;
    transport_.send_body(connection, wire::Type::window,
                         wire::Window{connection.eager_limit, static_cast<std::uint32_t>(config_.eager_limit),
                                      static_cast<std::uint32_t>(transport_.rails.traits.largest_tagged)});
  }

  [[gnu::noinline, gnu::flatten]] void on_eager(ReceiveConnection& connection, Bytes body) {
    const wire::Eager eager = eager_of(body);
    if (connection.eager_seen == connection.eager_limit ||
        (eager.match != 0 && eager.length - 1 >= transport_.rails.traits.largest_tagged)) [[unlikely]] {
      return transport_.reject(connection, "an eager message is beyond the window");
    }
    if (connection.error) [[unlikely]] {
      return tagged_.discard(connection, eager);
    }
    ++connection.eager_seen;
    ++connection.counts->messages_received;
    connection.home->counts->bytes_received += eager.length;
    Slot* const slot = match(connection, eager);
    if (slot == nullptr) return transport_.rails.store(connection.parked, eager.tag, body);
    const Buffer buffer = slot->buffer;
    Request& request = *slot->request;
    int& size = *slot->size;
    close_slot(connection, *slot);
    deliver(connection, body, buffer, request, size);
  }

  // The oldest slot with the message's tag whose advert the sender had not seen. It has used those that it had seen.
  static Slot* match(const ReceiveConnection& connection, const wire::Eager& eager) {
    const std::uint32_t unseen = static_cast<std::uint32_t>(connection.adverts_sent) - eager.adverts_seen;
    return connection.slots.find([&](const Slot& slot) {
      return slot.buffer.tag == eager.tag &&
             (!slot.is_advertised() ||
              (connection.adverts_sent - slot.advert_number <= unseen && slot.stripes_landed == 0));
    });
  }

  [[gnu::noinline]] void on_empty(ReceiveConnection& connection, wire::Immediate name) {
    Slot* const slot = find_advertised(name);
    if (slot == nullptr || slot->request->connection != &connection || !name.is_whole_message() ||
        slot->stripes_landed != 0)
      return transport_.reject(connection, "an empty message names no open receive");
    complete(connection, *slot);
  }

  void deliver(ReceiveConnection& connection, Bytes body, const Buffer& buffer, Request& request, int& size) {
    // The window moves when a quarter is left, which is NCCL's 8 steps. A sender that has used it up goes on with
    // adverts.
    if (4 * (connection.eager_limit - ++connection.eager_delivered) <= connection.window) move_window(connection);
    const wire::Eager eager = eager_of(body);
    if (eager.length > buffer.size) [[unlikely]] {
      request.fail();
      tagged_.discard(connection, eager);
      return transport_.fail(connection, oversized(eager.length, buffer.size, buffer.tag), wire::Reason::misused);
    }
    size = static_cast<int>(eager.length);
    if (size > 0) {
      buffer.memory->received += eager.length;
      const Bytes payload = body.subspan(sizeof eager);
      if (eager.match != 0) {
        tagged_.receive(request, buffer, eager);
      } else if (buffer.memory->on_gpu) {
        return loopback.deliver(request, buffer, payload);
      } else {
        transport_.rails.fabric.copy(buffer.data, payload.data(), payload.size());
      }
    }
    --request.pending;
  }

  Tagged<F>& tagged_;
  transport::Transport<F>& transport_;
  transport::Credits<F>& credits_;
  const transport::Config& config_;
  std::size_t eager_budget_;  // What no connection's window has.
  List<ReceiveConnection, Unadvertised> unadvertised_;
};

}  // namespace railyard::p2p
