// GPU memory. These run under softefa, on its stand-in for a GPU or on a real one.
#include <unistd.h>

#include <atomic>
#include <bit>
#include <thread>

#include "fixture.hpp"
#include "softefa/client.hpp"
#include "softefa/cuda.hpp"
#include "support/fabric_spy.hpp"
#include "support/pattern.hpp"

namespace railyard::test {
namespace {

namespace cuda = softefa::cuda;
using softefa::inject;
using testing::ContainsRegex;

class Gpu : public testing::Test {
 protected:
  void SetUp() override { cuda::attach(); }
  void TearDown() override { inject("heal:all"); }
};

void with_gpu_link(const std::function<void(Scope&, const Link&)>& body, Memory from = Memory::gpu,
                   Memory to = Memory::gpu) {
  with_link([&](Scope& scope, Net&, Link link) {
    link.send.memory = from;
    link.receive.memory = to;
    body(scope, link);
  });
}

// Sends a pattern from one registered range to another, and says whether it shows there.
bool carries(const Link& link, const Slot& source, const Slot& target, std::uint64_t pattern, bool flushes = true) {
  edit(link.send.memory, {static_cast<std::byte*>(source.data), source.size},
       [&](auto bytes) { fill_pattern(bytes, pattern); });
  void* receive = post_receive(link.receive, target);
  await_request(*link.send.net, post_send(link.send, source));
  await_request(*link.receive.net, receive);
  if (flushes) flush(link.receive, {&target, 1});
  bool shows = false;
  inspect(link.receive.memory, {static_cast<std::byte*>(target.data), source.size},
          [&](auto bytes) { shows = first_mismatch(bytes, pattern) == bytes.size(); });
  return shows;
}

Slot registered(Scope& scope, Comm comm, std::span<std::byte> bytes) {
  return {bytes.data(), bytes.size(), 0, register_bytes(scope, comm, bytes)};
}

// Addresses with an allocation of its own behind each granule, as ncclMemAlloc and growing allocators make them.
class Segments {
 public:
  explicit Segments(std::size_t count)
      : bytes(std::bit_cast<std::byte*>(cuda::reserve(count * cuda::kGranule)), count * cuda::kGranule) {
    for (std::size_t number = 0; number < count; ++number) fill(number);
  }
  Segments(const Segments&) = delete;
  Segments& operator=(const Segments&) = delete;
  ~Segments() {
    for (std::size_t at = 0; at < bytes.size(); at += cuda::kGranule)
      cuda::call("cuMemUnmap", &bytes[at], cuda::kGranule);
    cuda::call("cuMemAddressFree", bytes.data(), bytes.size());
  }

  void free_and_allocate_again(std::size_t number) {
    cuda::must("cuMemUnmap", &bytes[number * cuda::kGranule], cuda::kGranule);
    fill(number);
  }

  const std::span<std::byte> bytes;

 private:
  void fill(std::size_t number) {
    const cuda::AllocationProperties properties;
    std::uint64_t allocation = 0;
    cuda::must("cuMemCreate", &allocation, cuda::kGranule, &properties, 0ULL);
    cuda::map(allocation, std::bit_cast<std::uint64_t>(&bytes[number * cuda::kGranule]), cuda::kGranule);
  }
};

int offered_kinds() {
  Properties properties{};
  with_net([&](Scope&, Net& net) { check(net.properties(0, properties), "getProperties"); });
  return properties.pointer_support;
}

TEST_F(Gpu, OnlyWhatWorksIsOffered) {
  EXPECT_EQ(offered_kinds(), 7);
  {
    const Variable off("OFI_NCCL_DISABLE_DMABUF", "1");
    EXPECT_EQ(offered_kinds(), 3);
  }
  inject("no-dmabuf:all");
  EXPECT_EQ(offered_kinds(), 3);
  EXPECT_THAT(take_log(), HasSubstr("works by address. Not by dmabuf: cannot register"));
  with_gpu_link(
      [](Scope& scope, const Link& link) {
        EXPECT_THAT(failure_of([&] { const Region region(scope, link.send, 8); }),
                    HasSubstr("by dmabuf is not offered"));
      },
      Memory::gpu_by_dmabuf);

  inject("no-peer-memory:all");
  testing::internal::CaptureStderr();
  EXPECT_EQ(Net::load()->init(), Result::system_error);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), ContainsRegex("cannot start: no GPUDirect RDMA.*EFA driver"));
  const Variable quiet("OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK", "1");
  testing::internal::CaptureStderr();
  EXPECT_EQ(offered_kinds(), 1);
  with_link([](Scope&, Net&, const Link& link) { exchange(link, short_script()); });
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Gpu, EveryMessageGoesBetweenHostAndGpu) {
  const auto check_all = [](Scope&, const Link& link) { exchange(link, varied_script(1)); };
  with_gpu_link(check_all, Memory::host, Memory::gpu_by_dmabuf);
  with_gpu_link(check_all, Memory::gpu, Memory::host);
}

// More than there are packets to stage them in, so that the rest must wait.
TEST_F(Gpu, MessagesThatComeBeforeTheirReceivesAreDelivered) {
  with_gpu_link([](Scope& scope, const Link& link) {
    const Script script = Script{{}, 1, 32}.add({{8000}}, 32);
    Link second = link_locally(scope, *link.send.net, *link.receive.net);
    second.receive.memory = Memory::gpu;
    Sending from_host(scope, second.send, script);
    Sending from_gpu(scope, link.send, script);
    drive("sending with no receive", from_host);
    from_gpu.step();
    Receiving first_in(scope, link.receive, script);
    Receiving second_in(scope, second.receive, script);
    drive("receiving", from_gpu, first_in, second_in);
  });
}

// libfabric promises the order of LL128's lines for writes, and has no such promise for reads.
TEST_F(Gpu, AnEagerMessageTravelsInTheBulkClassAndEntersByAWrite) {
  with_gpu_link([](Scope& scope, const Link& link) {
    const Slot source = Region(scope, link.send, 4096).slot(0, 4096);
    const Slot target = Region(scope, link.receive, 4096).slot(0, 4096);
    fabric_spy().reads = fabric_spy().writes = fabric_spy().low_latency_messages = 0;
    await_request(*link.send.net, post_send(link.send, source));
    EXPECT_EQ(fabric_spy().low_latency_messages, 0);
    EXPECT_EQ(fabric_spy().writes, 0);
    EXPECT_EQ(await_request(*link.receive.net, post_receive(link.receive, target)), 4096);
    EXPECT_EQ(fabric_spy().writes, 1);
    EXPECT_EQ(fabric_spy().reads, 0);
  });
}

TEST_F(Gpu, AFlushCoversEveryRailThatDelivered) {
  const Variable rails("OFI_NCCL_MIN_STRIPE_SIZE", "4k");
  inject("lag:all");
  with_gpu_link(
      [](Scope& scope, const Link& link) {
        const Region from(scope, link.send, 64 << 10);
        const Region to(scope, link.receive, 64 << 10);
        std::uint64_t pattern = 0;
        for (const std::size_t size : {8, 8, 5000, 20000, 64 << 10})
          EXPECT_TRUE(carries(link, from.slot(0, size), to.slot(0, size), ++pattern)) << size;
        void* request = &pattern;
        const Slot slot = to.slot(0, 8);
        check(link.receive.net->iflush(link.receive.pointer, {&slot, 1}, request), "iflush");
        EXPECT_EQ(request, nullptr) << "nothing has come since the last flush";
        EXPECT_FALSE(carries(link, from.slot(0, 20000), to.slot(0, 20000), ++pattern, false));
      },
      Memory::host);
}

TEST_F(Gpu, AFlushMakesNoReadIfItIsCudasOrTurnedOff) {
  for (const char* setting : {"OFI_NCCL_CUDA_FLUSH_ENABLE", "OFI_NCCL_GDR_FLUSH_DISABLE"}) {
    const Variable chosen(setting, "1");
    with_gpu_link([&](Scope& scope, const Link& link) {
      const Slot target = Region(scope, link.receive, 20000).slot(0, 20000);
      EXPECT_TRUE(carries(link, Region(scope, link.send, 20000).slot(0, 20000), target, 1, false));
      void* request = &scope;
      check(link.receive.net->iflush(link.receive.pointer, {&target, 1}, request), "iflush");
      EXPECT_EQ(request, nullptr) << setting;
      // On a thread with no context CUDA cannot flush, and the NIC must.
      std::thread([&] { link.receive.net->iflush(link.receive.pointer, {&target, 1}, request); }).join();
      EXPECT_EQ(request != nullptr, std::string_view(setting).ends_with("ENABLE"));
    });
  }
}

TEST_F(Gpu, RangesMayNestOverlapAndSpanSegmentsAtAnyAlignment) {
  for (const Memory kind : {Memory::gpu, Memory::gpu_by_dmabuf}) {
    const Segments memory(3);
    with_gpu_link(
        [&](Scope& scope, const Link& link) {
          const Region from(scope, link.send, 5 << 20);
          const Slot overlapping = registered(scope, link.receive, memory.bytes.subspan((2 << 20) - 77, 3 << 20));
          const Slot nested = registered(scope, link.receive, memory.bytes.subspan((4 << 20) - 3, 13));
          Scope::run([&](Scope& inner) {
            const Slot wide = registered(inner, link.receive, memory.bytes.subspan(1, 5 << 20));
            EXPECT_TRUE(carries(link, from.slot(0, wide.size), wide, 1));
          });
          EXPECT_TRUE(carries(link, from.slot(5, overlapping.size), overlapping, 2));
          EXPECT_TRUE(carries(link, from.slot(9, nested.size), nested, 3));
        },
        kind, kind);
  }
}

// The old registration lives on, as a CUDA graph's does, and still leads to the old pages.
TEST_F(Gpu, AnAddressThatIsHandedOutAgainGetsANewRegistration) {
  Segments memory(2);
  with_gpu_link([&](Scope& scope, const Link& link) {
    const Slot source = Region(scope, link.send, memory.bytes.size()).slot(0, memory.bytes.size());
    Slot target = registered(scope, link.receive, memory.bytes);
    for (const std::size_t segment : {0, 1}) {
      EXPECT_EQ(registered(scope, link.receive, memory.bytes).memory, target.memory);
      memory.free_and_allocate_again(segment);
      target = registered(scope, link.receive, memory.bytes);
      EXPECT_TRUE(carries(link, source, target, segment));
    }
  });
}

TEST_F(Gpu, ARegistrationServesACommunicatorsConnectionsAndTellsWhatItCarried) {
  const int before = fabric_spy().registrations;
  const auto memory = allocate(Memory::gpu, 1 << 20);
  const std::span bytes(memory.get(), 1 << 20);
  with_net([&](Scope& scope, Net& net) {
    Link link = link_locally(scope, net, net);
    link.send.memory = link.receive.memory = Memory::gpu;
    const Slot sent = registered(scope, link.send, bytes);
    const int with_one = fabric_spy().registrations;
    const Slot received = registered(scope, link.receive, bytes);
    EXPECT_EQ(fabric_spy().registrations, with_one);
    for (const std::size_t size : {100, 300000})
      EXPECT_TRUE(carries(link, {sent.data, size, 0, sent.memory}, {&bytes[500000], size, 0, received.memory}, size));
    void* forgotten = nullptr;
    check(link.send.net->register_memory(link.send.pointer, bytes.data(), 4096, forgotten, nccl::kPointerCuda),
          "regMr");
  });
  const std::string at = fmt::format(" bytes of GPU memory at {}", static_cast<void*>(bytes.data()));
  EXPECT_THAT(take_log(),
              AllOf(ContainsRegex("REG [^ ]* released 1048576" + at +
                                  ": registrations 2, cache hits 1, sent 300100 and received 300100 bytes"),
                    HasSubstr("released 4096" + at + ": registrations 1, cache hits 0, it carried nothing")));
  EXPECT_EQ(fabric_spy().registrations, before);
}

TEST_F(Gpu, WrongMemoryIsRefusedAndTheConnectionLives) {
  with_gpu_link([](Scope& scope, const Link& link) {
    std::array<std::byte, 64> on_host{};
    EXPECT_THAT(failure_of([&] { register_bytes(scope, link.send, on_host); }), HasSubstr("CUDA does not know them"));
    const Region region(scope, link.send, 4096);
    EXPECT_THAT(failure_of([&] { post_send(link.send, region.slot(4000, 97)); }),
                HasSubstr(fmt::format("97 bytes at {} are outside their handle's 4096 bytes at {}",
                                      region.slot(4000, 0).data, region.slot(0, 0).data)));
    const int dmabuf = export_dmabuf(region.bytes);
    for (const auto& [size, offset] : {std::pair{1 << 20, 0}, {8, 3}}) {
      void* handle = nullptr;
      const Result result =
          link.send.net->register_dmabuf(link.send.pointer, region.bytes.data(), size, offset, dmabuf, handle);
      EXPECT_THAT(failure_of([&] { check(result, "regMrDmaBuf"); }), HasSubstr("The dmabuf must cover them"));
    }
    close(dmabuf);
    exchange(link, short_script());
  });
}

// One thread is held inside libfabric's registration for as long as another takes to register and send.
TEST_F(Gpu, ASlowRegistrationStallsNothing) {
  with_gpu_link([](Scope& scope, const Link& link) {
    const auto memory = allocate(Memory::gpu, 4096);
    fabric_spy().hold = FabricSpy::Hold::next_registration;
    std::jthread slow([&] {
      cuda::attach();
      register_bytes(scope, link.send, {memory.get(), 4096});
    });
    await("the registration to start", [] { return fabric_spy().hold == FabricSpy::Hold::holding; });
    exchange(link, short_script());
    fabric_spy().hold = FabricSpy::Hold::none;
  });
}

TEST_F(Gpu, AnAbortWithDeliveriesAndFlushesInFlightLeavesNothing) {
  const int before = fabric_spy().objects;
  with_gpu_link([](Scope& scope, const Link& link) {
    Link doomed = link_locally(scope, *link.send.net, *link.receive.net);
    doomed.receive.memory = Memory::gpu;
    const Slot source = Region(scope, doomed.send, 64).slot(0, 64);
    const auto memory = allocate(Memory::gpu, 64);
    Scope::run([&](Scope& inner) {
      const Slot target = registered(inner, doomed.receive, {memory.get(), 64});
      await_request(*doomed.send.net, post_send(doomed.send, source));
      EXPECT_FALSE(carries(doomed, source, target, 1, false)) << "that was the earlier message";
      inject("silent:all");
      void* request = nullptr;
      check(doomed.receive.net->iflush(doomed.receive.pointer, {&target, 1}, request), "iflush");
      EXPECT_NE(request, nullptr);
      post_receive(doomed.receive, target);
    });
    inject("heal:all");
    exchange(link, short_script());
  });
  EXPECT_EQ(fabric_spy().objects, before);
}

}  // namespace
}  // namespace railyard::test
