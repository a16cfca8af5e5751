// What an engine counts, as another process would read it.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include "counters/reader.hpp"
#include "sim/pair.hpp"
#include "support/child.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using counters::Wait;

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
  EXPECT_NEAR(peer_of(receiving).state.waited_seconds, 5, 1);
  EXPECT_EQ(peer_of(receiving).counts.stalls, 0);
  pass_time(60s);
  ASSERT_NE(send(1000), nullptr);
  pass_time(2s);
  EXPECT_EQ(peer_of(receiving).state.waits_for, Wait::nothing);
  EXPECT_EQ(peer_of(receiving).counts.stalls, 1);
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
