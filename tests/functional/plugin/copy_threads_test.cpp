// The thread that shares the sending on tcp.
#include <unistd.h>

#include "stream.hpp"
#include "support/fabric_spy.hpp"

namespace railyard::test {
namespace {

class SendThread : public testing::Test {
 protected:
  void TearDown() override { fabric_spy().refuses_the_send_thread = false; }

  // Streams to itself until the thread has posted, and goes on with `body`.
  static void with_stream(const std::function<void(Stream&)>& body) {
    with_link([&](Scope& scope, Net&, const Link& link) {
      if (take_log().find("with threads that copy") == std::string::npos) GTEST_SKIP() << "this provider gets none";
      Stream stream(scope, link);
      const int before = fabric_spy().writes_of_the_send_thread;
      await("the thread's writes", [&] { return stream.step(), fabric_spy().writes_of_the_send_thread > before + 20; });
      body(stream);
    });
  }

 private:
  const Variable always_{"OFI_NCCL_TCP_THREAD_MIN_CPUS", "1"};
};

TEST_F(SendThread, OutlastsAShortRefusalAndLosesNothing) {
  with_stream([](Stream& stream) {
    const int before = fabric_spy().refusals;
    fabric_spy().refuses_the_send_thread = true;
    await("a refusal", [&] { return stream.step(), fabric_spy().refusals > before; });
    fabric_spy().refuses_the_send_thread = false;
    stream.end();
    drive("the stream", stream);
  });
}

TEST_F(SendThread, FailsTheConnectionOfAPeerThatGoesOnRefusing) {
  with_stream([](Stream& stream) {
    fabric_spy().refuses_the_send_thread = true;
    EXPECT_THAT(failure_of([&] { drive("the stream", stream); }),
                AllOf(HasSubstr(returned(Result::remote_error)), HasSubstr("seems to have ended")));
  });
}

TEST_F(SendThread, FailsTheWritesThatItHasForAPeerThatDies) {
  constexpr std::size_t kLarge = 64 << 20;  // More than the kernel's socket buffers, which grow to 32 MiB.
  const Script warm_up = Script().add({{100000}}, 200);
  Child peer([&](const Channel& channel) {
    with_net([&](Scope& scope, Net& net) {
      const Link link = link_over(scope, net, channel);
      exchange(link, {}, warm_up);
      const Region target(scope, link.receive, kLarge);
      std::array<void*, 4> requests{};
      for (void*& request : requests) request = post_receive(link.receive, target.slot(0, kLarge));
      bool done = false;
      check(net.test(requests[0], done, nullptr), "the test that sends the adverts");
      channel.meet();
      pause();
    });
  });
  with_net([&](Scope& scope, Net& net) {
    const Link link = link_over(scope, net, peer.channel);
    exchange(link, warm_up, {});
    peer.channel.meet();
    peer.pause();
    const Region source(scope, link.send, kLarge);
    std::array<void*, 4> requests{};
    for (void*& request : requests) request = post_send(link.send, source.slot(0, kLarge));
    peer.kill();
    for (void* request : requests)
      EXPECT_THAT(failure_of([&] { await_request(net, request); }), HasSubstr(returned(Result::remote_error)));
  });
}

}  // namespace
}  // namespace railyard::test
