// What the random jobs do not pin down: when rails go and return, and what the log says.
#include <gmock/gmock.h>

#include "sim/pair.hpp"
#include "support/pattern.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<std::string> logged;

class Rails : public testing::Test {
 protected:
  static constexpr std::size_t kSize = 4096;

  void SetUp() override {
    logged.clear();
    log::forget_repeats();
    testing::internal::CaptureStderr();
    log::set_sink([](log::Level, log::Place, const char* text) { logged.emplace_back(text); });
  }
  void TearDown() override {
    log::set_sink(nullptr);
    testing::internal::GetCapturedStderr();
  }

  void connect(bool recovers = true) {
    const SimFabric::Shape shape{.rails = 4, .recovers = recovers};
    pair_.emplace(Pair::Setup{.sender = shape, .receiver = shape}).connect();
  }
  Pair& pair() { return pair_.value(); }
  Nic& nic(unsigned rail) { return pair().sender.fabric.nics[rail]; }

  // Sends one message, and returns how long it took.
  transport::Time transfer() {
    const transport::Time start = pair().network.now;
    transport::Request& receive = pair().receive(kSize);
    transport::Request* send = nullptr;
    while (send == nullptr || send->pending + receive.pending > 0) {
      require(pair().network.now - start < 10s, "no transfer: {}", error_of(pair().sending));
      if (send == nullptr) send = pair().send(kSize);
      pair().pass_time(kTickPeriod);
    }
    EXPECT_EQ(test::first_mismatch(std::span(pair().target).first(kSize), 1), kSize);
    test::fill_with(pair().target, {});
    pair().sender.engine.finish(*send);
    pair().receiver.engine.finish(receive);
    return pair().network.now - start;
  }

  bool is_used(unsigned rail) { return pair().sending->peer->is_usable(rail); }

  // Returns how long the rail was held off.
  transport::Time flap(unsigned rail) {
    nic(rail) = Nic::dead;
    transfer();
    pair().pass_time(100ms);
    nic(rail) = Nic::working;
    const transport::Time start = pair().network.now;
    while (!is_used(rail)) pair().pass_time(100ms);
    return pair().network.now - start;
  }

  static std::vector<std::string> lines_of_sender() {
    std::vector<std::string> lines;
    std::ranges::copy_if(logged, std::back_inserter(lines),
                         [](const std::string& line) { return line.find("from node-2 ") != std::string::npos; });
    return lines;
  }

 private:
  std::optional<Pair> pair_;
};

TEST_F(Rails, OneThatHealsMuchLaterIsTakenBackWithOneLineEachWay) {
  connect();
  nic(1) = Nic::dead;
  EXPECT_LT(transfer(), 200ms);
  pair().pass_time(15min);
  EXPECT_EQ(transfer(), kTickPeriod);
  EXPECT_FALSE(is_used(1));
  nic(1) = Nic::working;
  pair().pass_time(2s);
  EXPECT_TRUE(is_used(1));
  EXPECT_THAT(lines_of_sender(),
              ElementsAre(AllOf(HasSubstr("peer node-3"), HasSubstr("on rail 1"), HasSubstr("has failed: simulated")),
                          AllOf(HasSubstr("on rail 1"), HasSubstr("back in use"))));
}

TEST_F(Rails, OneThatFlapsIsHeldOffForLongerEachTimeAndThenForgiven) {
  connect();
  for (const auto least : {1s, 2s, 4s, 8s, 16s, 32s, 60s, 60s}) {
    const transport::Time held_off = flap(2);
    EXPECT_TRUE(held_off > least - 200ms && held_off < least + 500ms)
        << held_off.count() << " ns for " << least.count();
  }
  pair().pass_time(61s);
  EXPECT_LT(flap(2), 1500ms);
}

TEST_F(Rails, ASilentOneIsGivenUpWithinASecond) {
  connect();
  nic(0) = Nic::silent;
  EXPECT_LT(transfer(), 1s);
  EXPECT_THAT(lines_of_sender(), ElementsAre(AllOf(HasSubstr("on rail 0"), HasSubstr("has gone silent"))));
}

TEST_F(Rails, APausedPeerCostsNone) {
  connect();
  const transport::Request& receive = pair().receive(kSize);
  pair().settle();
  pair().receiver.fabric.paused = true;
  const transport::Request* send = pair().send(kSize);
  pair().pass_time(100s);
  pair().receiver.fabric.paused = false;
  pair().pass_time(1s);
  EXPECT_EQ(send->pending + receive.pending, 0);
  EXPECT_THAT(logged, ElementsAre(HasSubstr("has waited 30 s for 1024 bytes that it has sent to arrive at peer node-3"),
                                  HasSubstr("has waited 60 s")));
}

TEST_F(Rails, OneWhoseQueueFailsCostsNoOther) {
  connect();
  for (const unsigned rail : {0U, 2U}) {
    (rail == 0 ? pair().receiver : pair().sender).fabric.broken_queue = rail;
    EXPECT_LT(transfer(), 1s);
    pair().pass_time(100s);
    EXPECT_FALSE(is_used(rail));
    EXPECT_EQ(transfer(), kTickPeriod);
  }
}

TEST_F(Rails, WithoutFailoverASilentOneFailsBothEndsAfterTheTimeout) {
  connect(false);
  const transport::Request& receive = pair().receive(kSize);
  pair().settle();
  nic(2) = Nic::silent;
  const transport::Request* send = pair().send(kSize);
  pair().pass_time(29s);
  EXPECT_FALSE(send->has_failed() || receive.has_failed());
  pair().pass_time(3s);
  EXPECT_TRUE(send->has_failed() && receive.has_failed());
  for (const std::string& error : {error_of(pair().sending), error_of(pair().receiving)})
    EXPECT_THAT(error, AllOf(HasSubstr("on rail 2"), HasSubstr("OFI_NCCL_PEER_TIMEOUT")));
}

TEST_F(Rails, HostsMustAgreeOnFailover) {
  Pair other({});
  other.handle.fabric ^= wire::kFailover;
  EXPECT_THAT(other.sender.engine.connect(other.handle).error().text, HasSubstr("the same OFI_NCCL_FAILOVER"));
}

TEST_F(Rails, WithoutFailoverAnErrorShowsOnEveryRequestOfItsConnectionAndNoOther) {
  connect(false);
  Node other(pair().network, {}, small_config(9));
  wire::Handle handle;
  ASSERT_TRUE(other.engine.listen(handle));
  const p2p::SendConnection* unrelated = *pair().sender.engine.connect(handle);
  for (std::size_t number = 0; number < 3; ++number) pair().receive(kSize, 0, number * kSize);
  for (int rounds = 0; rounds < 4; ++rounds) pair().settle(), other.engine.poll();

  pair().receiver.fabric.nics[3] = Nic::dead;
  pair().receiver.fabric.nics[1] = Nic::silent;
  const std::array sends{pair().send(kSize), pair().send(kSize), pair().send(kSize)};
  pair().settle();
  for (const transport::Request* send : sends) EXPECT_TRUE(send->has_failed());
  EXPECT_THAT(error_of(pair().sending), HasSubstr("on rail 3"));
  EXPECT_TRUE(unrelated->is_ready() && !unrelated->error);
}

TEST_F(Rails, ALongWaitIsLoggedLessAndLessOften) {
  connect(false);
  pair().receive(kSize, 7);
  pair().pass_time(29s);
  EXPECT_THAT(logged, IsEmpty());
  for (int seconds = 0; seconds < 32; ++seconds) {
    EXPECT_EQ(pair().send(kSize, 8), nullptr);
    pair().pass_time(1s);
  }
  EXPECT_THAT(
      logged,
      testing::UnorderedElementsAre(
          HasSubstr("30 s for a message (tag 7, up to 4096 bytes) from peer node-2 (from node-3 on rail 0, sim:"),
          HasSubstr("30 s for a receive that matches its send to be posted by peer node-3"),
          HasSubstr("60 s for a message (tag 7")));
}

TEST_F(Rails, AWriteThatIsStuckFailsOnceThePeerHasClosed) {
  connect();
  pair().receive(kSize);
  pair().settle();
  pair().receiver.fabric.nics[2] = Nic::silent;
  const transport::Request* const send = pair().send(kSize);
  pair().receiver.engine.teardown().hang_up(*pair().receiving);
  pair().settle();
  // With no echo on any rail, none is found to be silent.
  pair().receiver.fabric.paused = true;
  pair().pass_time(3s);
  EXPECT_TRUE(send->has_failed());
  EXPECT_FALSE(pair().sending->holds_memory());
}

TEST_F(Rails, AByeIsNotSentForEverToAPeerThatHasForgottenUs) {
  connect();
  pair().network.on_packet = [&](const SimFabric& from, const Bytes& packet) {
    return &from == &pair().sender.fabric || wire::type_of(packet) != wire::Type::bye ||
           pair().sender.engine.census().peers == 0;
  };
  pair().sender.engine.teardown().release(*pair().sending);
  pair().receiver.engine.teardown().release(*pair().receiving);
  pair().pass_time(60s);
  EXPECT_EQ(pair().receiver.engine.census().connections, 0);
}

TEST_F(Rails, EachConnectionOnABusyPathHasAPacketSentAgain) {
  connect();
  std::vector<transport::Connection*> connections;
  for (int count = 0; count < 5; ++count) {
    pair().receiving = *pair().receiver.engine.listen(pair().handle);
    pair().connect();
    connections.push_back(pair().sending);
  }
  pair().pass_time(100ms);
  pair().receiver.fabric.paused = true;
  const transport::Path& busy = *pair().sending->home;
  for (int count = 0; count < 32; ++count) pair().send(8);
  for (transport::Connection* connection : connections) pair().sender.engine.teardown().hang_up(*connection);
  pair().pass_time(10s);
  for (const transport::Connection* connection : connections) {
    const auto is_its = [&](const transport::Copy& one) {
      return wire::header_of(one.bytes).connection == connection->remote_id;
    };
    EXPECT_TRUE(busy.packets.any(is_its));
  }
}

}  // namespace
}  // namespace railyard::sim
