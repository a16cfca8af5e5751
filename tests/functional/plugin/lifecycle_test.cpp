// Loading, starting and ending the plugin in every order that NCCL and its users do.
#include <dlfcn.h>

#include <atomic>
#include <thread>

#include "fixture.hpp"
#include "support/fabric_spy.hpp"

namespace railyard::test {
namespace {

void use_once(int abi) {
  Scope::run([&](Scope& scope) {
    Net& net = open_net(scope, abi);
    exchange(link_locally(scope, net, net), short_script());
  });
}

// What a failed init prints on standard error. Finalize after it must be harmless, and a later init must work.
std::string refusal_of(const char* name, const char* value) {
  const auto net = Net::load();
  testing::internal::CaptureStderr();
  {
    const Variable variable(name, value);
    EXPECT_NE(net->init(), Result::success);
  }
  std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_THAT(take_log(), HasSubstr("WARN NET/Railyard: cannot start"));
  EXPECT_EQ(net->finalize(), Result::success);
  use_once(0);
  return printed;
}

// In a child, because the versions before 11 have no call that ends the plugin.
class EachAbi : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Lifecycle, EachAbi, testing::Range(kOldestAbi, kNewestAbi + 1));

TEST_P(EachAbi, CarriesEveryShapeOfMessageAndWorksAgainAfterAReload) {
  Child child([](const Channel&) {
    Scope::run([](Scope& scope) {
      Net& net = open_net(scope, GetParam());
      Properties properties{};
      check(net.properties(0, properties), "getProperties");
      if (net.name() != "Libfabric" || properties.max_receives != 8 ||
          properties.pointer_support != nccl::kPointerHost ||
          properties.max_p2p_bytes != (GetParam() >= 9 ? 1U << 30 : 0)) {
        throw std::runtime_error("wrong properties");
      }
      exchange(link_locally(scope, net, net), varied_script(1));
    });
    use_once(GetParam());
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(Lifecycle, AnswersToTheNameThatNcclOpensOnceItHasForgottenOurs) {
  use_once(0);
  void* ours = dlopen(environment::get("NCCL_NET_PLUGIN").value_or("").c_str(), RTLD_NOW);
  void* reopened = dlopen("libnccl-net.so", RTLD_NOW);
  ASSERT_TRUE(ours != nullptr && reopened != nullptr);
  for (const char* table : {"ncclNetPlugin_v11", "ncclTunerPlugin_v5"}) {
    EXPECT_THAT(dlsym(reopened, table), AllOf(testing::NotNull(), dlsym(ours, table)));
  }
  dlclose(reopened);
  dlclose(ours);
}

TEST(Lifecycle, SaysWhatItRunsOnInOneBlock) {
  const Variable devices("OFI_NCCL_DEVICES", "lo+lo,LO");
  const Variable eager("OFI_NCCL_EAGER_MAX_SIZE", "4K");
  const Variable protocols("NCCL_PROTO", nullptr);
  with_net([](Scope& scope, Net&) {
    const std::string log = take_log();
    EXPECT_THAT(log, AllOf(testing::ContainsRegex("Railyard [0-9.]+ on libfabric [0-9.]+, provider [a-z]"),
                           HasSubstr("device 0: lo+lo, 2 rails"), HasSubstr("device 1: lo, 1 rail"),
                           HasSubstr("OFI_NCCL_EAGER_MAX_SIZE=4K")));
    EXPECT_LE(std::ranges::count(log, '\n'), 5);
    EXPECT_THAT(environment::get("NCCL_PROTO").value_or(""), testing::MatchesRegex("\\^(LL,)?LL128"));
    open_net(scope);
    EXPECT_EQ(take_log(), "");
  });
}

TEST(Lifecycle, FailsInitAloudForABadValue) {
  EXPECT_THAT(refusal_of("OFI_NCCL_MIN_STRIPE_SIZE", "big"),
              AllOf(HasSubstr("OFI_NCCL_MIN_STRIPE_SIZE=\"big\""), HasSubstr("from 128 to 1g")));
}

TEST(Lifecycle, FailsInitAloudForAnUnknownDevice) {
  EXPECT_THAT(refusal_of("OFI_NCCL_DEVICES", "lo+nic9"), HasSubstr("unknown device \"nic9\". The provider offers: lo"));
}

TEST(Lifecycle, FailsInitAloudForAProtocolThatCouldTear) {
  EXPECT_THAT(refusal_of("NCCL_PROTO", "ll128"), HasSubstr("results would be wrong"));
}

TEST(Lifecycle, WarnsAloudOfAnUnknownName) {
  const Variable typo("OFI_NCCL_DEVICE", "lo");
  testing::internal::CaptureStderr();
  use_once(0);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("The nearest one is OFI_NCCL_DEVICES"));
}

TEST(Lifecycle, KeepsOtherCommunicatorsWorkingWhileOneEnds) {
  with_link([](Scope& scope, Net& net, const Link& lasting) {
    std::vector<Link> links{lasting};
    for (int count = 0; count < 6; ++count) links.push_back(link_locally(scope, open_net(scope), net));
    for (const Link& link : links) {
      use_once(0);
      exchange(link, short_script());
    }
  });
}

TEST(Lifecycle, FinalizeReleasesWhatWasLeftOpen) {
  const auto net = Net::load();
  check(net->init(), "init");
  std::array<Handle, 2> handles{};
  std::array<void*, 2> listeners{};
  void* sending = nullptr;
  void* receiving = nullptr;
  for (const int number : {0, 1}) check(net->listen(0, handles[number], listeners[number]), "listen");
  await("connecting", [&] {
    if (sending == nullptr) check(net->connect(0, handles[0], sending), "connect");
    if (receiving == nullptr) check(net->accept(listeners[0], receiving), "accept");
    return sending != nullptr && receiving != nullptr;
  });
  std::array<std::byte, 64> bytes{};
  void* memory = nullptr;
  check(net->register_memory(receiving, bytes.data(), bytes.size(), memory), "regMr");
  post_receive({net.get(), receiving}, {bytes.data(), bytes.size(), 0, memory});
  check(net->connect(0, handles[1], sending), "connect");

  EXPECT_GT(fabric_spy().objects, 0);
  EXPECT_EQ(net->finalize(), Result::success);
  EXPECT_EQ(fabric_spy().objects, 0);
}

TEST(Lifecycle, AForkedChildStartsAfreshAndLeavesItsParentAlone) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "SKIPPED: a fork with threads running: TSan cannot follow it";
#endif
  with_link([](Scope&, Net& net, const Link& link) {
    Child child([&](const Channel&) {
      check(net.close_send(link.send.pointer), "closeSend");
      check(net.finalize(), "finalize");
      use_once(0);
    });
    exchange(link, varied_script(1));
    EXPECT_EQ(child.wait(), 0);
    exchange(link, short_script());
  });
}

TEST(Lifecycle, ExitsCleanlyWhileAThreadIsStillCalling) {
  Child child([](const Channel&) {
    with_link([](Scope& scope, Net& net, const Link& link) {
      void* request = post_receive(link.receive, Region(scope, link.receive, 100000).slot(0, 100000));
      std::thread([&net, request] {
        for (bool done = false; net.test(request, done, nullptr) == Result::success;) std::this_thread::yield();
      }).detach();
      std::exit(7);
    });
  });
  EXPECT_EQ(child.wait(), 7);
}

// NCCL's service thread registers and connects while its progress thread sends, on the same comms.
TEST(Lifecycle, ServesTwoThreadsOnOneComm) {
  with_link([](Scope&, Net& net, const Link& link) {
    std::atomic<int> rounds{0};
    std::string failure;
    std::jthread service([&](const std::stop_token& stop) {
      failure = failure_of([&] {
        for (; !stop.stop_requested(); ++rounds) {
          Scope::run([&](Scope& scope) {
            for (const Comm& comm : {link.send, link.receive}) const Region region(scope, comm, 4096);
            exchange(link_locally(scope, net, *link.receive.net), short_script());
          });
        }
      });
      rounds = INT_MAX;
    });
    for (std::uint64_t seed = 0; seed < 2 || rounds < 20; ++seed) exchange(link, varied_script(seed));
    service.request_stop();
    service.join();
    EXPECT_EQ(failure, "no failure");
  });
}

}  // namespace
}  // namespace railyard::test
