// What the plugin takes from libfabric and the process, and that it gives all of it back or says why not.
#include <sys/resource.h>

#include <list>
#include <thread>

#include "fixture.hpp"
#include "support/fabric_spy.hpp"
#include "support/seeds.hpp"
#include "support/usage.hpp"

namespace railyard::test {
namespace {

void expect_flat(const Usage& before) {
  constexpr std::size_t kSlack = 64 << 10;
  const Usage after = current_usage();
  EXPECT_LE(after.new_bytes, before.new_bytes + kSlack);
  EXPECT_LE(after.heap_bytes, before.heap_bytes + 4 * kSlack);
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_EQ(after.threads, before.threads);
}

// How many registrations libfabric gains for the same range on a second comm.
int cost_of_registering_again() {
  int cost = 0;
  with_net([&](Scope& scope, Net& net) {
    const Link link = link_locally(scope, net, net);
    std::vector<std::byte> bytes(100000);
    std::array<void*, 2> handles{};
    const int none = fabric_spy().registrations;
    check(net.register_memory(link.send.pointer, bytes.data(), bytes.size(), handles[0]), "regMr");
    const int once = fabric_spy().registrations;
    check(net.register_memory(link.receive.pointer, bytes.data(), bytes.size(), handles[1]), "regMr");
    cost = fabric_spy().registrations - once;

    check(net.deregister_memory(link.send.pointer, handles[0]), "deregMr");
    EXPECT_EQ(fabric_spy().registrations, once);
    void* request = post_receive(link.receive, {bytes.data(), bytes.size(), 0, handles[1]});
    await_request(net, post_send(link.send, Region(scope, link.send, 50000).slot(0, 50000)));
    EXPECT_EQ(await_request(net, request), 50000);
    const int before_last = fabric_spy().registrations;
    check(net.deregister_memory(link.receive.pointer, handles[1]), "deregMr");
    EXPECT_EQ(before_last - fabric_spy().registrations, once - none);
  });
  return cost;
}

TEST(Resources, ARangeIsRegisteredOnceAndKeptUntilItsLastUserLeaves) { EXPECT_EQ(cost_of_registering_again(), 0); }

TEST(Resources, TheCacheCanBeTurnedOff) {
  const Variable off("OFI_NCCL_MR_CACHE_DISABLE", "yes");
  EXPECT_GT(cost_of_registering_again(), 0);
}

TEST(Resources, StayFlatOverTenThousandConnections) {
  const Script script = Script().add({{8}}).add({{9000}});
  with_net([&](Scope& outer, Net& from) {
    Net& to = open_net(outer);
    const auto cycle = [&](int times) {
      for (; times > 0; --times) {
        Scope::run([&](Scope& scope) { exchange(link_locally(scope, from, to), script); });
        take_log();
      }
    };
    // tcp makes a socket when a path is first used, so this uses every rail in both directions.
    for (const auto& [sender, receiver] : {std::pair{&from, &to}, {&to, &from}}) {
      Scope::run([&, sender = sender, receiver = receiver](Scope& scope) {
        exchange(link_locally(scope, *sender, *receiver), Script().add({{8}}).add({{9000}}, 16).add({{4 << 20}}, 4));
      });
    }
    cycle(100);
    const Usage before = current_usage();
    const int objects = fabric_spy().objects;
    cycle(by_tier(1000, 10000));
    expect_flat(before);
    EXPECT_EQ(fabric_spy().objects, objects);
  });
}

TEST(Resources, AFurtherConnectionTakesNothingFromLibfabricAndLittleMemory) {
  with_link([](Scope& scope, Net& net, const Link& first) {
    constexpr std::size_t kLinks = 200;
    exchange(first, short_script());
    const Usage before = current_usage();
    const int objects = fabric_spy().objects;
    for (std::size_t count = 0; count < kLinks; ++count) link_locally(scope, net, *first.receive.net);
    EXPECT_EQ(fabric_spy().objects, objects);
    EXPECT_EQ(current_usage().descriptors, before.descriptors);
    EXPECT_LT(current_usage().new_bytes, before.new_bytes + kLinks * (16 << 10));
  });
}

// On EFA opening takes commands to the NIC's firmware.
TEST(Resources, TheHelperWorksWhileAnotherEngineOpens) {
  using Hold = FabricSpy::Hold;
  const Variable none_shared("OFI_NCCL_ENGINES_PER_DEVICE", "3");
  with_link([](Scope& scope, Net&, const Link& link) {
    exchange(link, short_script());
    Net& third = open_net(scope);
    fabric_spy().hold = Hold::next_queue;
    const std::jthread opener([&] { Scope::run([&](Scope& own) { const Accepting opens_an_engine(own, third, 0); }); });
    await("the opening", [] { return fabric_spy().hold == Hold::holding; });
    const std::size_t enough = fabric_spy().queue_reads + 50;
    EXPECT_EQ(failure_of([&] { await("the helper's polls", [&] { return fabric_spy().queue_reads > enough; }); }),
              "no failure");
    fabric_spy().hold = Hold::none;
  });
}

// Whatever shares an endpoint shares its lock. Before version 11 only its thread tells one communicator from another.
TEST(Resources, ThreadsWithTheirOwnCommunicatorsHaveTheirOwnEndpoints) {
  for (const int abi : {8, kNewestAbi}) {
    Child child([abi](const Channel&) {
      std::array<std::string, 2> failures;
      std::atomic<int> listening{0};
      const auto run = [&](int own) {
        failures[own] = failure_of([&] {
          Scope::run([&](Scope& scope) {
            Net& net = open_net(scope, abi);
            await("its turn", [&] { return listening == own; });
            const int objects = fabric_spy().objects;
            const Accepting idle(scope, net, 0);
            const bool has_opened = fabric_spy().objects > objects;
            ++listening;
            await("the other thread", [&] { return listening == 2; });
            if (!has_opened) throw std::runtime_error("it shares the other thread's endpoints");
            const Link link = link_locally(scope, net, net);
            for (std::uint64_t seed = 0; seed < 20; ++seed) exchange(link, short_script(seed));
          });
        });
      };
      std::thread other(run, 1);
      run(0);
      other.join();
      if (failures[0] != "no failure" || failures[1] != "no failure")
        throw std::runtime_error(failures[0] + failures[1]);
    });
    EXPECT_EQ(child.wait(), 0) << abi;
  }
}

TEST(Resources, ABurstBeyondEveryQueueIsPushedBackAndLosesNothing) {
  with_link([](Scope& scope, Net& net, const Link& idle) {
    const Region region(scope, idle.receive, 8);
    const Slot slot = region.slot(0, 8);
    std::size_t room = 0;
    for (void* request = &room; request != nullptr && room < 10000; room += request != nullptr ? 1 : 0)
      check(idle.receive.net->irecv(idle.receive.pointer, {&slot, 1}, request), "irecv");
    ASSERT_TRUE(room >= 32 && room < 10000) << room;

    // Each receiver fills its queue before any sender starts, and each sender tries eight times as many.
    Script script = Script().add({{8}}, 3).add({{9000}}, 4 * room).add({{8}}, 2 * room);
    script.depth = room;
    std::list<Sending> senders;
    std::list<Receiving> receivers;
    for (script.seed = 0; script.seed < 6; ++script.seed) {
      const Link link = link_locally(scope, net, *idle.receive.net);
      senders.emplace_back(scope, link.send, script);
      receivers.emplace_back(scope, link.receive, script).step();
    }
    finish_all(senders, receivers);
  });
}

TEST(Resources, ALimitOnOpenFilesIsNamedWithItsValue) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "SKIPPED: running out of descriptors: UBSan needs two of its own";
#endif
  with_link([](Scope& scope, Net&, const Link& link) {
    exchange(link, short_script());
    Net& further = open_net(scope);
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit low{3, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    const std::string failure = failure_of([&] { const Accepting accepting(scope, further, 0); });
    setrlimit(RLIMIT_NOFILE, &usual);
    EXPECT_THAT(failure, HasSubstr("The limit on open files is 3 here"));
    exchange(link_locally(scope, further, further), short_script());
  });
}

// `init` opens every device, which is slow to repeat.
std::string first_device() {
  std::string name;
  with_net([&](Scope&, Net& net) {
    Properties properties{};
    check(net.properties(0, properties), "getProperties");
    name = properties.name;
  });
  return name;
}

TEST(Resources, StayFlatOverInitAndFinalize) {
  const Variable one_device("OFI_NCCL_DEVICES", first_device().c_str());
  const auto cycle = [](int times) {
    for (; times > 0; --times) with_link([](Scope&, Net&, const Link& link) { exchange(link, short_script()); });
  };
  cycle(2);
  const Usage before = current_usage();
  cycle(10);
  expect_flat(before);
  EXPECT_EQ(fabric_spy().objects, 0);
}

void send_ahead(const Link& link, const Region& source, const Region& target, int count) {
  std::array<void*, 8> room{};
  const std::span sends = std::span(room).first(count);
  for (int repeat = 0; repeat < 20; ++repeat) {
    for (void*& send : sends) send = post_send(link.send, source.slot(0, largest_eager()));
    for (void* send : sends) {
      await_request(*link.receive.net, post_receive(link.receive, target.slot(0, 8192)));
      await_request(*link.send.net, send);
    }
  }
}

TEST(Resources, TheDataPathAllocatesNothingInSteadyState) {
  with_link([](Scope& scope, Net& net, const Link& link) {
    const Region source(scope, link.send, 300000);
    const Region target(scope, link.receive, 300000);
    const auto messages = [&](int rounds) {
      for (; rounds > 0; --rounds) {
        for (const std::size_t size : {0UL, 8UL, largest_eager(), 300000UL}) {
          void* early = size < 10000 ? post_send(link.send, source.slot(0, size)) : nullptr;
          void* receive = post_receive(link.receive, target.slot(0, 300000));
          await_request(net, early != nullptr ? early : post_send(link.send, source.slot(0, size)));
          await_request(net, receive);
        }
      }
    };
    // Which message comes before its receive is up to timing, so any round may be the first to need a pool. Each
    // round has more packets waiting than the last, which must not cost a buffer each.
    int rounds = 0;
    for (std::size_t before = 0; before != allocations_so_far() && rounds < 5; ++rounds) {
      before = allocations_so_far();
      messages(100);
      send_ahead(link, source, target, 3 + rounds);
    }
    EXPECT_LT(rounds, 5);
  });
}

TEST(Resources, EveryPostKeepsToTheRulesOfEfa) {
  const Variable no_threads_as_on_efa("OFI_NCCL_TCP_THREAD_MIN_CPUS", "0");
  const int posts = fabric_spy().posts;
  const int refused = fabric_spy().posts_efa_would_refuse;
  with_link([](Scope&, Net&, const Link& link) { exchange(link, varied_script(1)); });
  EXPECT_GT(fabric_spy().posts, posts + 500);
  EXPECT_EQ(fabric_spy().posts_efa_would_refuse, refused);
}

TEST(Resources, AFailureToReleaseIsLoggedAndReturnedAndTheRestIsReleased) {
  for (const auto& [kind, name] : {std::pair{FI_CLASS_MR, "a memory registration"},
                                   {FI_CLASS_EP, "an endpoint"},
                                   {FI_CLASS_AV, "an address vector"},
                                   {FI_CLASS_CQ, "a completion queue"},
                                   {FI_CLASS_DOMAIN, "a domain"},
                                   {FI_CLASS_FABRIC, "a fabric"}}) {
    const auto get_stuck = [stuck = kind](Scope&, Net&, const Link&) { fabric_spy().stuck_class = stuck; };
    EXPECT_THAT(
        failure_of([&] { with_link(get_stuck); }),
        AllOf(HasSubstr("finalize " + returned(Result::system_error)), HasSubstr(fmt::format("release {}", name))));
    fabric_spy().stuck_class = FI_CLASS_UNSPEC;
    EXPECT_EQ(fabric_spy().objects, 0);
  }
}

TEST(Resources, ACloseReportsARegistrationThatItCouldNotRelease) {
  const std::string failure = failure_of([] {
    with_link([](Scope&, Net& net, const Link& link) {
      static std::array<std::byte, 8> bytes;
      void* memory = nullptr;
      for (const Comm& comm : {link.send, link.receive}) {
        check(net.register_memory(comm.pointer, bytes.data(), comm.net == &net ? 4 : 8, memory), "regMr");
      }
      fabric_spy().stuck_class = FI_CLASS_MR;
    });
  });
  fabric_spy().stuck_class = FI_CLASS_UNSPEC;
  EXPECT_THAT(failure, AllOf(HasSubstr("closeSend: libfabric could not release a memory registration"),
                             HasSubstr("closeRecv: libfabric could not release a memory registration")));
  EXPECT_EQ(fabric_spy().objects, 0);
}

TEST(Resources, AFailureToOpenAnythingIsAnErrorThatLeaksNothing) {
  const Variable one_device("OFI_NCCL_DEVICES", first_device().c_str());
  for (int opens = 0;; ++opens) {
    fabric_spy().opens_until_failure = opens;
    const std::string failure = failure_of(
        [] { with_net([](Scope& scope, Net& net) { exchange(link_locally(scope, net, net), short_script()); }); });
    EXPECT_EQ(fabric_spy().objects, 0);
    if (fabric_spy().opens_until_failure.exchange(-1) >= 0) {
      EXPECT_GT(opens, 5);
      break;
    }
    EXPECT_THAT(failure, AllOf(HasSubstr(returned(Result::system_error)), HasSubstr("ulimit -l")));
  }
}

}  // namespace
}  // namespace railyard::test
