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

class Packets : public testing::Test, public Pair {
 protected:
  Packets() : Pair({}) { connect(); }

  Bytes eager(std::size_t size) {
    return intercept([&] { send(size); }).at(0);
  }
  // A tag that differs from the last one's makes it take the long form.
  Bytes long_eager(std::size_t size) {
    return intercept([&] { send(size, 1); }).at(0);
  }
  Bytes report() {
    return intercept([&] { receive(1000); }).at(0);
  }
  Bytes bye() {
    return intercept([&] { sender.engine.hang_up(*sending); }).at(0);
  }
  void expect_rejected(const Node& node, const proto::Connection* connection, const char* why) {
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
  const Bytes advert = report();
  for (int copies = 0; copies < 2; ++copies) inject(sender, advert);
  EXPECT_NE(send(1000), nullptr);
  inject(sender, advert);
  EXPECT_EQ(send(1000), nullptr);
  EXPECT_EQ(error_of(sending), "none");
}

TEST_F(Packets, AnEagerMessageIsBriefIfItFitsAndFollowsTheLast) {
  EXPECT_EQ(eager(wire::kBriefBodyBytes).size(), wire::kInlineBytes);
  EXPECT_EQ(wire::type_of(eager(wire::kBriefBodyBytes + 1)), wire::Type::eager);
  EXPECT_EQ(wire::type_of(long_eager(8)), wire::Type::eager);
  EXPECT_EQ(wire::type_of(long_eager(8)), wire::Type::brief_eager);
  for (const unsigned adverts : {wire::kMostBriefAdverts, wire::kMostBriefAdverts + 1}) {
    for (unsigned count = 0; count < adverts; ++count) receive(1000, 2);
    settle();
    EXPECT_EQ(wire::is_brief(wire::type_of(long_eager(8))), adverts == wire::kMostBriefAdverts);
  }
}

TEST_F(Packets, ABriefMessageThatComesEarlyTakesTheTagOfTheOneBeforeIt) {
  const std::array packets{long_eager(8), long_eager(9), eager(10), eager(11)};
  const std::array receives{&receive(100, 1), &receive(100, 1, 128), &receive(100, 0, 256), &receive(100, 0, 384)};
  for (const std::size_t number : {3, 1, 1, 2, 0, 1}) inject(receiver, packets[number]);
  for (int number = 0; number < 4; ++number) EXPECT_EQ(receives[number]->sizes[0], 8 + number);
  EXPECT_EQ(receiver.engine.census().dropped_packets + receiver.engine.census().stored_packets, 0);
}

TEST_F(Packets, AnAdvertIsBriefIfItIsAllTheNews) {
  const auto type_after = [&](const std::function<void()>& action) {
    const Bytes packet = intercept(action).at(0);
    inject(sender, packet);
    return wire::type_of(packet);
  };
  EXPECT_EQ(type_after([&] { receive(1000); }), wire::Type::report);
  EXPECT_EQ(type_after([&] { receive(1000, 1, 1024); }), wire::Type::brief_report);
  EXPECT_EQ(type_after([&] { receive(1000, 2, 2048), receive(1000, 2, 3072); }), wire::Type::report);
  inject(receiver, intercept([&] { send(8, 3); }).at(0));
  EXPECT_EQ(type_after([&] { receive(1000, 4, 4096); }), wire::Type::report) << "an eager message is parked";
  receive(1000, 3, 5120);
  EXPECT_EQ(type_after([&] { receive(1000, 5, 6144); }), wire::Type::brief_report);
  send(1000, 1);
  settle();
  EXPECT_TRUE(std::equal(source.begin(), source.begin() + 1000, target.begin() + 1024));
}

TEST_F(Packets, ABriefMessageOfTheWrongLengthIsRejected) {
  receive(1000);
  inject(receiver, changed<wire::BriefHeader>(eager(8), 0, [](auto& header) { ++header.count; }));
  expect_rejected(receiver, receiving, "malformed packet");
}

TEST_F(Packets, ABriefReportOfMessagesNeverSentIsRejected) {
  inject(sender, report());
  inject(sender, changed<wire::BriefHeader>(report(), 0, [](auto& header) { ++header.count; }));
  expect_rejected(sender, sending, "never sent");
}

TEST_F(Packets, ABriefAdvertForNoPiecesIsRejected) {
  inject(sender, report());
  inject(sender, changed<wire::BriefAdvert>(report(), sizeof(wire::BriefHeader),
                                            [](auto& advert) { advert.slot &= ~wire::kPieceBits; }));
  expect_rejected(sender, sending, "advert is out of bounds");
}

// With adverts called off, and the window empty.
class Batches : public Packets {
 protected:
  Batches() {
    while (sending->wants_adverts) {
      receive(1);
      send(1);
      settle();
    }
    pass_time(20ms);
    std::ranges::fill(target, std::byte{});
  }

  // Sent with no poll between them. Each is of a size that is also its tag.
  std::vector<Bytes> burst(std::initializer_list<std::uint32_t> sizes) {
    return intercept([&] {
      for (const std::uint32_t size : sizes) send(size, size);
    });
  }
};

TEST_F(Batches, TakeWhatFollowsTheFirstMessageAndFitsAPacket) {
  const std::vector<Bytes> packets = burst({1, 128, 127, 2, 3});
  ASSERT_EQ(packets.size(), 3);
  EXPECT_EQ(wire::type_of(packets[0]), wire::Type::eager);
  EXPECT_EQ(wire::get<wire::Header>(packets[1].data()).count, 2);
  EXPECT_EQ(wire::get<wire::Header>(packets[2].data()).count, 2);
  for (const Bytes& packet : packets) inject(receiver, packet);
  for (const int size : {3, 2, 127, 128, 1}) EXPECT_EQ(receive(200, size).sizes[0], size);
}

TEST_F(Batches, HoldNoMessageThatFollowsAPoll) {
  for (int count = 0; count < 3; ++count) {
    EXPECT_EQ(send(8)->pending, 0);
    sender.engine.poll();
  }
}

TEST_F(Batches, AreNotPassedByAnEmptyMessage) {
  const std::array receives{&receive(100), &receive(100, 0, 128), &receive(100, 0, 256)};
  for (const std::size_t size : {2, 1, 0}) send(size);
  settle();
  for (int number = 0; number < 3; ++number) {
    EXPECT_EQ(receives[number]->pending, 0);
    EXPECT_EQ(receives[number]->sizes[0], 2 - number);
  }
}

TEST_F(Batches, FailTheirMessagesIfTheConnectionEndsFirst) {
  send(8);
  const proto::Request* waiting = send(8);
  EXPECT_EQ(waiting->pending, 1);
  EXPECT_EQ(wire::type_of(bye()), wire::Type::bye);
  EXPECT_TRUE(waiting->has_failed());
}

TEST_F(Batches, WithALengthPastTheirEndAreRejectedWhole) {
  const std::vector<Bytes> packets = burst({1, 2, 3});
  inject(receiver, packets.at(0));
  receive(100, 2);
  constexpr std::size_t kSecond = wire::kEagerOverhead + 2;
  inject(receiver, changed<wire::Eager>(packets.at(1), kSecond, [](auto& one) { one.length = -1U; }));
  expect_rejected(receiver, receiving, "malformed packet");
}

TEST(BriefNumbers, AreWidenedAcrossEitherWrap) {
  for (const std::uint32_t near : {0U, 0xfffeU, 0x7fff0001U, -2U}) {
    for (const int ahead : {-32768, -3, 0, 3, 32767})
      EXPECT_EQ(wire::widen(static_cast<std::uint16_t>(near + ahead), near), near + ahead);
  }
}

TEST_F(Packets, AStaleDemandDoesNotUndoALaterOne) {
  const auto packets = intercept([&] {
    while (sending->wants_adverts) send(1);
    send(1000);
  });
  const Bytes& adverts_off = packets.at(packets.size() - 2);
  ASSERT_EQ(wire::get<wire::Header>(adverts_off.data()).type, wire::Type::demand);
  for (std::size_t i = 0; i + 1 < packets.size(); ++i) inject(receiver, packets[i]);
  EXPECT_FALSE(receiving->adverts_wanted);
  inject(receiver, packets.back());
  inject(receiver, adverts_off);
  EXPECT_TRUE(receiving->adverts_wanted);
}

TEST_F(Packets, CreditsThatAwaitedAnAdvertGoWhenAdvertsAreCalledOff) {
  const std::vector<Bytes> packets = intercept([&] {
    for (const int run : {8, 8, 16}) {
      ASSERT_EQ(send(1000), nullptr);  // It starts the run anew.
      for (int count = 0; count < run; ++count) send(1);
    }
  });
  ASSERT_FALSE(sending->window.has_room());
  ASSERT_EQ(wire::type_of(packets.back()), wire::Type::demand);
  for (std::size_t i = 0; i + 1 < packets.size(); ++i) inject(receiver, packets[i]);
  pass_time(20ms);
  while (receiving->parked_count() > 0) receiver.engine.finish(receive(1));
  settle();
  inject(receiver, packets.back());
  const proto::Request& last = receive(1);
  ASSERT_NE(send(1), nullptr);
  settle();
  EXPECT_EQ(last.pending, 0);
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
  EXPECT_THAT(error_of(receiving), HasSubstr("without sending this message"));
}

TEST_F(Packets, ThoseOfAClosedConnectionDoNotReachItsSuccessor) {
  const Bytes old = eager(10);
  inject(receiver, old);
  sender.engine.release(*sending);
  receiver.engine.release(*receiving);
  settle();
  receiving = *receiver.engine.listen(handle);
  connect();
  const proto::Request& request = receive(100);
  inject(receiver, old);
  EXPECT_EQ(request.pending, 1);
  EXPECT_EQ(receiver.engine.census().dropped_packets, 0);
}

TEST_F(Packets, StrangersBytesAreDroppedAndCountedAndHarmNoConnection) {
  const std::array sizes{0UL, 1UL, sizeof(wire::Header), 500UL, SimFabric::kPacketBytes + 1};
  for (const std::size_t size : sizes) inject(receiver, Bytes(size, std::byte{0x5a}));
  EXPECT_EQ(receiver.engine.census().dropped_packets, sizes.size());
  const proto::Request& request = receive(1000);
  send(1000);
  settle();
  EXPECT_EQ(request.pending, 0);
}

TEST_F(Packets, AnEagerLengthThatIsNotThePacketsIsRejected) {
  receive(kArena);
  inject(receiver, changed<wire::Eager>(long_eager(0), sizeof(wire::Header), [](auto& body) { body.length = 5000; }));
  expect_rejected(receiver, receiving, "malformed packet: its version, type or size is wrong");
}

TEST_F(Packets, AnAdvertOrACountOutOfBoundsIsRejected) {
  constexpr std::size_t kReport = sizeof(wire::Header);
  constexpr std::size_t kAdvert = kReport + sizeof(wire::Report);
  const std::array<std::function<Bytes(const Bytes&)>, 4> damages{
      [](const Bytes& good) { return changed<wire::Advert>(good, kAdvert, [](auto& one) { one.pieces = 0; }); },
      [](const Bytes& good) { return changed<wire::Advert>(good, kAdvert, [](auto& one) { one.pieces = 9; }); },
      [](const Bytes& good) { return changed<wire::Advert>(good, kAdvert, [](auto& one) { one.slot |= 8; }); },
      [](const Bytes& good) { return changed<wire::Report>(good, kReport, [](auto& one) { ++one.pieces_landed; }); }};
  for (const auto& damage : damages) {
    Pair pair({});
    pair.connect();
    pair.inject(pair.sender, damage(pair.intercept([&] { pair.receive(1000); }).at(0)));
    EXPECT_THAT(error_of(pair.sending), HasSubstr("sent a malformed packet"));
  }
}

TEST_F(Packets, ARejectedOneDoesNotHoldUpTheByeBehindIt) {
  receive(1000, 1);
  settle();
  const Bytes first = eager(8);
  Bytes second = eager(8);
  second.pop_back();
  for (const Bytes& packet : {second, first}) inject(receiver, packet);
  EXPECT_TRUE(receiving->bye_received);
  EXPECT_FALSE(receiving->holds_memory());
}

TEST_F(Packets, AnEagerMessageBeyondTheWindowIsRejected) {
  Bytes packet = long_eager(8);
  for (unsigned count = 0; count <= wire::kMaxEagerWindow; ++count) {
    inject(receiver, packet);
    packet = changed<wire::Header>(packet, 0, [](auto& header) { ++header.sequence; });
  }
  expect_rejected(receiver, receiving, "beyond the window");
}

TEST_F(Packets, AReportOfTooWideAWindowIsRejected) {
  const std::vector<Bytes> reports = intercept([&] { receive(1000), receiver.engine.poll(); });
  inject(sender, changed<wire::Report>(reports.at(0), sizeof(wire::Header),
                                       [](auto& body) { body.eager_window = wire::kMaxEagerWindow + 1; }));
  expect_rejected(sender, sending, "window is too wide");
}

TEST_F(Packets, AnEmptyMessageForNoSlotIsRejected) {
  inject(receiver, changed<wire::Eager>(long_eager(0), sizeof(wire::Header), [](auto& body) { body.directed = 1; }));
  expect_rejected(receiver, receiving, "names no open receive");
}

TEST_F(Packets, AReportWithMoreAdvertsThanBytesIsRejected) {
  inject(sender, changed<wire::Header>(report(), 0, [](auto& header) { header.count = 9; }));
  expect_rejected(sender, sending, "malformed packet");
}

TEST_F(Packets, AReportOfMessagesNeverSentIsRejected) {
  inject(sender, changed<wire::Report>(report(), sizeof(wire::Header), [](auto& body) { ++body.eager_seen; }));
  expect_rejected(sender, sending, "never sent");
}

TEST_F(Packets, AnAdvertForNoPiecesIsRejected) {
  constexpr std::size_t kFirstAdvert = sizeof(wire::Header) + sizeof(wire::Report);
  inject(sender, changed<wire::Advert>(report(), kFirstAdvert, [](auto& advert) { advert.pieces = 0; }));
  expect_rejected(sender, sending, "advert is out of bounds");
}

TEST_F(Packets, ASequenceNumberFarAheadIsNotKept) {
  inject(receiver, changed<wire::Header>(long_eager(8), 0, [](auto& header) { header.sequence += 1 << 20; }));
  EXPECT_EQ(receiver.engine.census().stored_packets, 0);
  expect_rejected(receiver, receiving, "none");
}

TEST_F(Packets, ImmediateDataForNoSlotOrPastItsEndCompletesNothing) {
  const proto::Request& request = receive(1000);
  settle();
  const std::uint32_t name = receiving->slots.front().name;
  for (const std::uint32_t stray : {wire::next_slot_name(name), wire::first_slot_name(wire::kMaxSlots - 1)}) {
    receiver.engine.on_immediate(0, stray, 8);
  }
  EXPECT_EQ(receiver.engine.census().dropped_packets, 2);
  EXPECT_EQ(request.pending, 1);
  receiver.engine.on_immediate(0, name, 1001);
  EXPECT_TRUE(request.has_failed());
}

TEST_F(Packets, APeersTextCannotBreakALogLine) {
  Bytes packet =
      changed<wire::Bye>(bye(), sizeof(wire::Header), [](auto& body) { body.reason = wire::Reason::failed; });
  const std::string_view text = "a\n\x1b%s";
  std::ranges::copy(std::as_bytes(std::span(text)), std::back_inserter(packet));
  inject(receiver, changed<wire::Header>(packet, 0, [&](auto& header) { header.count = text.size(); }));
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
      const std::size_t before_adverts = wire::is_brief(wire::type_of(packet))
                                             ? sizeof(wire::BriefHeader)
                                             : sizeof(wire::Header) + sizeof(wire::Report);
      const std::size_t reach = from_sender ? packet.size() : std::min(packet.size(), before_adverts);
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
    pair.sender.engine.release(*pair.sending);
    pair.receiver.engine.release(*pair.receiving);
    pair.pass_time(50ms);
    for (Node* node : {&pair.sender, &pair.receiver}) {
      ASSERT_TRUE(node->engine.shut_down({Fault::usage, "the test is over"}));
      const proto::Census census = node->engine.census();
      EXPECT_EQ(census.connections + census.stored_packets + census.pooled_objects, 0);
      dropped += census.dropped_packets;
    }
  });
  EXPECT_TRUE(dropped > 0 || environment::get("RAILYARD_SEED"));
}

}  // namespace
}  // namespace railyard::sim
