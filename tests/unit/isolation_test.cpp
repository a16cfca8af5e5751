// What idle connections, stopped peers and aborts may cost the others.
#include <gmock/gmock.h>

#include "sim/pair.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;

TEST(Credits, AnyNumberOfOpenReceivesKeepsNoMessageOut) {
  Pair pair({.receiver = {.immediate_budget = 16}, .eager_limit = -1});
  std::vector<std::pair<p2p::SendConnection*, const transport::Request*>> waiting;
  for (int count = 0; count < 200; ++count) {
    pair.receiving = *pair.receiver.engine.listen(pair.handle);
    pair.connect();
    EXPECT_LE(pair.receiver.engine.census().credits, count);
    waiting.emplace_back(pair.sending, &pair.receive(1000));
  }
  for (; !waiting.empty(); waiting.pop_back()) {
    pair.sending = waiting.back().first;
    ASSERT_NE(pair.send(1000), nullptr);
    pair.settle();
    ASSERT_EQ(waiting.back().second->pending, 0);
  }
  EXPECT_EQ(pair.receiver.engine.census().credits, 0);
}

TEST(LongWaits, ThatHaveEndedSinceTheirSampleAreNotLogged) {
  Pair pair({.receiver = {.immediate_budget = 1 << 14}, .eager_limit = -1});
  std::vector<p2p::SendConnection*> senders;
  for (int count = 0; count < 400; ++count) {
    pair.receiving = *pair.receiver.engine.listen(pair.handle);
    pair.connect();
    pair.receive(8);
    senders.push_back(pair.sending);
  }
  // Half of them have been logged by then.
  pair.pass_time(30500ms);
  const std::uint64_t stalls = pair.receiving->counts->stalls;
  ASSERT_THAT(stalls, testing::AllOf(testing::Gt(0), testing::Lt(senders.size())));
  for (p2p::SendConnection* sending : senders) {
    pair.sending = sending;
    ASSERT_NE(pair.send(8), nullptr);
  }
  pair.settle();
  pair.pass_time(1s);
  EXPECT_EQ(pair.receiving->counts->stalls, stalls);
}

TEST(StoppedPeers, LeaveAHealthyOneItsWholeShare) {
  for (const bool software : {false, true}) {
    const SimFabric::Shape shape{.posted_receives = 2, .transmit_depth = 1024};
    Pair pair({.weather = {.software = software}, .sender = shape});
    pair.connect();
    p2p::SendConnection* const healthy = pair.sending;
    std::deque<Node> stopped;
    for (std::uint64_t number = 0; number < 16; ++number) {
      Node& peer = stopped.emplace_back(pair.network, shape, small_config(10 + number));
      wire::Handle handle;
      ASSERT_TRUE(peer.engine.listen(handle));
      pair.sending = *pair.sender.engine.connect(handle);
      while (!pair.sending->is_ready()) pair.settle(), peer.engine.poll();
      peer.fabric.paused = true;
      unsigned sent = 0;
      while (pair.send(8) != nullptr) ++sent;
      ASSERT_GT(sent, 8);
    }
    pair.pass_time(40s);
    EXPECT_EQ(error_of(pair.sending), "none");
    pair.sending = healthy;
    for (int count = 0; count < 16; ++count) ASSERT_NE(pair.send(8), nullptr);
    EXPECT_EQ(healthy->home->in_flight, 16);
  }
}

TEST(LostPeers, KeepNoPacketsThoughTheirPostsAreStuck) {
  Pair pair({});
  pair.connect();
  pair.receiver.fabric.nics[0] = Nic::silent;
  ASSERT_NE(pair.send(8), nullptr);
  pair.pass_time(3s);
  pair.receiver.fabric.cut_off[0] = true;
  for (int count = 0; count < 8; ++count)
    pair.sender.engine.progress().transport.send(*pair.sending, wire::Type::demand);
  ASSERT_GE(pair.sender.engine.census().stored_packets, 8);
  pair.pass_time(35s);
  ASSERT_TRUE(pair.sending->peer->lost);
  EXPECT_LE(pair.sender.engine.census().stored_packets, 1) << "Only a reset is tried again";
}

// The efa fabric keeps all sends to a peer in order, so those of its other connections would wait for ever.
TEST(LostPeers, AreThoseToWhichThePayloadOfASendWasLostOnTheEfaFabric) {
  constexpr std::size_t kGathered = p2p::kLongestCopied + 1;
  constexpr std::size_t kTagged = 4096;
  for (const std::size_t size : {kGathered, kTagged}) {
    const SimFabric::Shape shape{.largest_tagged = kTagged};
    Pair pair({.sender = shape, .receiver = shape, .eager_limit = kGathered});
    pair.connect();
    const p2p::SendConnection* const neighbour = pair.sending;
    pair.receiving = *pair.receiver.engine.listen(pair.handle);
    pair.connect();
    pair.settle();
    // Only the payload fails: a packet that announces one seems to have been sent.
    pair.network.on_packet = [](const SimFabric&, const Bytes& packet) { return packet.size() > kGathered; };
    pair.receiver.fabric.nics[0] = Nic::dead;
    ASSERT_NE(pair.send(size), nullptr);
    pair.pass_time(2 * kTickPeriod);
    EXPECT_THAT(error_of(neighbour), testing::HasSubstr("cannot be sent to")) << size;
  }
}

TEST(Aborts, GiveEverythingBackWhateverThePeerDoes) {
  enum class Peer : std::uint8_t { answers, is_stopped, is_killed };
  for (const Peer peer : {Peer::answers, Peer::is_stopped, Peer::is_killed}) {
    Pair pair({});
    pair.connect();
    for (int count = 0; count < 8; ++count) pair.receive(1000);
    pair.settle();
    ASSERT_EQ(pair.receiver.engine.census().credits, 8);
    pair.sender.fabric.paused = peer == Peer::is_stopped;
    if (peer == Peer::is_killed) pair.sender.kill();
    pair.receiver.engine.teardown().release(*pair.receiving);
    pair.pass_time(200ms);
    EXPECT_EQ(pair.receiver.engine.census().credits, 0);
    pair.pass_time(3s);
    EXPECT_EQ(pair.receiver.engine.census().connections, 0);
  }
}

// The outage is over by the time that the receiver looks, so only the sender's word can tell it.
TEST(Aborts, APeerThatWasGivenUpIsToldOnceItCanBeReached) {
  Pair pair({});
  pair.connect();
  pair.receiver.fabric.nics[0] = Nic::dead;
  ASSERT_NE(pair.send(8), nullptr);
  pair.pass_time(100ms);
  ASSERT_TRUE(pair.sending->error);
  pair.sender.engine.teardown().release(*pair.sending);
  pair.pass_time(10s);
  pair.receiver.fabric.nics[0] = Nic::working;
  pair.pass_time(2s);
  EXPECT_THAT(error_of(pair.receiving), testing::HasSubstr("cannot be reached"));
  pair.pass_time(2s);
  EXPECT_EQ(pair.sender.engine.census().connections, 0);
}

TEST(Aborts, APeerThatWasGivenUpAndHasThenGoneIsOwedNothing) {
  Pair pair({});
  pair.connect();
  pair.receiver.fabric.nics[0] = Nic::dead;
  pair.receiver.fabric.paused = true;
  ASSERT_NE(pair.send(8), nullptr);
  pair.pass_time(100ms);
  pair.sender.engine.teardown().release(*pair.sending);
  pair.pass_time(3s);
  ASSERT_EQ(pair.sender.engine.census().connections, 1);
  pair.receiver.fabric.nics[0] = Nic::working;
  pair.receiver.kill();
  pair.pass_time(3s);
  EXPECT_EQ(pair.sender.engine.census().connections, 0);
}

}  // namespace
}  // namespace railyard::sim
