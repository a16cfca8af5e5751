// Random jobs on the simulator. The invariants, numbered as in docs/protocol.md, are checked inside it.
#include "sim/job.hpp"

#include <gtest/gtest.h>

#include "support/seeds.hpp"

namespace railyard::sim {
namespace {

// Replaying one seed says nothing about coverage.
std::optional<Coverage> run_jobs(Trouble trouble, std::uint64_t count) {
  Coverage coverage;
  test::for_each_seed(count, [&](std::uint64_t seed) { Job(seed, trouble, coverage).run(); });
  return environment::get("RAILYARD_SEED") || testing::Test::HasFailure() ? std::nullopt : std::optional(coverage);
}

TEST(Jobs, DeliverEveryMessageAndLeaveNothingBehind) {
  auto coverage = run_jobs(Trouble::none, 400);
  if (!coverage) return;
  for (const auto type : {wire::Type::eager, wire::Type::batch, wire::Type::report, wire::Type::demand, wire::Type::bye,
                          wire::Type::brief_eager, wire::Type::brief_report}) {
    EXPECT_GT(coverage->packets[type], 0);
  }
  EXPECT_GT(coverage->parked_or_early, 0);
  EXPECT_GT(coverage->wraps, 0);
  EXPECT_EQ(coverage->failed_ends, 0);
}

TEST(Jobs, OutlastAPausedPeer) {
  if (const auto coverage = run_jobs(Trouble::pause, 150)) {
    EXPECT_EQ(coverage->failed_ends, 0);
  }
}

TEST(Jobs, FailEveryWaiterOfADeadPeerAndNobodyElse) {
  if (const auto coverage = run_jobs(Trouble::kill, 150)) {
    EXPECT_GT(coverage->failed_ends, 0);
  }
}

TEST(Jobs, NeverTouchMemoryAfterAnAbort) {
  if (const auto coverage = run_jobs(Trouble::abort, 300)) {
    EXPECT_GT(coverage->failed_ends, 0);
  }
}

// Credits that are owed as adverts are called off, and a bye that is refused many times in a row.
TEST(Jobs, OutliveRareSchedules) {
  Coverage coverage;
  EXPECT_NO_THROW(Job(598, Trouble::pause, coverage).run());
  EXPECT_NO_THROW(Job(9237, Trouble::none, coverage).run());
}

TEST(Jobs, WithFailoverOutliveEverySchedulesFaults) {
  Coverage coverage;
  test::for_each_seed(1500, [&](std::uint64_t seed) {
    constexpr std::array kTroubles{Trouble::none, Trouble::none,  Trouble::none, Trouble::none,
                                   Trouble::kill, Trouble::abort, Trouble::pause};
    Job(seed, kTroubles[seed % kTroubles.size()], coverage, Failover::on).run();
  });
  if (environment::get("RAILYARD_SEED") || HasFailure()) return;
  for (const auto type : {wire::Type::landed, wire::Type::fence, wire::Type::fenced, wire::Type::echo}) {
    EXPECT_GT(coverage.packets[type], 0);
  }
}

// A turned-away sender that is told of a fence, probes that pings crowd out of a full queue, and a paused peer whose
// rails each fail for the whole timeout, but not together.
TEST(Jobs, WithFailoverOutliveRareSchedules) {
  Coverage coverage;
  EXPECT_NO_THROW(Job(633267, Trouble::abort, coverage, Failover::on).run());
  EXPECT_NO_THROW(Job(873691, Trouble::none, coverage, Failover::on).run());
  EXPECT_NO_THROW(Job(1000460, Trouble::pause, coverage, Failover::on).run());
}

// Every sender writes all that it may while the receiver does not poll. The simulator throws at an overrun.
TEST(Jobs, With4096PeersKeepOneQueueFromOverrunning) {
  constexpr std::size_t kPeers = 4096;
  constexpr std::size_t kEach = 16;
  constexpr std::size_t kBudget = 11 * kPeers;  // Of the 16 that they want, and less than EFA's default queue has.
  Network network(1, {});
  proto::Config config = small_config(0);
  config.eager_limit = -1;
  Node hub(network, {.posted_receives = 4096, .transmit_depth = 4096, .immediate_budget = kBudget}, config);
  Bytes bytes(8);
  const proto::Memory target = hub.fabric.register_memory(bytes);
  const proto::Buffer room{bytes.data(), bytes.size(), 0, &target};

  std::deque<Node> peers;
  std::vector<proto::SendConnection*> connections;
  std::vector<proto::Memory> sources;
  std::vector<proto::Request*> receives;
  const auto run = [&](Node& node) {
    while (network.step()) {
    }
    return node.engine.poll();
  };
  for (std::size_t number = 0; number < kPeers; ++number) {
    wire::Handle handle;
    proto::ReceiveConnection& receiving = **hub.engine.listen(handle);
    Node& peer = peers.emplace_back(network, SimFabric::Shape{.posted_receives = 32}, small_config(number + 1));
    sources.push_back(peer.fabric.register_memory(bytes));
    connections.push_back(*peer.engine.connect(handle));
    while (!connections.back()->is_ready()) run(hub), run(peer);
    for (std::size_t count = 0; count < kEach; ++count) receives.push_back(hub.engine.receive(receiving, {&room, 1}));
  }
  std::size_t sent = 0;
  std::size_t most_at_once = 0;
  for (int rounds = 0; rounds < 8 && sent < receives.size(); ++rounds) {
    while (run(hub) > 0) {
    }
    const std::size_t before = sent;
    for (std::size_t number = 0; number < kPeers; ++number) {
      while (run(peers[number]) > 0) {
      }
      while (peers[number].engine.send(*connections[number], {bytes.data(), 8, 0, &sources[number]}) != nullptr) ++sent;
    }
    most_at_once = std::max(most_at_once, sent - before);
  }
  while (run(hub) > 0) {
  }
  EXPECT_GT(most_at_once, kBudget / 2);
  EXPECT_TRUE(std::ranges::all_of(receives, [](const proto::Request* request) { return request->pending == 0; }));
}

}  // namespace
}  // namespace railyard::sim
