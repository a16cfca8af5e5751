// Aborts while softefa holds a write back, and lets it go afterwards.
#include <unistd.h>

#include <thread>

#include "fixture.hpp"
#include "softefa/client.hpp"
#include "softefa/cuda.hpp"
#include "support/fabric_spy.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace railyard::test {
namespace {

using namespace std::chrono_literals;
using softefa::inject;

constexpr std::size_t kLate = 20000;
constexpr std::byte kSent{1};
constexpr std::byte kReused{2};

class EfaAborts : public testing::Test {
 protected:
  void TearDown() override { inject("heal:all"); }
};
using EfaGpuAborts = EfaAborts;
using EfaFabric = EfaAborts;

struct Abort {
  enum class Call { deregister, close, close_with_borrowed_handle };

  Call call = Call::deregister;
  bool of_sender = false;
  bool in_one_communicator = true;  // With the connection that holds the same range.
  int abi = kNewestAbi;
  Memory memory = Memory::host;
};

// A connection whose ends the test closes itself, or leaves to `finalize`.
Link unscoped_link(Net& from, Net& to, int from_device, int to_device) {
  Handle handle{};
  void* listener = nullptr;
  Link link{{&from}, {&to}};
  check(to.listen(to_device, handle, listener), "listen");
  await("connecting", [&] {
    if (link.send.pointer == nullptr) check(from.connect(from_device, handle, link.send.pointer), "connect");
    if (link.receive.pointer == nullptr) check(to.accept(listener, link.receive.pointer), "accept");
    return link.send.pointer != nullptr && link.receive.pointer != nullptr;
  });
  check(to.close_listen(listener), "closeListen");
  return link;
}

Slot unscoped_slot(const Comm& comm, Memory kind, std::span<std::byte> bytes) {
  Slot slot{bytes.data(), bytes.size(), 1, nullptr};
  if (kind == Memory::host) {
    check(comm.net->register_memory(comm.pointer, slot.data, slot.size, slot.memory), "regMr");
  } else {
    const int dmabuf = export_dmabuf(bytes);
    check(comm.net->register_dmabuf(comm.pointer, slot.data, slot.size, 0, dmabuf, slot.memory), "regMrDmaBuf");
    close(dmabuf);
  }
  return slot;
}

void set_all(Memory kind, std::span<std::byte> bytes, std::byte value) {
  edit(kind, bytes, [&](auto all) { fill_with(all, value); });
}

std::size_t bytes_with(Memory kind, std::span<std::byte> bytes, std::byte value) {
  std::size_t count = 0;
  inspect(kind, bytes, [&](auto all) { count = std::ranges::count(all, value); });
  return count;
}

Result abort_end(const Abort& how, const Comm& end, const Slot& slot) {
  if (how.call == Abort::Call::deregister) return end.net->deregister_memory(end.pointer, slot.memory);
  return how.of_sender ? end.net->close_send(end.pointer) : end.net->close_receive(end.pointer);
}

void require_all(Memory kind, std::span<std::byte> bytes, std::byte value, const char* otherwise) {
  if (bytes_with(kind, bytes, value) != bytes.size()) throw std::runtime_error(otherwise);
}

// The end that aborts is on device 0 and its peer on device 1, with one engine on each for all communicators.
void abort_under_a_late_write(const Abort& how) {
  const Variable shared("OFI_NCCL_ENGINES_PER_DEVICE", "1");
  const auto own_memory = allocate(how.memory, kLate);
  const std::span own(own_memory.get(), kLate);
  const HostBytes theirs(kLate);
  take_log();
  Scope::run([&](Scope& scope) {
    Net& net = open_net(scope, how.abi);
    Net& neighbour = how.in_one_communicator ? net : open_net(scope, how.abi);
    Net& peer = open_net(scope, how.abi);
    const bool is_direct = take_log().find("efa-direct") != std::string::npos;
    const Link doomed = how.of_sender ? unscoped_link(net, peer, 0, 1) : unscoped_link(peer, net, 1, 0);
    const Link lasting = unscoped_link(peer, neighbour, 1, 0);
    const Comm& end = how.of_sender ? doomed.send : doomed.receive;
    const Slot kept = unscoped_slot(lasting.receive, how.memory, own);
    const Slot ours = how.call == Abort::Call::close_with_borrowed_handle ? kept : unscoped_slot(end, how.memory, own);
    const Slot far = unscoped_slot(how.of_sender ? doomed.receive : doomed.send, Memory::host, theirs.bytes);
    set_all(how.memory, own, kSent);
    fill_with(theirs.bytes, kSent);

    // Adverts come in order, so the sender has this one once a later receive is done.
    void* const receive = post_receive(doomed.receive, how.of_sender ? far : ours);
    exchange(doomed, Script().add({{kLate}}));
    void* awaited = how.in_one_communicator ? nullptr : post_receive(lasting.receive, kept);
    inject("silent:all");
    void* const send = post_send(doomed.send, how.of_sender ? ours : far);
    check(abort_end(how, end, ours), "the abort");
    set_all(how.memory, own, kReused);
    inject("heal:all");
    void* const late = how.of_sender ? receive : send;
    // The efa fabric tells an initiator nothing of an emulated write that its target drops.
    const auto deadline = std::chrono::steady_clock::now() + (is_direct ? 10s : 200ms);
    await("the late write", [&] {
      bool done = false;
      return peer.test(late, done, nullptr) != Result::success || done || std::chrono::steady_clock::now() > deadline;
    });
    std::this_thread::sleep_for(50ms);
    require_all(how.memory, own, kReused, "a late write landed in reused memory");
    require_all(Memory::host, theirs.bytes, kSent, "reused memory was sent");
    if (!is_direct) return;

    if (awaited == nullptr) awaited = post_receive(lasting.receive, kept);
    await_request(peer, post_send(lasting.send, unscoped_slot(lasting.send, Memory::host, theirs.bytes)));
    await_request(neighbour, awaited);
    require_all(how.memory, own, kSent, "the other connection's message is wrong");
  });
}

// Each in a process of its own, since the plugin never ends under an ABI without `finalize`.
void expect_no_late_write(const Abort& how) {
  Child child([&](const Channel&) {
    if (how.memory != Memory::host) softefa::cuda::attach();
    abort_under_a_late_write(how);
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST_F(EfaAborts, DeregisteringStopsALateWriteThoughAnotherConnectionHoldsTheRange) { expect_no_late_write({}); }
TEST_F(EfaAborts, ClosingStopsItToo) { expect_no_late_write({.call = Abort::Call::close}); }
TEST_F(EfaAborts, ClosingStopsItInAnotherCommsHandle) {
  expect_no_late_write({.call = Abort::Call::close_with_borrowed_handle});
}
TEST_F(EfaAborts, ASenderStopsReadingItsMemory) { expect_no_late_write({.of_sender = true}); }
TEST_F(EfaAborts, AnotherCommunicatorKeepsItsOpenReceive) { expect_no_late_write({.in_one_communicator = false}); }
TEST_F(EfaAborts, NoContextIsNeeded) { expect_no_late_write({.abi = 10}); }
TEST_F(EfaGpuAborts, ADmabufIsRegisteredAnewAfterItsCallerHasClosedIt) {
  expect_no_late_write({.memory = Memory::gpu_by_dmabuf});
}

// With no advert these go as tagged sends: in two segments, in three, and in the most.
constexpr std::array<std::size_t, 3> kTaggedSizes{8200, kLate, 128 << 10};

// They are done before any receive is posted. Each end's one engine has a second connection, which must outlive what
// `body` does to the first.
void with_tagged_sends(const std::function<void(const Link&)>& body) {
  const Variable shared("OFI_NCCL_ENGINES_PER_DEVICE", "1");
  const HostBytes bytes(kTaggedSizes.back());
  with_net([&](Scope& scope, Net& net) {
    const Link link = unscoped_link(net, net, 0, 1);
    const Link neighbour = link_locally(scope, net, net, 0, 1);
    exchange(link, short_script());
    Slot source = unscoped_slot(link.send, Memory::host, bytes.bytes);
    for (const std::size_t size : kTaggedSizes) {
      source.size = size;
      fill_pattern(bytes.bytes, size);
      await_request(net, post_send(link.send, source));
    }
    check(net.deregister_memory(link.send.pointer, source.memory), "deregMr");
    body(link);
    exchange(neighbour, short_script());
  });
}

TEST_F(EfaFabric, ASendNeedsNoAdvertAndOutlivesItsSender) {
  with_tagged_sends([](const Link& link) {
    check(link.send.net->close_send(link.send.pointer), "closeSend");
    const HostBytes target(1 << 20);
    const Slot slot = unscoped_slot(link.receive, Memory::host, target.bytes);
    for (const std::size_t size : kTaggedSizes) {
      void* const receive = post_receive(link.receive, slot);
      await("the message", [&] { return is_done(*link.receive.net, receive, size); });
      EXPECT_EQ(first_mismatch(target.bytes.first(size), size), size);
    }
  });
}

TEST_F(EfaFabric, AReceiverClosesOnTaggedSendsAndHurtsNobodyElse) {
  with_tagged_sends(
      [](const Link& link) { check(link.receive.net->close_receive(link.receive.pointer), "closeRecv"); });
}

// They come to 32 MiB, and the provider grows its pool by 9 MiB at a time.
TEST_F(EfaFabric, TaggedSendsThatNobodyReceivesAreFreed) {
  const HostBytes bytes(kTaggedSizes.back());
  with_net([&](Scope& outer, Net& net) {
    exchange(link_locally(outer, net, net, 0, 1), short_script());
    std::size_t before = 0;
    for (int round = 0; round < 272; ++round) {
      if (round == 16) before = current_usage().heap_bytes;
      Scope::run([&](Scope& scope) {
        const Link link = link_locally(scope, net, net, 0, 1);
        void* const memory = register_bytes(scope, link.send, bytes.bytes);
        await_request(net, post_send(link.send, {bytes.bytes.data(), bytes.bytes.size(), 1, memory}));
      });
    }
    EXPECT_LT(current_usage().heap_bytes, before + (16 << 20));
  });
}

TEST_F(EfaFabric, ATaggedSendThatIsLongerThanItsReceiveWritesNothing) {
  with_tagged_sends([](const Link& link) {
    const HostBytes target(kTaggedSizes[0] - 1);
    void* const receive = post_receive(link.receive, unscoped_slot(link.receive, Memory::host, target.bytes));
    EXPECT_THAT(failure_of([&] { await_request(*link.receive.net, receive); }), HasSubstr("larger than its receive"));
    EXPECT_TRUE(is_filled_with(target.bytes, std::byte{0}));
  });
}

// The provider reads a long emulated write from its source, and then sends a packet to say so. Its fi_close waits
// for that packet, which here is posted just after the NIC has gone silent.
TEST_F(EfaFabric, FinalizeReturnsThoughTheNicIsSilentAndTheEndpointClosesOnceItIsNot) {
  constexpr std::size_t kLong = 2 << 20;
  Child receiver([](const Channel& channel) {
    alarm(20);
    const HostBytes target(kLong);
    with_net([&](Scope& scope, Net& net) {
      const Link link = link_over(scope, net, channel);
      exchange(link, short_script());
      post_receive(link.receive, unscoped_slot(link.receive, Memory::host, target.bytes));
      channel.meet();
      channel.meet();
      std::this_thread::sleep_for(50ms);
    });
    channel.meet();
    await("the endpoint's end", [] { return with_net([](Scope&, Net&) {}), fabric_spy().objects == 0; });
  });
  const HostBytes source(kLong);
  with_net([&](Scope& scope, Net& net) {
    const Link link = link_over(scope, net, receiver.channel);
    const Link neighbour = link_locally(scope, net, net);
    exchange(link, short_script());
    receiver.channel.meet();
    inject("slow:all:10");
    post_send(link.send, unscoped_slot(link.send, Memory::host, source.bytes));
    std::this_thread::sleep_for(80ms);
    receiver.pause();
    std::this_thread::sleep_for(400ms);
    inject("silent:all");
    receiver.resume();
    receiver.channel.meet();
    EXPECT_EQ(failure_of([&] { receiver.channel.meet(); }), "no failure");
    inject("heal:all");
    EXPECT_EQ(receiver.wait(), 0);
    std::this_thread::sleep_for(50ms);  // For a tick to read the event queue.
    exchange(neighbour, short_script());
  });
}

// An engine drops a peer that has been idle for three seconds, and a stopped one has not done the same by then.
TEST_F(EfaFabric, EnginesConnectAgainAfterOnlyOneHasDroppedTheOther) {
  const auto twice = [](const Channel& channel, const std::function<void()>& between) {
    with_net([&](Scope&, Net& net) {
      const auto once = [&](Scope& scope) { exchange(link_over(scope, net, channel), short_script()); };
      Scope::run(once);
      channel.meet();
      between();
      Scope::run(once);
    });
  };
  Child peer([&](const Channel& channel) {
    alarm(20);
    twice(channel, [] {});
  });
  twice(peer.channel, [&] {
    peer.pause();
    std::this_thread::sleep_for(3200ms);
    peer.resume();
  });
  EXPECT_EQ(peer.wait(), 0);
}

}  // namespace
}  // namespace railyard::test
