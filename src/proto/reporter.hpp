// What a receiver tells its sender, and when: credits, arrivals and adverts.
#pragma once

#include "proto/grants.hpp"
#include "proto/streams.hpp"

namespace railyard::proto {

template <Fabric F>
class Reporter {
 public:
  explicit Reporter(Streams<F>& streams) : streams_(streams), grants_(streams.port().traits().immediate_budget) {}

  const Grants& grants() const { return grants_; }
  void take_back(ReceiveConnection& connection, Slot& slot) { grants_.take_back(connection, slot); }
  void note_arrival(ReceiveConnection& connection) { unreported_.include(connection); }
  void forget(ReceiveConnection& connection) { unreported_.exclude(connection); }

  // Posts the reports that are due. False if one is left.
  bool serve(ReceiveConnection& connection) {
    const bool advertises = can_advertise(connection);
    if (!connection.report_due && (!advertises || can_wait(connection))) return true;
    if (advertises && is_brief_enough(connection)) return post_brief_report(connection);
    return post_report(connection, advertises) && (connection.unadvertised == nullptr || post_more_reports(connection));
  }

  // Confirms arrivals, so that a sender that closes seldom has to wait.
  void tick() {
    for (ReceiveConnection& connection : unreported_) {
      unreported_.exclude(connection);
      if (connection.reported_arrivals == connection.arrivals()) continue;
      connection.report_due = true;
      streams_.due().include(connection);
    }
  }

  // Until then no credit is due, and the window is not stuck.
  static bool is_half_spent(const ReceiveConnection& connection) {
    return 2 * (connection.eager_seen - connection.reported_delivered) >= connection.window;
  }

  // Credits go back by the half window, or at once if the sender has none and a receive is waiting.
  bool has_news(ReceiveConnection& connection) {
    if (const unsigned credits = connection.eager_delivered - connection.reported_delivered; credits > 0) {
      const bool starved = connection.eager_seen - connection.reported_delivered == connection.window;
      if (2 * credits >= connection.window || (starved && !connection.slots.empty())) connection.report_due = true;
    }
    return connection.report_due || can_advertise(connection);
  }

 private:
  // Messages with other tags can fill the whole window. Only an advert lets the sender past them.
  bool can_advertise(const ReceiveConnection& connection) const {
    return connection.unadvertised != nullptr &&
           (connection.adverts_wanted || connection.parked_count() == connection.window) &&
           grants_.can_grant(connection, connection.peer->rails);
  }

  // Where a packet is a system call at each end, adverts gather while the sender has plenty. With one tag it must use
  // those first, and each that it uses has this asked again.
  bool can_wait(const ReceiveConnection& connection) const {
    constexpr unsigned kPlenty = 4;
    // Beside the copy of a larger message a system call is nothing, and a late advert slows the stream.
    constexpr std::size_t kLargest = 512 << 10;
    const Slot& oldest = connection.slots.front();
    if (!oldest.is_advertised() || !streams_.port().traits().packets_are_costly || oldest.buffer.size > kLargest)
      return false;
    unsigned advertised = 0;
    unsigned waiting = 0;
    for (const Slot& slot : connection.slots) {
      if (slot.buffer.tag != oldest.buffer.tag || advertised + waiting > 4 * kPlenty) return false;
      ++(slot.is_advertised() ? advertised : waiting);
    }
    return advertised >= kPlenty;
  }

  // Whether one advert, with the keys of the last, is all that the sender needs to hear.
  bool is_brief_enough(const ReceiveConnection& connection) const {
    const Slot& slot = *connection.unadvertised;
    return !connection.report_due && !streams_.recovers() && connection.parked_count() == 0 &&
           &connection.slots.back() == &slot && are_equal(memory_of(slot).keys, connection.last_keys);
  }

  // The array's own operator is a call of memcmp.
  static bool are_equal(const wire::Keys& one, const wire::Keys& other) {
    static_assert(wire::kMaxRails == 4);
    return ((one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) | (one[3] ^ other[3])) == 0;
  }

  bool post_brief_report(ReceiveConnection& connection) {
    Slot& slot = *connection.unadvertised;
    grants_.grant(connection, slot, connection.peer->rails);
    const auto fill = [&slot](std::byte* at) {
      new (at)
          wire::BriefAdvert{memory_of(slot).remote_address(slot.buffer.data),
                            static_cast<std::uint32_t>(slot.buffer.size), slot.buffer.tag, slot.name | slot.granted};
      return at + sizeof(wire::BriefAdvert);
    };
    if (!streams_.post_brief(connection, wire::Type::brief_report, connection.eager_seen, fill)) [[unlikely]] {
      grants_.take_back(connection, slot);
      return false;
    }
    slot.advert_number = connection.adverts_sent++;
    connection.unadvertised = nullptr;
    connection.reported_delivered = connection.eager_delivered;
    return true;
  }

  [[gnu::noinline]] bool post_more_reports(ReceiveConnection& connection) {
    while (can_advertise(connection)) {
      if (!post_report(connection, true)) return false;
    }
    return true;
  }

  [[gnu::noinline]] bool post_report(ReceiveConnection& connection, bool advertises) {
    Slot* const first = connection.unadvertised;
    const wire::Keys* last_keys = &connection.last_keys;
    const bool posted = streams_.post(connection, wire::Type::report, [&](std::byte* at, std::uint16_t& count) {
      at = wire::put(at, wire::Report{connection.eager_seen, connection.eager_delivered, connection.pieces_landed,
                                      connection.into_gpu, static_cast<std::uint16_t>(connection.window)});
      if (!advertises) return at;
      for (Slot* slot = first; grants_.grant(connection, *slot, connection.peer->rails);) {
        slot->advert_number = connection.adverts_sent++;
        at = put_advert(at, *slot);
        last_keys = &memory_of(*slot).keys;
        slot = connection.unadvertised = connection.slots.after(*slot);
        if (++count == wire::kMaxAdvertsInReport || slot == nullptr) break;
      }
      return at;
    });
    if (!posted) [[unlikely]] {
      take_back_adverts(connection, first);
      return false;
    }
    connection.last_keys = *last_keys;
    connection.reported_delivered = connection.eager_delivered;
    connection.reported_arrivals = connection.arrivals();
    connection.report_due = false;
    return true;
  }

  [[gnu::cold, gnu::noinline]] void take_back_adverts(ReceiveConnection& connection, Slot* first) {
    for (Slot* slot = first; slot != connection.unadvertised; slot = connection.slots.after(*slot)) {
      grants_.take_back(connection, *slot);
      --connection.adverts_sent;
    }
    connection.unadvertised = first;
  }

  static const Memory& memory_of(const Slot& slot) {
    return slot.buffer.memory != nullptr ? *slot.buffer.memory : kNoMemory;
  }

  static std::byte* put_advert(std::byte* at, const Slot& slot) {
    const Buffer& buffer = slot.buffer;
    const Memory& memory = memory_of(slot);
    // Made in place, as packets are aligned: `put` would build it on the stack and then copy it.
    new (at) wire::Advert{memory.remote_address(buffer.data),
                          static_cast<std::uint32_t>(buffer.size),
                          buffer.tag,
                          slot.name,
                          slot.granted,
                          memory.keys};
    return at + sizeof(wire::Advert);
  }

  static constinit inline const Memory kNoMemory;

  Streams<F>& streams_;
  Grants grants_;
  List<ReceiveConnection, Unreported> unreported_;
};

}  // namespace railyard::proto
