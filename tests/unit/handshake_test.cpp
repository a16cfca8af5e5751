#include <gmock/gmock.h>

#include "sim/pair.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

TEST(Handshake, IsReadyOnlyAfterTheWelcome) {
  Pair pair({});
  const Bytes hello = pair.intercept([&] { pair.start_connecting(); }).at(0);
  EXPECT_FALSE(pair.receiving->is_ready());
  const std::vector<Bytes> packets = pair.intercept([&] { pair.inject(pair.receiver, hello); });
  const Bytes& welcome = packets.at(1);
  pair.inject(pair.sender, packets.at(0));  // The eager window.
  EXPECT_TRUE(pair.receiving->is_ready());
  EXPECT_FALSE(pair.sending->is_ready());
  pair.inject(pair.sender, welcome);
  EXPECT_TRUE(pair.sending->is_ready());

  const auto answers = pair.intercept([&] {
    pair.inject(pair.receiver, hello);
    pair.inject(pair.sender, welcome);
  });
  EXPECT_TRUE(answers.empty());
  EXPECT_EQ(error_of(pair.sending), "none");
  EXPECT_EQ(error_of(pair.receiving), "none");
}

TEST(Handshake, FailsOnBothSidesNamingBothVersions) {
  constexpr std::uint8_t kOther = wire::kVersion + 6;
  Pair pair({});
  pair.handle.version = kOther;
  Bytes hello = pair.intercept([&] { pair.start_connecting(); }).at(0);
  hello[offsetof(wire::HelloHeader, version)] = std::byte{kOther};
  hello.resize(hello.size() + 24);  // Another version's greeting may have any size.
  pair.inject(pair.receiver, hello);

  const auto names_both = AllOf(HasSubstr(fmt::format("this rank speaks version {}", unsigned{wire::kVersion})),
                                HasSubstr(fmt::format("speaks version {}", unsigned{kOther})));
  EXPECT_THAT(error_of(pair.sending), names_both);
  EXPECT_THAT(error_of(pair.receiving), names_both);
  EXPECT_FALSE(pair.sending->is_ready() || pair.receiving->is_ready());
}

TEST(Handshake, FailsOnBothSidesNamingBothHostsIfTheirTunersDiffer) {
  Pair pair({.senders_tuning = 0xabc});
  pair.start_connecting();
  pair.settle();
  EXPECT_FALSE(pair.sending->is_ready() || pair.receiving->is_ready());
  EXPECT_THAT(error_of(pair.sending), HasSubstr("node-2 has the tuner profile 0000000000000abc and node-3 has none"));
  EXPECT_THAT(error_of(pair.receiving), HasSubstr("node-3 has the tuner profile none and node-2 has 0000000000000abc"));
  pair.sender.engine.teardown().release(*pair.sending);
  pair.receiver.engine.teardown().release(*pair.receiving);
  pair.pass_time(kTickPeriod);
  EXPECT_EQ(pair.sender.engine.census().connections + pair.receiver.engine.census().connections, 0);
}

// The errors of the sender and the receiver.
std::pair<std::string, std::string> connect_with(const std::string& senders, const std::string& receivers,
                                                 std::uint32_t other_fabric_bits = 0) {
  const auto requiring = [](const std::string& choices) {
    return std::make_shared<transport::Requirements>(transport::Requirements{choices, std::nullopt});
  };
  Pair pair({});
  pair.receiving = *pair.receiver.engine.listen(pair.handle, requiring(receivers));
  pair.handle.fabric ^= other_fabric_bits;
  pair.sending = *pair.sender.engine.connect(pair.handle, requiring(senders));
  pair.settle();
  return {error_of(pair.sending), error_of(pair.receiving)};
}

TEST(Handshake, FailsOnBothSidesNamingTheChoicesThatDiffer) {
  EXPECT_THAT(connect_with("A=1\nB=2\n", "A=1\nB=3\nC=4\n"),
              testing::Pair(HasSubstr("node-2 has B=2 and node-3 has B=3, C=4,"),
                            HasSubstr("node-3 has B=3, C=4 and node-2 has B=2,")));
  EXPECT_THAT(connect_with("order\n", "", wire::kOrdered),
              testing::Pair(HasSubstr("node-2 has order and"), HasSubstr("node-3 has no such setting and")));
}

TEST(Handshake, ComparesChoicesThatAreLongerThanAGreeting) {
  const std::string many(wire::kMaxChoicesText, 'x');
  EXPECT_THAT(connect_with(many, many), testing::Pair("none", "none"));
  EXPECT_THAT(connect_with(many + "1", many + "1"), testing::Pair("none", "none"));
  EXPECT_THAT(connect_with(many + "1", many + "2"), testing::Pair(HasSubstr("checksum"), HasSubstr("checksum")));
}

TEST(Handshake, RefusesAPeerOnAnotherProvider) {
  Pair pair({});
  ++pair.handle.fabric;
  const auto started = pair.sender.engine.connect(pair.handle);
  ASSERT_FALSE(started);
  EXPECT_THAT(started.error().text,
              AllOf(HasSubstr("node-2 uses another provider"), HasSubstr("peer node-3 uses tcp")));
}

TEST(Handshake, TurnsAwayASecondUserOfAHandleAndKeepsTheFirst) {
  Pair pair({});
  pair.connect();
  const p2p::SendConnection* second = *pair.sender.engine.connect(pair.handle);
  pair.settle();
  EXPECT_FALSE(second->is_ready());
  EXPECT_THAT(error_of(second), HasSubstr("has had its one connection"));

  const transport::Request& receive = pair.receive(8);
  pair.send(8);
  pair.settle();
  EXPECT_EQ(receive.pending, 0);
  EXPECT_EQ(pair.receiver.engine.census().connections, 1);
}

TEST(Handshake, TurnsAwayTheCallerOfAClosedListener) {
  Pair pair({});
  pair.receiver.engine.teardown().release(*pair.receiving);
  wire::Handle successor;
  const p2p::ReceiveConnection* in_its_place = *pair.receiver.engine.listen(successor);
  pair.start_connecting();
  pair.settle();
  EXPECT_THAT(error_of(pair.sending), HasSubstr("listener of this handle is closed"));
  EXPECT_FALSE(in_its_place->is_ready());
}

TEST(Handshake, NamesARailThatIsCutOffOnceTheTimeoutHasPassed) {
  Pair pair({.sender = {.rails = 3}, .receiver = {.rails = 3}});
  pair.receiver.fabric.cut_off[2] = true;
  pair.start_connecting();
  pair.pass_time(29s);
  EXPECT_EQ(error_of(pair.sending), "none");
  pair.pass_time(2s);
  EXPECT_FALSE(pair.sending->is_ready());
  EXPECT_THAT(error_of(pair.sending), AllOf(HasSubstr("rail 2"), HasSubstr("OFI_NCCL_PEER_TIMEOUT")));
}

TEST(Handshake, WaitsForAListenerThatIsOnlySlow) {
  Pair pair({.weather = {.software = true}});
  pair.receiver.fabric.paused = true;
  pair.start_connecting();
  pair.pass_time(60s);
  pair.receiver.fabric.paused = false;
  pair.settle();
  EXPECT_TRUE(pair.sending->is_ready());
}

TEST(Handshake, UsesTheRailsThatBothEndsHave) {
  Pair pair({.sender = {.rails = 4}, .receiver = {.rails = 2}});
  pair.connect();
  EXPECT_EQ(pair.sending->peer->rails, 2);
  EXPECT_EQ(pair.receiving->peer->rails, 2);
}

TEST(Handshake, FailsOnBothSidesIfARailIsCutOff) {
  Pair pair({.sender = {.rails = 2}, .receiver = {.rails = 2}});
  pair.receiver.fabric.cut_off[1] = true;
  pair.start_connecting();
  pair.pass_time(31s);
  EXPECT_THAT(error_of(pair.receiving), HasSubstr("on rail 1"));
}

}  // namespace
}  // namespace railyard::sim
