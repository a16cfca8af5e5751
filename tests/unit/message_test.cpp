// Which path a message takes, and what a misfit one is told.
#include <gmock/gmock.h>

#include <algorithm>

#include "sim/pair.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Messages : public testing::Test, public Pair {
 protected:
  Messages() : Pair({.sender = {.rails = 4}, .receiver = {.rails = 4}}) { connect(); }

  void expect_oversized(const char* sizes) {
    settle();
    for (const proto::Connection* end : std::array<proto::Connection*, 2>{sending, receiving}) {
      EXPECT_THAT(error_of(end), HasSubstr(sizes));
      EXPECT_EQ(end->error->fault, Fault::usage);
    }
    EXPECT_EQ(target, Bytes(kArena));
  }
};

TEST_F(Messages, OnlySmallOnesGoBeforeTheirReceive) {
  EXPECT_NE(send(256), nullptr);
  EXPECT_EQ(send(257), nullptr);
  settle();
  const proto::Request& parked = receive(1000);
  EXPECT_EQ(parked.pending, 0);
  EXPECT_EQ(parked.sizes[0], 256);
  receive(1000);
  EXPECT_NE(send(257), nullptr);
}

TEST_F(Messages, ALargeOneIsSpreadEvenlyOverTheRails) {
  const proto::Request& request = receive(kArena);
  ASSERT_NE(send(40960), nullptr);
  for (const proto::Path& rail : sending->peer->sinks()) EXPECT_EQ(rail.queued_bytes, 10240);
  settle();
  EXPECT_EQ(request.pending, 0);
  EXPECT_EQ(request.sizes[0], 40960);
  EXPECT_TRUE(std::equal(source.begin(), source.begin() + 40960, target.begin()));
}

TEST_F(Messages, AnOversizedWriteFailsBothEnds) {
  const proto::Request& request = receive(1000, 7);
  EXPECT_EQ(send(1001, 7), nullptr);
  expect_oversized("a send of 1001 bytes (tag 7) is larger than its receive of 1000");
  EXPECT_TRUE(request.has_failed());
}

TEST_F(Messages, AnOversizedEagerOneFailsBothEnds) {
  const proto::Request& request = receive(8);
  send(9);
  expect_oversized("a send of 9 bytes (tag 0) is larger than its receive of 8");
  EXPECT_TRUE(request.has_failed());
}

TEST_F(Messages, AnOversizedParkedOneFailsBothEnds) {
  send(9);
  settle();
  EXPECT_TRUE(receive(8).has_failed());
  expect_oversized("a send of 9 bytes (tag 0) is larger than its receive of 8");
}

TEST_F(Messages, OthersThatFillTheEagerWindowDoNotBlockATag) {
  for (unsigned count = 0; count < wire::kMaxEagerWindow; ++count) ASSERT_NE(send(8, 1), nullptr);
  EXPECT_EQ(send(8, 2), nullptr);
  const proto::Request& request = receive(8, 2);
  EXPECT_NE(send(8, 2), nullptr);
  settle();
  EXPECT_EQ(request.pending, 0);
}

TEST_F(Messages, CreditsAreLeftForTheNextReceiveIfNoneIsWaiting) {
  std::size_t trips = 0;
  for (; !receiving->report_due; ++trips) {
    ASSERT_LT(trips, 2 * wire::kMaxEagerWindow);
    const proto::Request& request = receive(8);
    ASSERT_NE(send(8), nullptr);
    settle();
    ASSERT_EQ(request.pending, 0);
  }
  EXPECT_FALSE(sending->window.is_all_seen());
  receive(8);
  settle();
  EXPECT_TRUE(sending->window.is_all_seen());
}

TEST_F(Messages, ASmallWriteTakesTheRailOfItsConnection) {
  for (int count = 0; count < 3; ++count) receive(1000);
  settle();
  for (int count = 0; count < 3; ++count) ASSERT_NE(send(300), nullptr);
  EXPECT_EQ(sending->peer->sink(sending->home->rail).queued_bytes, 900);
}

TEST_F(Messages, AWaitingReceiverReadsEveryRailInTurn) {
  const proto::Request& request = receive(kArena);
  settle();
  ASSERT_NE(send(40960), nullptr);
  while (network.step()) continue;
  EXPECT_EQ(receiver.engine.poll_for(*receiving), 2);
  EXPECT_EQ(receiver.engine.poll_for(*receiving), 2);
  EXPECT_EQ(request.pending, 0);
}

TEST_F(Messages, AfterALullOtherRailsAreReadSeldomAndThenAtOnceAgain) {
  const proto::Request& request = receive(kArena);
  settle();
  for (std::uint64_t pass = 0; pass < proto::Rota::kLull; ++pass) ASSERT_EQ(receiver.engine.poll_for(*receiving), 0);
  ASSERT_NE(send(40960), nullptr);
  while (network.step()) continue;
  EXPECT_EQ(receiver.engine.poll_for(*receiving), 1);
  EXPECT_EQ(receiver.engine.poll_for(*receiving), 3);
  EXPECT_EQ(request.pending, 0);
}

TEST_F(Messages, AReceiveThatIsPostedInALullIsAdvertisedByTheNextTest) {
  for (std::uint64_t pass = 0; pass <= proto::Rota::kLull; ++pass) receiver.engine.poll();
  receive(kArena);
  receiver.engine.poll_for(*receiving);
  while (network.step()) continue;
  EXPECT_NE(send(40960), nullptr);
}

TEST(Rota, ReadsEveryRailWithinATwentiethOfALull) {
  for (unsigned home = 0; home < 4; ++home) {
    proto::Rota rota({.rails = 4, .moves_bytes_in_software = false});
    std::array<std::uint64_t, 4> last_read{};
    for (std::uint64_t call = 1; call < 3 * proto::Rota::kLull; ++call) {
      rota.note_empty_pass();
      const unsigned rails = rota.home_will_do() ? 1U << home : rota.with_another(home);
      for (unsigned rail = 0; rail < 4; ++rail) {
        if ((rails >> rail & 1) != 0) last_read[rail] = call;
        ASSERT_LE(call - last_read[rail], rail == home ? 0 : call <= proto::Rota::kLull ? 2 : proto::Rota::kLull / 20);
      }
    }
    rota.close();
    rota.note_empty_pass();
    EXPECT_FALSE(rota.is_quiet());
  }
}

// The sender has seen an advert for GPU memory, and used it.
class IntoGpu : public testing::Test, public Pair {
 protected:
  IntoGpu() : Pair({.receiver = {.reaches_gpu = true}}) {
    connect();
    receive_and_send();
  }

  void receive_and_send() {
    const proto::Request& request = receive(1000);
    settle();
    ASSERT_NE(send(8), nullptr);
    settle();
    EXPECT_EQ(request.pending, 0);
  }

  void let_the_sender_await_a_message() {
    wire::Handle back;
    proto::ReceiveConnection* awaiting = *sender.engine.listen(back);
    ASSERT_TRUE(receiver.engine.connect(back));
    settle();
    ASSERT_NE(sender.engine.receive(*awaiting, proto::Buffer{}), nullptr);
  }
};

TEST_F(IntoGpu, ARankThatOnlySendsDoesNotWait) { EXPECT_NE(send(8), nullptr); }

TEST_F(IntoGpu, ARankInAnExchangeWaitsForTheAdvert) {
  let_the_sender_await_a_message();
  EXPECT_EQ(send(8), nullptr);
  network.now += proto::kAdvertWait - 1ns;
  EXPECT_EQ(send(8), nullptr);
  receive_and_send();
  EXPECT_EQ(receiving->eager_seen, wire::kFirstSerial);
}

TEST_F(IntoGpu, AnEmptyMessageNeverWaits) {
  let_the_sender_await_a_message();
  EXPECT_NE(send(0), nullptr);
}

TEST_F(IntoGpu, ALateReceiverIsWaitedForOnceUntilItAdvertisesAgain) {
  let_the_sender_await_a_message();
  ASSERT_EQ(send(8), nullptr);
  network.now += proto::kAdvertWait;
  EXPECT_NE(send(8), nullptr);
  EXPECT_NE(send(8), nullptr);
  settle();
  receive(1000);
  receive(1000);
  receive_and_send();
  EXPECT_EQ(send(8), nullptr);
}

TEST(CostlyPackets, AdvertsGatherOnlyWhileTheSenderHasPlentyOfTheirTag) {
  Pair pair({.weather = {.software = true}});
  pair.connect();
  const auto post = [&](std::uint32_t tag) {
    return pair.receive(1000, tag), pair.settle(), pair.sending->held_adverts;
  };
  for (unsigned count = 1; count <= 8; ++count) EXPECT_EQ(post(0), std::min(count, 4U));
  ASSERT_NE(pair.send(300), nullptr);
  pair.settle();
  EXPECT_EQ(pair.sending->held_adverts, 7);
  EXPECT_EQ(post(0), 7);
  EXPECT_EQ(post(1), 9);
}

TEST(CostlyPackets, AdvertsOfLargeReceivesDoNotGather) {
  Pair pair({.weather = {.software = true}});
  pair.connect();
  Bytes large(1 << 20);
  const proto::Memory memory = pair.receiver.fabric.register_memory(large);
  for (unsigned count = 1; count <= 8; ++count) {
    ASSERT_NE(pair.receiver.engine.receive(*pair.receiving, proto::Buffer{large.data(), large.size(), 0, &memory}),
              nullptr);
    pair.settle();
    EXPECT_EQ(pair.sending->held_adverts, count);
  }
}

TEST(LateConnections, GetAnEagerWindowOnceTheyAreBusy) {
  Pair pair({.receiver = {.immediate_budget = 1 << 14}});
  for (std::size_t count = 0; count < proto::Config().eager_budget / wire::kMaxEagerWindow; ++count) {
    pair.receiving = *pair.receiver.engine.listen(pair.handle);
    pair.connect();
  }
  ASSERT_EQ(pair.send(8), nullptr);
  for (int count = 0; count < 20; ++count) {
    const proto::Request& request = pair.receive(1000);
    ASSERT_NE(pair.send(8), nullptr);
    pair.settle();
    ASSERT_EQ(request.pending, 0);
  }
  EXPECT_NE(pair.send(8), nullptr);
}

TEST_F(Messages, EverNewTagsLeaveNothingBehind) {
  for (std::uint32_t number = 0; number < 100000; ++number) {
    const std::uint32_t tag = number * 0x9e3779b1;
    proto::Request& received = receive(1000, tag);
    proto::Request* sent = send(number % 64 == 0 ? 300 : 8, tag);
    if (sent == nullptr) sent = send(300, tag);
    ASSERT_NE(sent, nullptr);
    while (received.pending + sent->pending != 0) {
      ASSERT_TRUE(network.step() || sender.engine.poll() + receiver.engine.poll() > 0);
    }
    sender.engine.finish(*sent);
    receiver.engine.finish(received);
  }
  settle();
  for (const Node* node : {&sender, &receiver}) {
    EXPECT_EQ(node->engine.census().pooled_objects + node->engine.census().stored_packets, 0);
  }
}

TEST_F(Messages, ASenderOwesDeliveryUntilTheReceiverHasConfirmed) {
  ASSERT_EQ(send(8)->pending, 0);
  EXPECT_TRUE(sender.engine.owes_delivery());
  pass_time(30ms);
  EXPECT_FALSE(sender.engine.owes_delivery());
}

TEST_F(Messages, ReleasingMemoryFailsTheRequestsInItAtBothEnds) {
  const proto::Request& request = receive(1000);
  settle();
  EXPECT_EQ(receiver.engine.withdraw(*receiving->slots.front().buffer.memory).size(), 1);
  EXPECT_TRUE(request.has_failed());
  EXPECT_TRUE(receiver.engine.holds_memory(receiving->id));
  settle();
  EXPECT_FALSE(receiver.engine.holds_memory(receiving->id));
  EXPECT_THAT(error_of(sending), HasSubstr("deregistered while a request was using it"));
}

}  // namespace
}  // namespace railyard::sim
