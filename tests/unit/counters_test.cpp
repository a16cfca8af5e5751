// What an engine counts, as another process would read it.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include "counters/summary_text.hpp"
#include "sim/pair.hpp"
#include "support/child.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using counters::PathFault;
using counters::Wait;
using testing::ElementsAre;
using testing::FieldsAre;

std::shared_ptr<counters::Table> published_table() {
  auto table = std::make_shared<counters::Table>();
  require(static_cast<bool>(table->publish("here", "sim")), "the table was not published");
  table->add_device(0, {"a", "b", "c", "d"});
  return table;
}

std::optional<counters::ProcessView> view_of(pid_t process) {
  auto view = counters::read_process(process);
  require(static_cast<bool>(view), "the counters cannot be read");
  return *view;
}

counters::DeviceView own_device() { return view_of(getpid()).value().devices.at(0); }

class Counters : public testing::Test, public Pair {
 protected:
  explicit Counters(bool recovers = false)
      : Pair({.sender = {.rails = 4, .recovers = recovers},
              .receiver = {.rails = 4, .recovers = recovers},
              .table = published_table()}) {
    connect();
  }

  static counters::PeerView peer_of(const transport::Connection* end) {
    const std::vector<counters::PeerView> peers = own_device().peers;
    return peers.at(std::ranges::find(peers, end->peer->name, &counters::PeerView::name) - peers.begin());
  }

  void transfer(std::size_t size) {
    transport::Request& received = receive(kArena);
    settle();
    transport::Request* sent = send(size);
    require(sent != nullptr, "the send was declined");
    for (int ticks = 0; ticks < 500 && sent->pending + received.pending != 0; ++ticks) pass_time(kTickPeriod);
    require(sent->pending + received.pending == 0, "the message did not arrive");
    sender.engine.finish(*sent);
    receiver.engine.finish(received);
  }
};

TEST_F(Counters, EachByteAndMessageCountsOnceAtEachEnd) {
  ASSERT_NE(send(100), nullptr);
  settle();
  receive(kArena);
  transfer(0);
  transfer(40960);
  const counters::PeerCounts out = peer_of(sending).counts;
  const counters::PeerCounts in = peer_of(receiving).counts;
  EXPECT_EQ(std::pair(out.messages_sent, out.messages_received), std::pair(3UL, 0UL));
  EXPECT_EQ(std::pair(in.messages_sent, in.messages_received), std::pair(0UL, 3UL));
  for (unsigned rail = 0; rail < 4; ++rail) {
    EXPECT_EQ(out.rails[rail].bytes_sent, rail == sending->home->rail ? 10340 : 10240);
    EXPECT_EQ(in.rails[rail].bytes_received, out.rails[rail].bytes_sent);
    EXPECT_EQ(out.rails[rail].errors + out.rails[rail].bytes_received + in.rails[rail].bytes_sent, 0);
  }
  EXPECT_EQ(peer_of(sending).state.connections, 1);
}

TEST_F(Counters, AWaitShowsUntilItEndsAndIsAStallPastTheTimeout) {
  receive(kArena);
  pass_time(5s);
  EXPECT_EQ(peer_of(receiving).state.waits_for, Wait::message);
  EXPECT_NEAR(peer_of(receiving).state.waited_seconds(), 5, 1);
  EXPECT_EQ(peer_of(receiving).counts.stalls, 0);
  pass_time(60s);
  ASSERT_NE(send(1000), nullptr);
  pass_time(2s);
  EXPECT_EQ(peer_of(receiving).state.waits_for, Wait::nothing);
  EXPECT_EQ(peer_of(receiving).counts.stalls, 1);
}

TEST_F(Counters, AWaitInAnEngineThatIsLeftAloneCountsInFullAndEndsWithItsPeer) {
  const auto tick = [&](int times, bool is_idle) {
    for (; times > 0; --times) {
      network.now += kTickPeriod;
      receiver.engine.tick(is_idle);
      settle();
    }
  };
  tick(1s / kTickPeriod, true);
  receive(kArena);
  settle();
  tick(1, false);
  tick(500ms / kTickPeriod, true);
  EXPECT_NEAR(peer_of(receiving).counts.waits.nanoseconds, 5e8, 2e7);
  sender.kill();
  tick(2s / kTickPeriod, true);
  EXPECT_TRUE(peer_of(receiving).state.is_lost);
}

TEST_F(Counters, EachWaitCountsInTheHistogramOfItsPeerOrRail) {
  for (const auto wait : {200ms, 200ms, 2000ms}) {
    receive(kArena);
    pass_time(wait);
    ASSERT_NE(send(1000), nullptr);
    pass_time(100ms);
  }
  const counters::WaitCounts waits = peer_of(receiving).counts.waits;
  EXPECT_THAT(waits.buckets, ElementsAre(testing::_, 0, 2, 0, 1, 0, 0, 0));
  EXPECT_NEAR(waits.nanoseconds, 2.4e9, 1e8);

  receive(kArena);
  settle();
  receiver.fabric.nics[2] = Nic::silent;
  ASSERT_NE(send(40960), nullptr);
  pass_time(500ms);
  receiver.fabric.nics[2] = Nic::working;
  pass_time(100ms);
  for (unsigned rail = 0; rail < 4; ++rail)
    EXPECT_THAT(peer_of(sending).counts.rails[rail].waits.buckets,
                ElementsAre(testing::_, 0, 0, rail == 2, 0, 0, 0, 0));
  EXPECT_EQ(peer_of(sending).counts.waits.total(), 0);
}

TEST_F(Counters, ASendThatIsDeclinedWaitsUntilItIsNoLongerRepeated) {
  for (int tries = 0; tries < 10; ++tries) {
    ASSERT_EQ(send(1000), nullptr);
    pass_time(300ms);
  }
  EXPECT_EQ(peer_of(sending).state.waits_for, Wait::receive);
  EXPECT_NEAR(peer_of(sending).state.waited_seconds(), 3, 1);
  pass_time(1s);
  EXPECT_EQ(peer_of(sending).state.waits_for, Wait::nothing);
}

TEST_F(Counters, ASummaryKeepsTheWaitThatAFailureEnded) {
  receive(kArena);
  pass_time(20s);
  const counters::ProcessView before = view_of(getpid()).value();
  sender.kill();
  pass_time(5s);
  ASSERT_EQ(peer_of(receiving).state.waited_seconds(), 0);
  const counters::PeerSummary peer = counters::summarize(before, view_of(getpid()).value()).peers.at(0);
  EXPECT_EQ(peer.name, receiving->peer->name);
  EXPECT_TRUE(peer.is_lost);
  EXPECT_NEAR(peer.waited_seconds(), 20, 1);
}

TEST_F(Counters, AGoodCloseIsNoFailureAndItsPeerStaysInView) {
  transfer(1000);
  sender.engine.teardown().release(*sending);
  receiver.engine.teardown().release(*receiving);
  pass_time(5s);
  ASSERT_EQ(sender.engine.census().peers, 0);
  const counters::DeviceView device = own_device();
  ASSERT_EQ(device.peers.size(), 2);
  EXPECT_EQ(device.totals.failures, 0);
  EXPECT_EQ(device.totals.messages_sent, 1);
  for (const counters::PeerView& peer : device.peers) EXPECT_EQ(peer.state.connections + peer.state.is_lost, 0);
}

TEST_F(Counters, ADeadPeerIsLost) {
  receive(kArena);
  settle();
  sender.kill();
  pass_time(5s);
  EXPECT_EQ(peer_of(receiving).state.is_lost, 1);
  EXPECT_EQ(peer_of(receiving).counts.failures, 1);
}

class CountersWithFailover : public Counters {
 protected:
  CountersWithFailover() : Counters(true) {}
};

TEST_F(CountersWithFailover, ADeadRailIsDownUntilItReturns) {
  testing::internal::CaptureStderr();
  sender.fabric.nics[2] = Nic::dead;
  transfer(40960);
  pass_time(2s);
  const counters::PeerView during = peer_of(sending);
  sender.fabric.nics[2] = Nic::working;
  pass_time(5s);
  testing::internal::GetCapturedStderr();
  for (unsigned rail = 0; rail < 4; ++rail) {
    EXPECT_EQ(during.state.health[rail], rail == 2 ? counters::Health::down : counters::Health::up);
    EXPECT_EQ(during.history.faults[rail] != PathFault::none, rail == 2);
    EXPECT_EQ(peer_of(sending).history.faults[rail], PathFault::none);
    EXPECT_EQ(during.counts.rails[rail].errors > 0, rail == 2);
    EXPECT_EQ(peer_of(sending).counts.rails[rail].outages, rail == 2 ? 1 : 0);
    EXPECT_EQ(peer_of(sending).state.health[rail], counters::Health::up);
  }
  EXPECT_EQ(own_device().totals.failures, 0);
}

TEST(CounterTables, TotalsOutliveTheRowsOfManyPeers) {
  const auto table = published_table();
  std::vector<counters::Row*> rows;
  for (int peer = 0; peer < 2000; ++peer) {
    counters::Row& row = *rows.emplace_back(&table->take(0));
    counters::set_text(row.name, fmt::format("peer\n{}", peer / 2));
    row.counts.rails[3].bytes_sent = 5;
  }
  EXPECT_EQ(own_device().peers.size(), 1000);
  EXPECT_EQ(own_device().peers.front().name.find('\n'), std::string::npos);
  for (counters::Row* row : rows) table->give_back(*row);
  EXPECT_EQ(own_device().peers.size(), 256);
  EXPECT_EQ(own_device().peers.back().counts.rails[3].bytes_sent, 10);
  EXPECT_EQ(own_device().totals.rails[3].bytes_sent, 10000);
  EXPECT_THAT(rows, testing::Contains(&table->take(0)));
}

TEST(CounterTables, ASummaryOfManyPeersHasThoseThatSayMost) {
  const auto table = published_table();
  const counters::ProcessView before = view_of(getpid()).value();
  for (int peer = 0; peer < 1000; ++peer) {
    counters::Row& row = table->take(0);
    counters::set_text(row.name, counters::process_name("host", peer));
    row.state = {.connections = 1, .waited_ms = peer == 7 ? 9000U : 0U, .rails = 4};
    row.counts.messages_sent = peer;
    if (peer == 5) row.history.faults[1] = PathFault::no_answer;
  }
  ASSERT_TRUE(table->note_error("test: peer host (pid 6) ended the connection, saying: peer host (pid 8) is gone"));
  ASSERT_FALSE(table->note_error("test: peer host (pid 9) is gone"));
  const std::vector<counters::PeerSummary> peers = counters::summarize(before, view_of(getpid()).value()).peers;
  ASSERT_EQ(peers.size(), counters::Summary::kMostPeers);
  EXPECT_THAT((std::array{peers[0].name, peers[1].name, peers[2].name, peers[3].name}),
              ElementsAre("host (pid 5)", "host (pid 6)", "host (pid 7)", "host (pid 999)"));
}

TEST(Identities, AreThoseOfTheInnermostLauncher) {
  const auto of = [](std::string_view variables) { return counters::identify(split(variables, ' '), "trainer-3"); };
  const std::string step = "SLURM_JOB_ID=77 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
  const std::string mpi = " OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_NAMESPACE=prterun@1";
  const std::string torchrun = " RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 MASTER_ADDR=a MASTER_PORT=1 TORCHELASTIC_RUN_ID=";
  EXPECT_THAT(of(""), FieldsAre("", -1, 0));
  EXPECT_THAT(of(step), FieldsAre("77", 1, 2));
  EXPECT_THAT(of("SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=2"), FieldsAre("77", -1, 0));
  EXPECT_THAT(of(step + mpi), FieldsAre("77", 5, 8));
  EXPECT_THAT(of("RANK=0 WORLD_SIZE=2" + mpi), FieldsAre("prterun@1", 5, 8));
  EXPECT_THAT(of(step + torchrun), FieldsAre("77", 9, 16));
  EXPECT_THAT(of(torchrun + "none"), FieldsAre("a:1", 9, 16));
  EXPECT_THAT(of(torchrun + "run"), FieldsAre("run", 9, 16));
  EXPECT_THAT(of("JOB_COMPLETION_INDEX=3"), FieldsAre("trainer", 3, 0));
  EXPECT_THAT(of("JOB_COMPLETION_INDEX=3" + torchrun), FieldsAre("trainer", 9, 16));
  EXPECT_THAT(of("RANK=first WORLD_SIZE=2"), FieldsAre("", -1, 0));
}

TEST(Identities, PodsWithLongNamesDifferInTheirGreetings) {
  const std::string job(60, 'x');
  EXPECT_NE(counters::process_name(job + "-1", 7), counters::process_name(job + "-2", 7));
  EXPECT_LE(counters::process_name(job, 1 << 22).size(), sizeof wire::Greeting::host);
}

TEST(CounterTables, AForkedChildDoesNotShowItsParents) {
  const auto table = published_table();
  test::Child child([](const test::Channel&) { require(!view_of(getpid()), "the child shows counters"); });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(view_of(getpid())->host, "here");
}

TEST(CounterTables, ALimitOnFilesLeavesTheProcessAliveAndCounting) {
  test::Child child([](const test::Channel&) {
    const rlimit limit{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &limit);
    counters::Table table;
    require(table.publish("here", "sim").error().text.find("ulimit -f") != std::string::npos, "no remedy is given");
    ++table.take(0).counts.stalls;
    require(!view_of(getpid()), "counters show");
  });
  EXPECT_EQ(child.wait(), 0);
}

}  // namespace
}  // namespace railyard::sim
