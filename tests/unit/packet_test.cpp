// Each packet as it comes early, in turn, again, and damaged.
#include <gmock/gmock.h>

#include <algorithm>

#include "sim/pair.hpp"
#include "support/seeds.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

template <class T, class Change>
Bytes changed(Bytes packet, std::size_t offset, Change change) {
  auto part = wire::get<T>(&packet.at(offset));
  change(part);
  wire::put(&packet[offset], part);
  return packet;
}

template <class Change>
Bytes with_header(Bytes packet, Change change) {
  wire::Header header = wire::header_of(packet);
  change(header);
  wire::put_header(packet.data(), header);
  return packet;
}

class Packets : public testing::Test, public Pair {
 protected:
  Packets() : Pair({}) { connect(); }

  Bytes eager(std::size_t size) {
    return intercept([&] { send(size); }).at(0);
  }
  Bytes advert() {
    return intercept([&] { receive(1000); }).at(0);
  }
  Bytes bye() {
    return intercept([&] { sender.engine.teardown().hang_up(*sending); }).at(0);
  }
  // The next one for the connection.
  template <class... Body>
  static Bytes forged(const transport::Connection* to, wire::Type type, const Body&... body) {
    Bytes packet(wire::kHeaderBytes + (sizeof body + ... + 0));
    [[maybe_unused]] std::byte* at = wire::put_header(packet.data(), {type, to->id, to->expected_sequence});
    ((at = wire::put(at, body)), ...);
    return packet;
  }
  void expect_rejected(const Node& node, const transport::Connection* connection, const char* why) {
    EXPECT_EQ(node.engine.census().dropped_packets, 1);
    EXPECT_THAT(error_of(connection), HasSubstr(why));
    EXPECT_EQ(target, Bytes(kArena));
  }
};

TEST_F(Packets, EagerMessagesAreDeliveredOnceAndInOrder) {
  const Bytes first = eager(10);
  const Bytes second = eager(20);
  const std::array receives{&receive(100), &receive(100, 0, 128), &receive(100, 0, 256)};
  for (const Bytes& packet : {second, second}) inject(receiver, packet);
  EXPECT_EQ(receives[0]->pending + receives[1]->pending, 2);
  for (const Bytes& packet : {first, first, second}) inject(receiver, packet);
  EXPECT_EQ(receives[0]->sizes[0], 10);
  EXPECT_EQ(receives[1]->sizes[0], 20);
  EXPECT_EQ(receives[2]->pending, 1);
  EXPECT_EQ(receiver.engine.census().dropped_packets + receiver.engine.census().stored_packets, 0);
}

TEST_F(Packets, ARepeatedAdvertIsUsedOnce) {
  const Bytes packet = advert();
  for (int copies = 0; copies < 2; ++copies) inject(sender, packet);
  EXPECT_NE(send(1000), nullptr);
  inject(sender, packet);
  EXPECT_EQ(send(1000), nullptr);
  EXPECT_EQ(error_of(sending), "none");
}

TEST_F(Packets, AnAdvertIsInlineUnlessItsKeysAreNew) {
  const auto size_after = [&](const std::function<void()>& action) {
    const Bytes packet = intercept(action).at(0);
    inject(sender, packet);
    return packet.size();
  };
  EXPECT_EQ(size_after([&] { receive(1000); }), wire::kInlineBytes + sizeof(wire::Keys));
  EXPECT_EQ(size_after([&] { receive(1000, 1, 1024); }), wire::kInlineBytes);
  EXPECT_EQ(size_after([&] { receive(1000, 2, 2048), receive(1000, 2, 3072); }),
            wire::kInlineBytes + sizeof(wire::Advert));
  send(1000, 1);
  settle();
  EXPECT_TRUE(std::equal(source.begin(), source.begin() + 1000, target.begin() + 1024));
}

TEST_F(Packets, AStaleDemandDoesNotUndoALaterOne) {
  const auto packets = intercept([&] {
    for (unsigned count = 0; count < p2p::kLongRun; ++count) send(1);
    send(1000);
  });
  const Bytes& adverts_off = packets.at(packets.size() - 2);
  ASSERT_EQ(wire::type_of(adverts_off), wire::Type::demand);
  for (std::size_t i = 0; i + 1 < packets.size(); ++i) inject(receiver, packets[i]);
  EXPECT_FALSE(receiving->wants_adverts);
  inject(receiver, packets.back());
  inject(receiver, adverts_off);
  EXPECT_TRUE(receiving->wants_adverts);
}

TEST_F(Packets, AByeWaitsForWhatWasSentBeforeIt) {
  const Bytes message = eager(10);
  const Bytes last = bye();
  const std::array receives{&receive(100), &receive(100, 0, 128)};
  inject(receiver, last);
  EXPECT_FALSE(receives[0]->has_failed());
  inject(receiver, message);
  EXPECT_EQ(receives[0]->pending, 0);
  EXPECT_TRUE(receives[1]->has_failed());
  EXPECT_THAT(error_of(receiving), HasSubstr("has closed its end"));
}

TEST_F(Packets, ThoseOfAClosedConnectionDoNotReachItsSuccessor) {
  const Bytes old = eager(10);
  inject(receiver, old);
  sender.engine.teardown().release(*sending);
  receiver.engine.teardown().release(*receiving);
  pass_time(kTickPeriod);
  receiving = *receiver.engine.listen(handle);
  connect();
  const transport::Request& request = receive(100);
  inject(receiver, old);
  EXPECT_EQ(request.pending, 1);
  EXPECT_EQ(receiver.engine.census().dropped_packets, 0);
}

TEST_F(Packets, StrangersBytesAreDroppedAndCountedAndHarmNoConnection) {
  const std::array sizes{0UL, 1UL, wire::kHeaderBytes, 500UL, SimFabric::kPacketBytes + 1};
  for (const std::size_t size : sizes) inject(receiver, Bytes(size, std::byte{0x5a}));
  EXPECT_EQ(receiver.engine.census().dropped_packets, sizes.size());
  const transport::Request& request = receive(1000);
  send(1000);
  settle();
  EXPECT_EQ(request.pending, 0);
}

TEST_F(Packets, AnEagerLengthThatIsNotThePacketsIsRejected) {
  receive(kArena);
  inject(receiver, changed<wire::Eager>(eager(0), wire::kHeaderBytes, [](auto& body) { body.length = 5000; }));
  expect_rejected(receiver, receiving, "malformed packet: its type or size is wrong");
}

TEST_F(Packets, AnAdvertWithAnUnknownFlagIsRejected) {
  inject(sender, changed<wire::Advert>(advert(), wire::kHeaderBytes, [](auto& one) { one.slot = one.slot | 8; }));
  expect_rejected(sender, sending, "advert is out of bounds");
}

TEST_F(Packets, AnAdvertWhoseKeysAreCutShortIsRejected) {
  Bytes packet = advert();
  packet.pop_back();
  inject(sender, packet);
  expect_rejected(sender, sending, "malformed packet");
}

TEST_F(Packets, MoreAdvertsThanAReceiverCanHaveAreRejected) {
  for (unsigned count = 0; count <= transport::kMaxRequests * transport::kMaxGroup; ++count)
    inject(sender, with_header(forged(sending, wire::Type::adverts, wire::Advert{}),
                               [](auto& header) { header.value = wire::kFirstSerial % 256; }));
  expect_rejected(sender, sending, "advert is out of bounds");
}

TEST_F(Packets, AnAckOfWhatWasNeverSentConfirmsNothing) {
  eager(8);
  const auto ack = [&](std::uint32_t packets, std::uint32_t writes) {
    inject(sender,
           with_header(forged(sending, wire::Type::ack, writes), [&](auto& header) { header.sequence = packets; }));
  };
  ack(sending->next_sequence + 1, sending->writes_started);
  ack(sending->next_sequence, sending->writes_started + 1);
  EXPECT_EQ(sender.engine.census().dropped_packets, 2);
  EXPECT_FALSE(sending->is_delivered());
  ack(sending->next_sequence, sending->writes_started);
  ack(sending->next_sequence - 1, sending->writes_started);
  EXPECT_TRUE(sending->is_delivered());
}

TEST_F(Packets, AGrantThatWasNotRequestedIsRejected) {
  inject(sender, forged(sending, wire::Type::credit_grant));
  expect_rejected(sender, sending, "was not requested");
}

TEST_F(Packets, MoreCreditRequestsThanSendsAreRejected) {
  for (unsigned count = 0; count <= transport::kMaxRequests; ++count)
    intercept([&] { inject(receiver, forged(receiving, wire::Type::credit_request)); });
  expect_rejected(receiver, receiving, "more credits than it can use");
}

TEST_F(Packets, OneOfFailoversIsRejectedWithoutIt) {
  inject(receiver, forged(receiving, wire::Type::fence, wire::Fence{}));
  expect_rejected(receiver, receiving, "one of failover's");
}

TEST_F(Packets, ARejectedOneDoesNotHoldUpTheByeBehindIt) {
  receive(1000, 1);
  settle();
  const Bytes first = eager(8);
  Bytes second = eager(8);
  second.pop_back();
  for (const Bytes& packet : {second, first}) inject(receiver, packet);
  EXPECT_TRUE(receiving->is_drained());
  EXPECT_FALSE(receiving->holds_memory());
}

TEST_F(Packets, AnEagerMessageBeyondTheWindowIsRejected) {
  Bytes packet = eager(8);
  for (unsigned count = 0; count <= wire::kMaxEagerWindow; ++count) {
    inject(receiver, packet);
    packet = with_header(packet, [](auto& header) { ++header.sequence; });
  }
  expect_rejected(receiver, receiving, "beyond the window");
}

TEST_F(Packets, ATaggedSendThatTheReceiverDoesNotTakeIsRejected) {
  inject(receiver, forged(receiving, wire::Type::eager, wire::Eager{0, 8, wire::kFirstSerial, 1}));
  expect_rejected(receiver, receiving, "beyond the window");
}

TEST_F(Packets, TooWideAWindowIsRejected) {
  inject(sender,
         forged(sending, wire::Type::window, wire::Window{sending->eager_sent + wire::kMaxEagerWindow + 1, 256, 0}));
  expect_rejected(sender, sending, "window is too wide");
}

TEST_F(Packets, AnEmptyMessageForNoSlotIsRejected) {
  inject(receiver, forged(receiving, wire::Type::empty, std::uint32_t{0}));
  expect_rejected(receiver, receiving, "names no open receive");
}

TEST_F(Packets, AnAdvertThatCountsMessagesNeverSentIsRejected) {
  inject(sender, with_header(advert(), [](auto& header) { ++header.value; }));
  expect_rejected(sender, sending, "never sent");
}

TEST_F(Packets, ASequenceNumberFarAheadIsNotKept) {
  inject(receiver, with_header(eager(8), [](auto& header) { header.sequence += 1 << 20; }));
  EXPECT_EQ(receiver.engine.census().stored_packets, 0);
  expect_rejected(receiver, receiving, "none");
}

TEST_F(Packets, ImmediateDataForNoSlotOrPastItsEndCompletesNothing) {
  const transport::Request& request = receive(1000);
  settle();
  const std::uint32_t name = receiving->slots.front().name;
  for (const std::uint32_t stray :
       {wire::next_slot_name(name), wire::first_slot_name(wire::SlotOwner::receiver, wire::kMaxSlots - 1),
        wire::first_slot_name(wire::SlotOwner::loopback, 0), ~0U}) {
    receiver.engine.progress().on_immediate(0, stray, 8);
  }
  EXPECT_EQ(receiver.engine.census().dropped_packets, 4);
  EXPECT_EQ(request.pending, 1);
  receiver.engine.progress().on_immediate(0, name, 1001);
  EXPECT_TRUE(request.has_failed());
}

TEST_F(Packets, APeersTextCannotBreakALogLine) {
  Bytes packet = changed<wire::Bye>(bye(), wire::kHeaderBytes, [](auto& body) { body.reason = wire::Reason::failed; });
  const std::string_view text = "a\n\x1b%s";
  std::ranges::copy(std::as_bytes(std::span(text)), std::back_inserter(packet));
  inject(receiver, packet);
  EXPECT_THAT(error_of(receiving), testing::EndsWith("saying: a??%s"));
}

// Whatever a damaged packet makes of its connection, it writes to no byte outside a receive, and all is freed after.
TEST(DamagedPackets, NeverWriteOutOfBounds) {
  constexpr std::size_t kRoom = 200;
  constexpr std::size_t kStride = 512;
  std::uint64_t dropped = 0;
  test::for_each_seed(400, [&](std::uint64_t seed) {
    Pair pair({.seed = seed});
    Random& random = pair.network.random;
    pair.network.on_landing = [&](const std::byte* to, std::span<const std::byte> bytes) {
      const auto offset = static_cast<std::size_t>(to - pair.target.data());
      require(offset < Pair::kArena && offset % kStride + bytes.size() <= kRoom, "bytes landed outside a receive");
    };
    pair.network.on_packet = [&](const SimFabric& from, Bytes& packet) {
      if (!random.percent(8)) return true;
      // What guards a write to a wrong address is the fabric's key, so an advert's own bytes are left as they are.
      const bool from_sender = &from == &pair.sender.fabric;
      const std::size_t reach = from_sender ? packet.size() : wire::kHeaderBytes;
      packet[random.below(reach)] = static_cast<std::byte>(random.one_of<std::size_t>({0, 1, 255, random.below(256)}));
      if (random.percent(30)) packet.resize(random.below(packet.size() + 64));
      return true;
    };
    pair.start_connecting();
    pair.settle();
    for (std::size_t number = 0; number < 40 && pair.sending->is_ready() && pair.receiving->is_ready(); ++number) {
      pair.send(random.below(kRoom + 20), random.below(2));
      pair.receive(kRoom, random.below(2), number * kStride);
      if (random.percent(50)) pair.settle();
    }
    pair.sender.engine.teardown().release(*pair.sending);
    pair.receiver.engine.teardown().release(*pair.receiving);
    pair.pass_time(50ms);
    for (Node* node : {&pair.sender, &pair.receiver}) {
      ASSERT_TRUE(node->engine.teardown().shut_down({Fault::usage, "the test is over"}));
      const Census census = node->engine.census();
      EXPECT_EQ(census.connections + census.stored_packets + census.pooled_objects, 0);
      dropped += census.dropped_packets;
    }
  });
  EXPECT_TRUE(dropped > 0 || environment::get("RAILYARD_SEED"));
}

}  // namespace
}  // namespace railyard::sim
