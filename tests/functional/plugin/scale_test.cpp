// A large job's connections, late peers and aborts. bench/scale.hpp measures the same loads.
#include "support/scale.hpp"

#include <unistd.h>

#include <thread>

#include "stream.hpp"
#include "support/fabric_spy.hpp"
#include "support/seeds.hpp"
#include "support/usage.hpp"

namespace railyard::test {
namespace {

using namespace std::chrono_literals;

std::size_t bytes_in_use() {
  take_log();
  const Usage usage = current_usage();
  return std::max(usage.new_bytes, usage.heap_bytes);
}

// The quick tier has a shallower queue in place of more connections than the deepest has entries.
void with_many_links(const std::function<void(Scope&, ManyLinks&, const Link&)>& body) {
  const Variable depth("OFI_NCCL_CQ_SIZE", by_tier("6k", "32k"));
  const std::size_t count = by_tier(3000, 50000);
  with_link([&](Scope& scope, Net& from, const Link& other) {
    ManyLinks links(scope, from, *other.receive.net, count);
    exchange(other, short_script());
    link_locally(scope, from, *other.receive.net);  // The first after traffic makes libfabric's pools of addresses.
    const std::size_t before = bytes_in_use();
    const int objects = fabric_spy().objects;
    const int posts = fabric_spy().posts;
    links.connect(count);
    EXPECT_LE(fabric_spy().posts - posts, 8 * count) << "set-up is not linear";
    EXPECT_LE(fabric_spy().objects - objects, 2 * 4) << "more than each pool's registration on each rail";
    body(scope, links, other);
    EXPECT_LE((bytes_in_use() - before) / count, 4096) << "bytes for a pair of ends";
    links.close();
  });
}

TEST(EfaConnections, EachCarriesAMessageAndPostsNothingWhileIdle) {
  with_many_links([](Scope&, ManyLinks& links, const Link&) {
    links.carry();
    std::this_thread::sleep_for(200ms);
    const int posts = fabric_spy().posts;
    std::this_thread::sleep_for(1100ms);  // Each connection is looked at once a second.
    EXPECT_LE(fabric_spy().posts - posts, 16) << "more than a last probe of each rail";
  });
}

void carry_after_all_receives_are_open() {
  with_many_links([](Scope& scope, ManyLinks& links, const Link& other) {
    links.post_receives();
    exchange(other, short_script());
    exchange(link_locally(scope, *other.send.net, *other.receive.net), short_script());
    links.carry();
  });
}

TEST(EfaConnections, ThatAllHaveAReceiveOpenHoldUpNoMessage) { carry_after_all_receives_are_open(); }

TEST(EfaConnections, ThatAllHaveAReceiveOpenHoldUpNoWrite) {
  const Variable no_eager("OFI_NCCL_EAGER_MAX_SIZE", "-1");
  carry_after_all_receives_are_open();
}

TEST(LatePeers, DelayNoOtherPeerAreNeverGivenUpAndLoseNothing) {
  const Variable timeout("OFI_NCCL_PEER_TIMEOUT", by_tier("2", "4"));
  StoppedPeers stopped(by_tier(8, 16));
  Child healthy([](const Channel& channel) {
    with_net([&](Scope& scope, Net& net) {
      const Link link = link_over(scope, net, channel);
      exchange(link, varied_script(1), varied_script(2));
      channel.meet();
      exchange(link_over(scope, net, channel), short_script());
      channel.meet();
    });
  });
  with_net([&](Scope& scope, Net& net) {
    stopped.connect(scope, net);
    const Link link = link_over(scope, net, healthy.channel);
    stopped.stop_and_send();
    const auto until = Stream::Clock::now() + by_tier(5s, 16s);
    exchange(link, varied_script(2), varied_script(1));
    while (Stream::Clock::now() < until) {
      ASSERT_FALSE(stopped.step());
      std::this_thread::sleep_for(20ms);
    }
    healthy.channel.meet();
    exchange(link_over(scope, net, healthy.channel), short_script());
    healthy.channel.meet();
    stopped.finish();
  });
  EXPECT_EQ(healthy.wait(), 0);
}

// A round advertises more buffers than the queue has room for, so the bystander would stop if credits were lost.
void abort_beside_a_stream(AbortsPeer peer) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "SKIPPED: a fork with threads running: TSan cannot follow it";
#endif
  const Variable shared("OFI_NCCL_ENGINES_PER_DEVICE", "1");
  const Variable depth("OFI_NCCL_CQ_SIZE", "6k");
  with_net([&](Scope& scope, Net& net) {
    Stream bystander(scope, link_locally(scope, open_net(scope), net, 1, 0));
    const std::size_t count = by_tier(80, 250);
    const auto round = [&](std::size_t communicators) {
      unsigned aborts = 0;
      abort_communicators(communicators, peer, [&] {
        if (++aborts % 10 == 0) bystander.step();
      });
      const std::size_t enough = bystander.received() + 2 * Stream::kSizes.size();
      await("the bystander", [&] { return bystander.step(), bystander.received() >= enough; });
      take_log();
    };
    // Pools keep their greatest size.
    round(2 * count);
    std::this_thread::sleep_for(300ms);
    const Usage before = current_usage();
    const int objects = fabric_spy().objects;
    // Whether a round's last packets have to be queued, which enlarges a pool once, depends on timing.
    const std::size_t allowed = before.new_bytes + (64 << 10) + count * 1024;
    for (int rounds = by_tier(2, 38); rounds > 0; --rounds) {
      round(count);
      // A closed connection and its peer may stay for a few seconds.
      const auto deadline = Stream::Clock::now() + 20s;
      while (current_usage().new_bytes > allowed && Stream::Clock::now() < deadline) std::this_thread::sleep_for(20ms);
      ASSERT_LE(current_usage().new_bytes, allowed) << "with " << rounds - 1 << " rounds to go";
    }
    EXPECT_EQ(current_usage().descriptors, before.descriptors);
    EXPECT_EQ(fabric_spy().objects, objects);
    bystander.end();
    drive("the bystander", bystander);
  });
}

TEST(EfaManyAborts, LeaveNothingBehindIfThePeerAnswers) { abort_beside_a_stream(AbortsPeer::answers); }
TEST(EfaManyAborts, LeaveNothingBehindIfThePeerAbortsToo) { abort_beside_a_stream(AbortsPeer::aborts_too); }
TEST(EfaManyAborts, LeaveNothingBehindIfThePeerHasGone) { abort_beside_a_stream(AbortsPeer::has_gone); }

// The NIC of a process that is exiting takes the bye as that of a stopped one does. Had each of these peers to be found
// gone in its turn, an abort's time would not be enough.
TEST(EfaAbort, HurtsNobodyElseIfItsPeersExitMeanwhile) {
  const Variable shared("OFI_NCCL_ENGINES_PER_DEVICE", "1");
  std::list<Child> peers;
  while (peers.size() < 5) {
    peers.emplace_back([](const Channel& channel) {
      with_net([&](Scope& scope, Net& net) {
        Connecting connecting{scope, 0, {}, {&net}};
        channel.get(connecting.handle);
        drive("connecting", connecting);
        channel.meet();
        pause();
      });
    });
  }
  const HostBytes target(1 << 20);
  with_net([&](Scope& scope, Net& net) {
    const Link bystander = link_locally(scope, net, net, 1, 0);
    std::jthread killer;
    Scope::run([&](Scope& aborted) {
      for (const Child& peer : peers) {
        Accepting accepting(aborted, net, 0);
        peer.channel.put(accepting.handle);
        drive("accepting", accepting);
        const Comm& comm = accepting.comm;
        const Slot slot{target.bytes.data(), target.bytes.size(), 0, register_bytes(aborted, comm, target.bytes)};
        bool done = false;
        check(net.test(post_receive(comm, slot), done, nullptr), "test");
        peer.channel.meet();
        peer.pause();
      }
      killer = std::jthread([&] {
        std::this_thread::sleep_for(100ms);
        for (Child& peer : peers) peer.kill();
      });
    });
    exchange(bystander, short_script());
  });
}

}  // namespace
}  // namespace railyard::test
