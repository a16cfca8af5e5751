// Wrong calls and wrong bytes get an error that names the cause.
#include <sys/resource.h>

#include <csignal>

#include "fixture.hpp"
#include "support/fabric_spy.hpp"

namespace railyard::test {
namespace {

void expect_error(Result result, Result expected, const char* text) {
  EXPECT_EQ(result, expected) << text;
  EXPECT_THAT(take_log(), HasSubstr(text));
}

TEST(Misuse, ASendLargerThanItsReceiveFailsAndWritesNothing) {
  for (const std::size_t size : {100, 100000}) {
    with_link([&](Scope& scope, Net&, const Link& link) {
      const Region target(scope, link.receive, size);
      const Region source(scope, link.send, size);
      std::ranges::fill(source.bytes, std::byte{1});
      void* receive = post_receive(link.receive, target.slot(0, size - 1));
      const auto names_both_sizes =
          AllOf(HasSubstr(returned(Result::invalid_usage)),
                HasSubstr(fmt::format("a send of {} bytes (tag 0) is larger than its receive of {}", size, size - 1)));
      // A small send is done before anyone can know, so its sender hears of it at a later one.
      const auto keep_sending = [&] {
        for (;;) await_request(*link.send.net, post_send(link.send, source.slot(0, size)));
      };
      EXPECT_THAT(failure_of(keep_sending), names_both_sizes);
      EXPECT_THAT(failure_of([&] { await_request(*link.receive.net, receive); }), names_both_sizes);
      EXPECT_EQ(std::ranges::count(target.bytes, std::byte{0}), size);
    });
  }
}

TEST(Misuse, AHandleThatIsNotOursFailsTheConnect) {
  with_net([](Scope& scope, Net& net) {
    void* comm = nullptr;
    Handle handle{};
    expect_error(net.connect(0, handle, comm), Result::invalid_usage, "not made by Railyard");
    handle = Accepting(scope, net, 0).handle;
    handle[40] ^= std::byte{1};
    expect_error(net.connect(0, handle, comm), Result::invalid_argument, "damaged");
    EXPECT_EQ(comm, nullptr);
  });
}

TEST(Misuse, AMalformedPacketIsCountedAndFailsOnlyItsConnection) {
  with_link([](Scope& scope, Net& net, const Link& link) {
    const Link other = link_locally(scope, net, *link.receive.net);
    fabric_spy().cut_next_packet = true;
    EXPECT_THAT(failure_of([&] { exchange(link, short_script()); }), HasSubstr("malformed packet"));
    EXPECT_THAT(take_log(), HasSubstr("dropped a malformed packet: its type or size is wrong (1 so far)"));
    exchange(other, short_script());
  });
}

TEST(Misuse, BadArgumentsLeaveTheConnectionUsable) {
  with_link([](Scope& scope, Net& net, const Link& link) {
    constexpr Result kRefused = Result::invalid_argument;
    const Region region(scope, link.send, 64);
    void* out = nullptr;
    Handle handle{};
    Properties properties{};
    bool done = false;
    expect_error(net.listen(99, handle, out), kRefused, "there is no device 99");
    expect_error(net.properties(-1, properties), kRefused, "there is no device -1");
    expect_error(net.isend(link.send.pointer, region.slot(1, 64), out), kRefused, "outside their handle's 64 bytes");
    expect_error(net.isend(link.send.pointer, {&handle, 8, 0, nullptr}, out), kRefused, "no memory handle");
    expect_error(net.isend(link.send.pointer, region.slot(0, (1 << 30) + 1), out), kRefused, "limit of 1073741824");
    expect_error(net.isend(link.receive.pointer, region.slot(0, 8), out), kRefused, "not one that connect returned");
    expect_error(net.irecv(link.receive.pointer, std::vector<Slot>(9), out), kRefused, "a group of 9");
    expect_error(net.irecv(link.receive.pointer, {}, out), kRefused, "a group of 0");
    expect_error(net.test(nullptr, done, nullptr), kRefused, "the request is null");
    expect_error(net.register_memory(link.send.pointer, nullptr, 8, out), kRefused, "not a range of memory");
    expect_error(net.deregister_memory(link.receive.pointer, region.memory), kRefused, "not registered on this comm");
    expect_error(net.close_send(link.receive.pointer), kRefused, "not one that connect returned");
    exchange(link, short_script());
  });
}

TEST(Misuse, AListenCommTakesNoRegistration) {
  with_net([](Scope&, Net& net) {
    Handle handle{};
    void* listener = nullptr;
    void* memory = nullptr;
    check(net.listen(0, handle, listener), "listen");
    expect_error(net.register_memory(listener, handle.data(), handle.size(), memory), Result::invalid_argument,
                 "Register on the comm that accept returns");
    EXPECT_EQ(memory, nullptr);
  });
}

TEST(Misuse, AFailedConnectionReturnsItsErrorEveryTimeAndLogsItSeldom) {
  with_link([](Scope& scope, Net&, const Link& link) {
    void* const receive = post_receive(link.receive, Region(scope, link.receive, 8).slot(0, 8));
    // The sender may be the first to find out.
    failure_of([&] { post_send(link.send, Region(scope, link.send, 16).slot(0, 16)); });
    EXPECT_THAT(failure_of([&] { await_request(*link.receive.net, receive); }), HasSubstr("larger than its receive"));
    bool done = false;
    for (int calls = 0; calls < 10000; ++calls)
      ASSERT_EQ(link.receive.net->test(receive, done, nullptr), Result::invalid_usage);
    const std::string log = take_log();
    EXPECT_LT(std::ranges::count(log, '\n'), 50);
    EXPECT_NE(log.find("seen 8192 times"), std::string::npos);
  });
}

TEST(Misuse, CallsBeforeInitAreRefused) {
  const auto net = Net::load();
  int count = 0;
  Handle handle{};
  void* comm = nullptr;
  EXPECT_EQ(net->devices(count), Result::invalid_usage);
  EXPECT_EQ(net->listen(0, handle, comm), Result::invalid_usage);
}

TEST(Misuse, AbortsTheProcessIfThatWasAskedFor) {
  const Variable aborts("OFI_NCCL_ABORT_ON_ERROR", "True");
  Child child([](const Channel&) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    with_net([](Scope& scope, Net& net) { const Accepting accepting(scope, net, 99); });
  });
  EXPECT_EQ(child.wait(), 128 + SIGABRT);
}

}  // namespace
}  // namespace railyard::test
