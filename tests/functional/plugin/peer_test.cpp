// A peer in another process that goes quiet, exits, stops or dies.
#include <unistd.h>

#include <thread>

#include "fixture.hpp"
#include "support/pattern.hpp"

namespace railyard::test {
namespace {

using namespace std::chrono_literals;
using Side = std::function<void(Scope&, const Link&, const Channel&)>;

// More than the kernel's socket buffers hold.
constexpr std::size_t kLarge = 48 << 20;

void with_peer(const Side& theirs, const std::function<void(Scope&, const Link&, Child&)>& ours) {
  Child peer([&](const Channel& channel) {
    with_net([&](Scope& scope, Net& net) { theirs(scope, link_over(scope, net, channel), channel); });
  });
  with_net([&](Scope& scope, Net& net) { ours(scope, link_over(scope, net, peer.channel), peer); });
}

void idle(Scope& /*scope*/, const Link& /*link*/, const Channel& /*channel*/) { pause(); }

TEST(Peers, DeliverFinishedSendsThoughTheyCloseAndExitAtOnce) {
  const Script small = Script().add({{std::min<std::size_t>(4000, largest_eager())}}, 32);
  with_peer([&](Scope&, const Link& link, const Channel&) { exchange(link, small, {}); },
            [&](Scope&, const Link& link, Child& peer) {
              EXPECT_EQ(peer.wait(), 0);
              exchange(link, {}, small);
            });
}

TEST(Peers, DeliverFinishedSendsThoughTheyExitWithoutClosing) {
  const Script large = Script().add({{1 << 20}}, 8);
  with_peer(
      [&](Scope&, const Link& link, const Channel&) {
        exchange(link, large, {});
        std::exit(0);
      },
      [&](Scope& scope, const Link& link, Child& peer) {
        Receiving receiving(scope, link.receive, large);
        receiving.step();
        EXPECT_EQ(peer.wait(), 0);
        drive("receiving", receiving);
      });
}

TEST(Peers, KeepSendingAfterTheirLastCall) {
  with_peer(
      [](Scope& scope, const Link& link, const Channel& channel) {
        const Region region(scope, link.send, kLarge);
        fill_pattern(region.bytes, 5);
        post_send(link.send, region.slot(0, kLarge));
        channel.meet();
      },
      [](Scope& scope, const Link& link, Child& peer) {
        const Region region(scope, link.receive, kLarge);
        EXPECT_EQ(await_request(*link.receive.net, post_receive(link.receive, region.slot(0, kLarge))), kLarge);
        EXPECT_EQ(first_mismatch(region.bytes, 5), kLarge);
        peer.channel.meet();
        EXPECT_EQ(peer.wait(), 0);
      });
}

TEST(Peers, KeepReceivingAfterTheirLastCall) {
  with_peer(
      [](Scope& scope, const Link& link, const Channel& channel) {
        post_receive(link.receive, Region(scope, link.receive, kLarge).slot(0, kLarge));
        channel.meet();
      },
      [](Scope& scope, const Link& link, Child& peer) {
        const Region region(scope, link.send, kLarge);
        EXPECT_EQ(await_request(*link.send.net, post_send(link.send, region.slot(0, kLarge))), kLarge);
        peer.channel.meet();
        EXPECT_EQ(peer.wait(), 0);
      });
}

TEST(Peers, ThatDieFailAWaitingReceiveButNotTheClose) {
  std::array<char, 49> host{};
  gethostname(host.data(), host.size() - 1);
  with_peer(idle, [&](Scope&, const Link& link, Child& peer) {
    peer.kill();
    EXPECT_THAT(
        failure_of([&] { exchange(link, {}, short_script()); }),
        AllOf(HasSubstr(returned(Result::remote_error)), HasSubstr(fmt::format("peer {} (pid ", host.data())),
              testing::ContainsRegex("process (has|seems to have|may have) ended"), Not(HasSubstr("clean-up"))));
  });
}

TEST(Peers, ThatDieFailAWaitingSendButNotTheClose) {
  with_peer(idle, [](Scope&, const Link& link, Child& peer) {
    peer.kill();
    EXPECT_THAT(failure_of([&] { exchange(link, Script().add({{100000}}), {}); }),
                AllOf(HasSubstr(returned(Result::remote_error)), Not(HasSubstr("clean-up"))));
  });
}

TEST(Peers, ThatDieInTheMiddleOfAWriteFailItsReceive) {
  with_peer(
      [](Scope& scope, const Link& link, const Channel&) {
        const Region region(scope, link.send, kLarge);
        fill_pattern(region.bytes, pattern_of({}, 0, 0));
        post_send(link.send, region.slot(0, kLarge));
        raise(SIGKILL);
      },
      [](Scope&, const Link& link, Child&) {
        // A NIC may finish the write before the signal comes. Then it must be right, and the next receive fails.
        EXPECT_THAT(failure_of([&] { exchange(link, {}, Script().add({{kLarge}}, 2)); }),
                    AllOf(HasSubstr(returned(Result::remote_error)), Not(HasSubstr("clean-up"))));
      });
}

TEST(Peers, ThatStopForLongerThanTheTimeoutLoseNothing) {
  const Variable timeout("OFI_NCCL_PEER_TIMEOUT", "1");
  with_peer([](Scope&, const Link& link, const Channel&) { exchange(link, varied_script(1), varied_script(2)); },
            [](Scope&, const Link& link, Child& peer) {
              peer.pause();
              const std::jthread waker([&] {
                std::this_thread::sleep_for(2500ms);
                peer.resume();
              });
              exchange(link, varied_script(2), varied_script(1));
            });
}

void abort_beside_a_stopped_peer(bool shares_registration) {
  const HostBytes target(kLarge);
  const std::span bytes = target.bytes;
  with_peer(
      [](Scope& scope, const Link& link, const Channel& channel) {
        const Region region(scope, link.send, kLarge);
        fill_with(region.bytes, std::byte{1});
        post_send(link.send, region.slot(0, kLarge));
        channel.meet();
        pause();
      },
      [&](Scope& scope, const Link& link, Child& peer) {
        Net& net = *link.receive.net;
        if (shares_registration) register_bytes(scope, link.send, bytes);
        void* memory = nullptr;
        check(net.register_memory(link.receive.pointer, bytes.data(), kLarge, memory), "regMr");
        post_receive(link.receive, {bytes.data(), kLarge, 0, memory});
        peer.channel.meet();
        peer.pause();
        EXPECT_EQ(net.deregister_memory(link.receive.pointer, memory), Result::success);
        fill_with(bytes, std::byte{0});
        peer.resume();
        std::this_thread::sleep_for(300ms);
      });
  EXPECT_TRUE(is_filled_with(bytes, std::byte{0}));
}

TEST(Peers, ThatStopCannotHoldUpAnAbortOrReachItsMemoryAfterwards) { abort_beside_a_stopped_peer(false); }
TEST(Peers, ThatStopCannotReachMemoryThatAnotherCommStillHolds) { abort_beside_a_stopped_peer(true); }

TEST(Peers, ThatStopBeforeTheConnectBlockNoCall) {
  Child peer([](const Channel& channel) {
    with_net([&](Scope& scope, Net& net) {
      Accepting accepting(scope, net, 0);
      channel.put(accepting.handle);
      drive("accepting", accepting);
      Receiving receiving(scope, accepting.comm, short_script());
      drive("receiving", receiving);
    });
  });
  with_net([&](Scope& scope, Net& net) {
    Accepting unasked(scope, net, 0);
    Connecting connecting{scope, 0, {}, {&net}};
    peer.channel.get(connecting.handle);
    peer.pause();
    for (int calls = 0; calls < 1000; ++calls) EXPECT_FALSE(connecting.step() || unasked.step());
    peer.resume();
    drive("connecting", connecting);
    Sending sending(scope, connecting.comm, short_script());
    drive("sending", sending);
  });
  EXPECT_EQ(peer.wait(), 0);
}

TEST(Peers, ThatAllSendToOneAreKeptApart) {
  const auto script_of = [](std::uint64_t seed) {
    return Script{{}, seed}.add({{64}}, 100).add({{300000}}, 10).add({{0, 4096}}, 10);
  };
  std::list<Child> peers;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    peers.emplace_back([&](const Channel& channel) {
      with_net([&](Scope& scope, Net& net) { exchange(link_over(scope, net, channel), script_of(seed), {}); });
    });
  }
  with_net([&](Scope& scope, Net& net) {
    std::list<Sending> none;
    std::list<Receiving> receivers;
    for (const Child& peer : peers)
      receivers.emplace_back(scope, link_over(scope, net, peer.channel).receive, script_of(receivers.size()));
    finish_all(none, receivers);
  });
  for (Child& peer : peers) EXPECT_EQ(peer.wait(), 0);
}

TEST(Peers, ThatExitedBeforeTheConnectFailIt) {
  const Variable timeout("OFI_NCCL_PEER_TIMEOUT", "0.3");
  Child peer([](const Channel& channel) {
    with_net([&](Scope& scope, Net& net) {
      channel.put(Accepting(scope, net, 0).handle);
      channel.meet();
    });
  });
  with_net([&](Scope& scope, Net& net) {
    const Accepting holds_a_port_of_its_own(scope, net, 0);
    Connecting connecting{scope, 0, {}, {&net}};
    peer.channel.get(connecting.handle);
    peer.channel.meet();
    EXPECT_EQ(peer.wait(), 0);
    EXPECT_THAT(failure_of([&] { drive("connecting", connecting); }),
                AllOf(HasSubstr(returned(Result::remote_error)), HasSubstr("127.0.0.1")));
  });
}

}  // namespace
}  // namespace railyard::test
