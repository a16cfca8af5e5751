// Communicators that are aborted from several threads at once, with requests in flight. Each test prints its longest
// call.
#include <unistd.h>

#include <barrier>
#include <cstdio>
#include <future>
#include <list>

#include "stream.hpp"

namespace railyard::test {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 4;
constexpr std::size_t kSize = 4 << 20;
constexpr std::size_t kInFlight = 4;

// Sends and receives on all links until they fail, and then stays.
void flood(const Channel& channel) {
  with_net([&](Scope& scope, Net& net) {
    std::list<Sending> senders;
    std::list<Receiving> receivers;
    for (int count = 0; count < kThreads; ++count) {
      const Link link = link_over(scope, net, channel);
      senders.emplace_back(scope, link.send, Script().add({{kSize}}, kInFlight));
      receivers.emplace_back(scope, link.receive, Script().add({{kSize}}, kInFlight));
    }
    channel.meet();
    const auto has_failed = [](auto& side) { return failure_of([&] { side.step(); }) != "no failure"; };
    await("the end", [&] {
      senders.remove_if(has_failed);
      receivers.remove_if(has_failed);
      return false;
    });
  });
}

// One communicator, from its connect to its abort. Returns how long that took.
Stream::Clock::duration abort_one(const Channel& channel, std::span<std::byte> bytes, std::promise<void>& connected,
                                  std::barrier<>& all) {
  Stream::Clock::time_point start;
  with_net([&](Scope& scope, Net& net) {
    const Link link = link_over(scope, net, channel);
    connected.set_value();
    all.arrive_and_wait();
    Scope::run([&](Scope& registered) {
      void* const target = register_bytes(registered, link.receive, bytes.subspan(kSize));
      for (std::size_t number = 1; number <= kInFlight; ++number)
        post_receive(link.receive, {&bytes[number * kSize], kSize, 0, target});
      post_send(link.send, {bytes.data(), kSize, 0, register_bytes(registered, link.send, bytes.first(kSize))});
      all.arrive_and_wait();
      all.arrive_and_wait();
      start = Stream::Clock::now();
    });
    fill_with(bytes, std::byte{0});
  });
  return Stream::Clock::now() - start;
}

void abort_all(const std::function<void(Child&)>& just_before) {
  const Variable none_shared("OFI_NCCL_ENGINES_PER_DEVICE", "8");
  Child peer(flood);
  constexpr std::size_t kEach = (kInFlight + 1) * kSize;
  const HostBytes buffers(kThreads * kEach);
  with_link([&](Scope& scope, Net&, const Link& link) {
    Stream bystander(scope, link);
    std::barrier all(kThreads + 1);
    std::vector<std::future<Stream::Clock::duration>> aborts;
    std::array<std::promise<void>, kThreads> connected;
    for (int number = 0; number < kThreads; ++number) {
      aborts.push_back(std::async(std::launch::async, [&, number] {
        return abort_one(peer.channel, buffers.bytes.subspan(number * kEach, kEach), connected[number], all);
      }));
      connected[number].get_future().wait();
    }
    peer.channel.meet();
    all.arrive_and_wait();
    all.arrive_and_wait();
    just_before(peer);
    all.arrive_and_wait();
    Stream::Clock::duration longest{};
    for (auto& abort : aborts) {
      await("an abort", [&] { return bystander.step(), abort.wait_for(0s) == std::future_status::ready; });
      longest = std::max(longest, abort.get());
    }
    std::printf("longest abort: %.0f ms\n", std::chrono::duration<double, std::milli>(longest).count());
    bystander.end();
    drive("the bystander", bystander);
    exchange(link_locally(scope, open_net(scope), open_net(scope)), short_script());
  });
  EXPECT_TRUE(is_filled_with(buffers.bytes, std::byte{0}));
}

TEST(Aborts, WhileThePeerIsStillSendingSpareMemoryAndOtherCommunicators) {
  abort_all([](Child&) {});
}

TEST(Aborts, AfterThePeerHasGoneSpareMemoryAndOtherCommunicators) {
  abort_all([](Child& peer) { peer.kill(); });
}

}  // namespace
}  // namespace railyard::test
