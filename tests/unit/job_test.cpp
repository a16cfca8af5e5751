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
  for (const auto type : {wire::Type::eager, wire::Type::empty, wire::Type::adverts, wire::Type::window,
                          wire::Type::demand, wire::Type::credit_grant, wire::Type::ack, wire::Type::bye}) {
    EXPECT_GT(coverage->packets[type], 0);
  }
  EXPECT_GT(coverage->parked_or_early, 0);
  EXPECT_GT(coverage->wraps, 0);
  EXPECT_GT(coverage->gathered, 0);
  EXPECT_GT(coverage->tagged, 0);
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
    EXPECT_GT(coverage->tagged, 0);
    EXPECT_GT(coverage->failed_ends, 0);
  }
}

TEST(Jobs, EndInAnErrorIfANicFailsWithoutFailover) {
  if (const auto coverage = run_jobs(Trouble::nic, 150)) {
    EXPECT_GT(coverage->failed_ends, 0);
    EXPECT_GT(coverage->packets.at(wire::Type::reset), 0);
  }
}

// The one reset that tells the peer is refused at first.
TEST(Jobs, OutliveRareSchedules) {
  Coverage coverage;
  EXPECT_NO_THROW(Job(4814, Trouble::nic, coverage).run());
}

TEST(Jobs, WithFailoverOutliveEverySchedulesFaults) {
  Coverage coverage;
  test::for_each_seed(1500, [&](std::uint64_t seed) {
    constexpr std::array kTroubles{Trouble::none, Trouble::none,  Trouble::none,  Trouble::none,
                                   Trouble::kill, Trouble::abort, Trouble::pause, Trouble::queue};
    Job(seed, kTroubles[seed % kTroubles.size()], coverage, Failover::on).run();
  });
  if (environment::get("RAILYARD_SEED") || HasFailure()) return;
  for (const auto type : {wire::Type::landed, wire::Type::fence, wire::Type::fenced, wire::Type::echo}) {
    EXPECT_GT(coverage.packets[type], 0);
  }
}

// Probes that crowd out a retransmission, an idle peer whose ack is refused, and a paused peer whose rails each fail
// for the whole timeout, but not together. And a send that would be declined for ever on a rail that is out of use.
TEST(Jobs, WithFailoverOutliveRareSchedules) {
  Coverage coverage;
  EXPECT_NO_THROW(Job(77, Trouble::none, coverage, Failover::on).run());
  EXPECT_NO_THROW(Job(277, Trouble::queue, coverage, Failover::on).run());
  EXPECT_NO_THROW(Job(1534, Trouble::pause, coverage, Failover::on).run());
  EXPECT_NO_THROW(Job(1743, Trouble::pause, coverage, Failover::on).run());
  EXPECT_NO_THROW(Job(2291, Trouble::none, coverage, Failover::on).run());
}

// Every sender writes all that it may while the receiver does not poll. The simulator throws at an overrun.
TEST(Jobs, With4096PeersKeepOneQueueFromOverrunning) {
  constexpr std::size_t kPeers = 4096;
  constexpr std::size_t kEach = 8;
  constexpr std::size_t kBudget = 6 * kPeers;  // Of the 8 that they want, and less than EFA's default queue has.
  Network network(1, {});
  transport::Config config = small_config(0);
  config.eager_limit = -1;
  Node hub(network, {.posted_receives = 4 * kPeers, .transmit_depth = 4096, .immediate_budget = kBudget}, config);
  Bytes bytes(8);
  const transport::Memory target = hub.fabric.register_memory(bytes);
  const transport::Buffer room{bytes.data(), bytes.size(), 0, &target};

  std::deque<Node> peers;
  std::vector<p2p::SendConnection*> connections;
  std::vector<transport::Memory> sources;
  std::vector<transport::Request*> receives;
  const auto run = [&](Node& node) {
    while (network.step()) {
    }
    return node.engine.poll();
  };
  for (std::size_t number = 0; number < kPeers; ++number) {
    wire::Handle handle;
    p2p::ReceiveConnection& receiving = **hub.engine.listen(handle);
    Node& peer = peers.emplace_back(network, SimFabric::Shape{.posted_receives = 32, .transmit_depth = 64},
                                    small_config(number + 1));
    sources.push_back(peer.fabric.register_memory(bytes));
    connections.push_back(*peer.engine.connect(handle));
    while (!connections.back()->is_ready()) run(hub), run(peer);
    for (std::size_t count = 0; count < kEach; ++count) receives.push_back(hub.receive(receiving, room));
  }
  std::size_t most_at_once = 0;
  const auto count_received = [&] {
    return static_cast<std::size_t>(std::ranges::count(receives, 0U, &transport::Request::pending));
  };
  const auto has_received_all = [&] { return count_received() == receives.size(); };
  for (int rounds = 0; rounds < 64 && !has_received_all(); ++rounds) {
    const std::size_t before = count_received();
    for (std::size_t number = 0; number < kPeers; ++number) {
      while (peers[number].engine.send(*connections[number], {bytes.data(), 8, 0, &sources[number]}) != nullptr)
        continue;
      while (run(peers[number]) > 0) continue;
    }
    while (run(hub) > 0) continue;
    most_at_once = std::max(most_at_once, count_received() - before);
  }
  EXPECT_GT(most_at_once, kBudget / 2);
  EXPECT_TRUE(has_received_all());
}

}  // namespace
}  // namespace railyard::sim
