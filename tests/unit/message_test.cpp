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
    for (const transport::Connection* end : std::array<transport::Connection*, 2>{sending, receiving}) {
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
  const transport::Request& parked = receive(1000);
  EXPECT_EQ(parked.pending, 0);
  EXPECT_EQ(parked.sizes[0], 256);
  receive(1000);
  EXPECT_NE(send(257), nullptr);
}

// NCCL need not call again once its sends are done.
TEST_F(Messages, OneThatIsDoneHasBeenPosted) {
  std::size_t posted = 0;
  network.on_packet = [&](const SimFabric&, const Bytes& packet) {
    posted += wire::type_of(packet) == wire::Type::eager ? 1 : 0;
    return true;
  };
  std::size_t done = 0;
  while (sender.engine.send(*sending, {nullptr, 0, 0, nullptr}) != nullptr) ++done;
  EXPECT_GT(done, 0);
  EXPECT_EQ(posted, done);
}

TEST_F(Messages, AdvertsAfterTheFirstWaitForATestOnTheirConnectionAndShareAPacket) {
  std::vector<std::size_t> lengths;
  network.on_packet = [&](const SimFabric&, const Bytes& packet) {
    if (wire::type_of(packet) == wire::Type::adverts) lengths.push_back(packet.size() - wire::kHeaderBytes);
    return true;
  };
  for (int count = 0; count < 8; ++count) {
    receive(1000);
    receiver.engine.poll(sending);
  }
  EXPECT_EQ(lengths.size(), 1);
  receiver.engine.poll(receiving);
  EXPECT_THAT(lengths, testing::ElementsAre(sizeof(wire::Advert) + sizeof(wire::Keys), 7 * sizeof(wire::Advert)));
}

TEST_F(Messages, ALargeOneIsSpreadEvenlyOverTheRails) {
  const transport::Request& request = receive(kArena);
  ASSERT_NE(send(40960), nullptr);
  for (const transport::Path& rail : sending->peer->sinks()) EXPECT_EQ(rail.queued_bytes, 10240);
  settle();
  EXPECT_EQ(request.pending, 0);
  EXPECT_EQ(request.sizes[0], 40960);
  EXPECT_TRUE(std::equal(source.begin(), source.begin() + 40960, target.begin()));
}

class Flushes : public testing::Test, public Pair {
 protected:
  Flushes() : Pair({.sender = {.rails = 4}, .receiver = {.rails = 4, .reaches_gpu = true}}) {
    connect();
    for (const std::size_t offset : {0, 20480}) receive(20480, 0, offset);
    for (int count = 0; count < 2; ++count) send(20480);
    settle();
  }
};

TEST_F(Flushes, ALaterOneSharesTheReadsOfAnEarlier) {
  const transport::Request* const first = flush();
  const std::size_t objects = receiver.engine.census().pooled_objects;
  const transport::Request* const second = flush();
  EXPECT_EQ(receiver.engine.census().pooled_objects, objects + 1) << "It is a request with no read";
  EXPECT_NE(second->pending, 0);
  settle();
  EXPECT_EQ(first->pending + second->pending, 0);
  EXPECT_TRUE(receiver.fabric.is_flushed(target));
  EXPECT_EQ(flush(), nullptr);
}

TEST_F(Flushes, NoneSucceedsAfterOneHasFailed) {
  receiver.fabric.nics[2] = Nic::dead;
  const std::array flushes{flush(), flush()};
  pass_time(100ms);
  for (const transport::Request* one : {flushes[0], flushes[1], flush()}) EXPECT_TRUE(one->has_failed());
}

TEST_F(Messages, AnOversizedWriteFailsBothEnds) {
  const transport::Request& request = receive(1000, 7);
  EXPECT_EQ(send(1001, 7), nullptr);
  expect_oversized("a send of 1001 bytes (tag 7) is larger than its receive of 1000");
  EXPECT_TRUE(request.has_failed());
}

TEST_F(Messages, AnOversizedEagerOneFailsBothEnds) {
  const transport::Request& request = receive(8);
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
  const transport::Request& request = receive(8, 2);
  EXPECT_NE(send(8, 2), nullptr);
  settle();
  EXPECT_EQ(request.pending, 0);
}

TEST_F(Messages, TheEagerWindowMovesWhenAQuarterIsLeft) {
  constexpr unsigned kStep = wire::kMaxEagerWindow * 3 / 4;
  for (unsigned count = 0; count < wire::kMaxEagerWindow; ++count) ASSERT_NE(send(8), nullptr);
  settle();
  for (unsigned count = 1; count < kStep; ++count) receive(8);
  EXPECT_EQ(send(8), nullptr);
  receive(8);
  for (unsigned count = 0; count < kStep; ++count) ASSERT_NE(send(8), nullptr);
  EXPECT_EQ(send(8), nullptr);
}

TEST_F(Messages, ARunOfSmallOnesCallsAdvertsOffUntilOneIsNeeded) {
  for (unsigned count = 0; count < p2p::kLongRun; ++count) ASSERT_NE(send(8, 1), nullptr);
  settle();
  const transport::Request& request = receive(1000);
  settle();
  EXPECT_EQ(sending->held_adverts, 0);
  ASSERT_NE(send(1000), nullptr);
  settle();
  EXPECT_EQ(request.pending, 0);
}

TEST(EagerMessages, AreCopiedIfTheyFitAControlPacketAndGatheredOtherwise) {
  using p2p::kLongestCopied;
  Pair pair({.eager_limit = 1500});
  pair.connect();
  EXPECT_EQ(pair.send(kLongestCopied)->pending, 0);
  const transport::Request* gathered = pair.send(kLongestCopied + 1);
  EXPECT_EQ(gathered->pending, 1);
  pair.settle();
  EXPECT_EQ(gathered->pending, 0);
  EXPECT_EQ(pair.receive(2000).sizes[0], kLongestCopied);
  EXPECT_EQ(pair.receive(2000).sizes[0], kLongestCopied + 1);
  EXPECT_TRUE(std::equal(pair.source.begin(), pair.source.begin() + kLongestCopied + 1, pair.target.begin()));
}

TEST_F(Messages, ASmallWriteTakesTheRailOfItsConnection) {
  for (int count = 0; count < 3; ++count) receive(1000);
  settle();
  for (int count = 0; count < 3; ++count) ASSERT_NE(send(300), nullptr);
  EXPECT_EQ(sending->peer->sink(sending->home->rail).queued_bytes, 900);
}

TEST_F(Messages, OnePollReadsEveryRail) {
  const transport::Request& request = receive(kArena);
  settle();
  ASSERT_NE(send(40960), nullptr);
  while (network.step()) continue;
  EXPECT_EQ(receiver.engine.poll(), 4);
  EXPECT_EQ(request.pending, 0);
}

// The sender has seen an advert for GPU memory, and used it.
class IntoGpu : public testing::Test, public Pair {
 protected:
  IntoGpu() : Pair({.receiver = {.reaches_gpu = true}}) {
    connect();
    receive_and_send();
  }

  void receive_and_send() {
    const transport::Request& request = receive(1000);
    settle();
    ASSERT_NE(send(8), nullptr);
    settle();
    EXPECT_EQ(request.pending, 0);
  }
};

TEST_F(IntoGpu, AMessageAfterAWrittenOneWaitsForItsAdvert) {
  EXPECT_EQ(send(8), nullptr);
  network.now += p2p::kAdvertWait - 1ns;
  EXPECT_EQ(send(8), nullptr);
  receive_and_send();
  EXPECT_EQ(receiving->eager_seen, wire::kFirstSerial);
}

TEST_F(IntoGpu, ALateReceiverIsWaitedForOnceUntilAMessageIsWrittenAgain) {
  ASSERT_EQ(send(8), nullptr);
  network.now += p2p::kAdvertWait;
  EXPECT_NE(send(8), nullptr);
  EXPECT_NE(send(0), nullptr);
  settle();
  const transport::Request& first = receive(1000);
  receive(1000);
  receive_and_send();
  EXPECT_EQ(first.pending, 0);
  EXPECT_EQ(receiving->eager_seen, wire::kFirstSerial + 2);
  EXPECT_EQ(send(8), nullptr);
}

TEST(LateConnections, GetAnEagerWindowOnceTheyAreBusy) {
  Pair pair({.receiver = {.immediate_budget = 1 << 14}});
  for (std::size_t count = 0; count < transport::Config().eager_budget / wire::kMaxEagerWindow; ++count) {
    pair.receiving = *pair.receiver.engine.listen(pair.handle);
    pair.connect();
  }
  ASSERT_EQ(pair.send(8), nullptr);
  for (unsigned count = 0; count < p2p::kLongRun; ++count) {
    const transport::Request& request = pair.receive(1000);
    ASSERT_NE(pair.send(8), nullptr);  // It is declined once, as its advert is still to come.
    pair.settle();
    ASSERT_EQ(request.pending, 0);
  }
  EXPECT_NE(pair.send(8), nullptr);
}

TEST_F(Messages, EverNewTagsLeaveNothingBehind) {
  for (std::uint32_t number = 0; number < 100000; ++number) {
    const std::uint32_t tag = number * 0x9e3779b1;
    transport::Request& received = receive(1000, tag);
    transport::Request* sent = send(number % 64 == 0 ? 300 : 8, tag);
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
  EXPECT_TRUE(sender.engine.teardown().owes_delivery());
  pass_time(30ms);
  EXPECT_FALSE(sender.engine.teardown().owes_delivery());
}

TEST_F(Messages, ReleasingMemoryFailsTheRequestsInItAtBothEnds) {
  const transport::Request& request = receive(1000);
  settle();
  EXPECT_EQ(receiver.engine.teardown().withdraw(*receiving->slots.front().buffer.memory).size(), 1);
  EXPECT_TRUE(request.has_failed());
  EXPECT_TRUE(receiver.engine.teardown().holds_memory(receiving->id));
  settle();
  EXPECT_FALSE(receiver.engine.teardown().holds_memory(receiving->id));
  EXPECT_THAT(error_of(sending), HasSubstr("deregistered while a request was using it"));
}

}  // namespace
}  // namespace railyard::sim
