// The two ends of one of NCCL's connections. Their logic is in sender.hpp and receiver.hpp.
#pragma once

#include <stdexcept>

#include "transport/connection.hpp"

namespace railyard::p2p {

using transport::Buffer;
using transport::Connection;
using transport::Fabric;
using transport::Memory;
using transport::Request;
using transport::Time;
using wire::Bytes;

// A receive buffer that the sender knows of and has not used.
struct HeldAdvert : Link<> {
  wire::Advert advert{};
  wire::Keys keys{};
  HeldAdvert* next_free = nullptr;
};

struct SendConnection final : Connection {
  using Connection::Connection;

  counters::Wait wait() override {
    return std::exchange(was_declined, false) ? counters::Wait::receive : counters::Wait::nothing;
  }
  std::string describe_wait() const override { return "a receive that matches its send to be posted by"; }

  List<HeldAdvert> adverts;
  unsigned held_adverts = 0;
  std::uint32_t adverts_seen = wire::kFirstSerial;
  wire::Keys last_keys{};
  bool into_gpu = false;      // As the last advert says.
  bool was_declined = false;  // A send, since the last sample.
  unsigned small_run = 0;     // Sends in a row that had no need of an advert.

  // An eager message fills the oldest free buffer with its tag, whose advert may be on its way here.
  struct EagerMessage {
    std::uint32_t tag;
    bool has_met_advert;
  };
  std::array<EagerMessage, wire::kMaxEagerWindow> eager_messages{};  // The last ones, by their numbers.
  std::uint32_t eager_sent = wire::kFirstSerial;
  wire::Window window{wire::kFirstSerial, 0, 0};
  std::optional<Time> waits_until;  // For an advert, or 0 once that is over. Each message that has one unsets it.
};

// A receive buffer that awaits its message.
struct Slot : Link<> {
  enum class State : std::uint8_t { unadvertised, with_credit, without_credit };

  void place(std::size_t index) {
    if (index >= wire::kMaxSlots) throw std::length_error("more than 1,048,576 receive buffers are open on one engine");
    name = wire::first_slot_name(wire::SlotOwner::receiver, static_cast<std::uint32_t>(index));
  }
  bool is_advertised() const { return state != State::unadvertised; }

  Buffer buffer{};  // Its `memory` is null once that is withdrawn.
  Request* request = nullptr;
  int* size = nullptr;  // In the request: the bytes that have landed.
  std::uint64_t advert_number = 0;
  std::uint32_t name = 0;  // As immediate data gives it.
  State state = State::unadvertised;
  std::uint8_t stripes_landed = 0;  // A bit for each.
  Slot* next_free = nullptr;
};

struct Unadvertised;
struct ReceiveConnection final : Connection, Link<Unadvertised> {
  using Connection::Connection;

  bool holds_memory() const override {
    return Connection::holds_memory() || (!slots.empty() && slots.front().is_advertised());
  }
  void for_each_use(const UseVisitor& visit) override {
    Connection::for_each_use(visit);
    for (Slot& slot : slots) visit(slot.buffer.memory);
  }
  counters::Wait wait() override { return slots.empty() ? counters::Wait::nothing : counters::Wait::message; }
  std::string describe_wait() const override {
    if (slots.empty()) return "a message from";
    const Slot& slot = slots.front();
    return fmt::format("a message (tag {}, up to {} bytes{}) from", static_cast<std::int32_t>(slot.buffer.tag),
                       slot.buffer.size, *slot.size > 0 ? fmt::format("; {} have come", *slot.size) : "");
  }

  unsigned parked_count() const { return eager_seen - eager_delivered; }

  List<Slot> slots;              // In the order of posting, which is also the order of advertising.
  Slot* unadvertised = nullptr;  // The first of them that is not advertised.
  bool wants_adverts = true;
  std::uint64_t adverts_sent = wire::kFirstSerial;
  wire::Keys last_keys{};

  List<transport::Copy> parked;  // Eager messages that came before their receive.
  unsigned window = 0;           // The most that may be.
  std::uint32_t eager_seen = wire::kFirstSerial;
  std::uint32_t eager_delivered = wire::kFirstSerial;
  std::uint32_t eager_limit = wire::kFirstSerial;  // As the sender was last told.

  std::uint8_t unflushed_rails = 0;  // A bit for each that has delivered since the last flush began.
  Request* last_flush = nullptr;     // Until it is complete.
};

// What a send that does not fit its receive is told, at whichever end finds out.
[[gnu::cold]] inline Error oversized(std::size_t size, std::size_t room, std::uint32_t tag) {
  return make_error(Fault::usage,
                    "a send of {} bytes (tag {}) is larger than its receive of {} bytes. Check that all ranks make the "
                    "same calls with the same counts and NCCL settings",
                    size, static_cast<std::int32_t>(tag), room);
}

}  // namespace railyard::p2p
