// For libFuzzer: any packets and immediate data, at either end of a connection that is in use, with failover or not.
// No byte may land outside a receive, and all must be freed in the end.
#include <cstdlib>

#include "sim/pair.hpp"

namespace railyard::sim {
namespace {

// If some length makes it so.
void make_well_formed(Bytes& packet) {
  const wire::Type type = wire::type_of(packet);
  if (type == wire::Type::hello) {
    packet[offsetof(wire::HelloHeader, version)] = std::byte{wire::kVersion};
    return packet.resize(sizeof(wire::HelloHeader) + sizeof(wire::Greeting));
  }
  packet.resize(
      std::max(packet.size(), wire::kHeaderBytes + (type == wire::Type::welcome ? sizeof(wire::Greeting) : 64)));
  while (packet.size() > wire::kHeaderBytes &&
         !wire::is_well_formed(type, std::span(packet).subspan(wire::kHeaderBytes)))
    packet.pop_back();
}

class Session {
 public:
  explicit Session(std::span<const std::byte> input)
      : input_(input), shape_(take_shape()), pair_({.sender = shape_, .receiver = shape_}) {
    pair_.network.on_landing = [this](const std::byte* to, std::span<const std::byte> bytes) {
      // What guards a write that follows a forged advert is the fabric's key.
      const auto offset = static_cast<std::size_t>(to - pair_.target.data());
      if (!has_misled_sender_ && (offset >= Pair::kArena || offset % kStride + bytes.size() > kRoom)) std::abort();
    };
    pair_.start_connecting();
  }

  void play() {
    for (int steps = 0; steps < kMostSteps && !input_.empty(); ++steps) step();
    pair_.sender.engine.teardown().release(*pair_.sending);
    pair_.receiver.engine.teardown().release(*pair_.receiving);
    for (Node* node : {&pair_.sender, &pair_.receiver}) {
      if (!node->engine.teardown().shut_down({Fault::usage, "the input is over"})) std::abort();
      const Census census = node->engine.census();
      if (census.connections + census.stored_packets + census.pooled_objects + census.credits != 0) std::abort();
    }
  }

 private:
  static constexpr int kMostSteps = 24;
  static constexpr unsigned kTypes = static_cast<unsigned>(wire::Type::empty) + 1;
  static constexpr std::size_t kRoom = 1100;
  static constexpr std::size_t kStride = 2048;

  std::span<const std::byte> take(std::size_t count) {
    const auto taken = input_.first(std::min(count, input_.size()));
    input_ = input_.subspan(taken.size());
    return taken;
  }
  unsigned number() { return input_.empty() ? 0 : std::to_integer<unsigned>(take(1)[0]); }

  SimFabric::Shape take_shape() {
    const unsigned bits = number();
    return {.rails = bits % wire::kMaxRails + 1,
            .immediate_budget = (bits & 8) != 0 ? 16U : 1024U,
            .recovers = (bits & 4) != 0,
            .largest_tagged = (bits & (16 | 4)) == 16 ? 1024U : 0U};
  }

  void step() {
    const unsigned choice = number();
    const bool is_ready = pair_.sending->is_ready() && pair_.receiving->is_ready();
    switch (choice % 8) {
      case 0: return pair_.settle();
      case 1: return pair_.pass_time(kTickPeriod);
      case 2:
        if (is_ready) pair_.send(std::size_t{number()} * 5, choice / 128);
        return;
      case 3:
        if (is_ready) pair_.receive(kRoom, choice / 128, receives_++ * kStride);
        return;
      case 4: return forge_immediate();
      case 5: return forge_packet(pair_.receiver, *pair_.receiving, choice / 8);
      default: has_misled_sender_ = true; return forge_packet(pair_.sender, *pair_.sending, choice / 8);
    }
  }

  void forge_immediate() {
    const std::uint32_t immediate = wire::first_slot_name(wire::SlotOwner::receiver, number()) | number();
    pair_.receiver.engine.progress().on_immediate(0, immediate, std::size_t{number()} * 5);
  }

  // `help` has a bit for each field that is put right, as a fuzzer would not find ids.
  void forge_packet(const Node& node, const transport::Connection& connection, unsigned help) {
    const auto bytes = take(std::size_t{number()} * 4 + help / 8);
    Bytes packet(bytes.begin(), bytes.end());
    if (packet.size() >= sizeof(wire::HelloHeader)) {
      wire::Header header = wire::header_of(packet);
      if ((help & 4) != 0) header.type = wire::Type(static_cast<unsigned>(header.type) % kTypes);
      if ((help & 1) != 0) header.connection = connection.id;
      if ((help & 2) != 0) header.sequence = connection.expected_sequence + header.sequence % 2;
      wire::put_header(packet.data(), header);
      if ((help & 1) != 0 && header.type == wire::Type::hello)
        wire::put(&packet[offsetof(wire::HelloHeader, listener)], pair_.handle.listener);
      if ((help & 4) != 0) make_well_formed(packet);
    }
    pair_.inject(node, packet);
  }

  std::span<const std::byte> input_;
  SimFabric::Shape shape_;
  Pair pair_;
  std::size_t receives_ = 0;
  bool has_misled_sender_ = false;
};

}  // namespace
}  // namespace railyard::sim

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  railyard::sim::Session(std::as_bytes(std::span(data, size))).play();
  return 0;
} catch (const railyard::sim::Violation&) {
  return 0;  // An end that is lied to makes posts that a real fabric would fail.
}
