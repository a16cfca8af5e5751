// The device's access to GPU memory, and the stand-ins. It runs under `softefa --gpu --gdrcopy p6-b200`, audited.
#include "support/gpu.hpp"

#include <gmock/gmock.h>

#include "softefa/cuda.hpp"
#include "softefa/port.hpp"

namespace softefa {
namespace {

constexpr std::size_t kPage = 64 << 10;

// Two allocations side by side, made as NCCL makes its signals. The port reads into them, from just before they meet.
class Window {
 public:
  static constexpr std::size_t kStart = cuda::kGranule - kPage;

  explicit Window(Port& port, int handle_types = cuda::kByDescriptor) {
    cuda::attach();
    address = cuda::reserve(2 * cuda::kGranule);
    int (*create)(std::uint64_t*, std::size_t, const cuda::AllocationProperties*, std::uint64_t) = nullptr;
    cuda::must("cuGetProcAddress_v2", "cuMemCreate", &create, 10020, 0ULL, nullptr);
    const cuda::AllocationProperties properties{.handle_types = handle_types};
    for (const std::uint64_t place : {address, address + cuda::kGranule}) {
      std::uint64_t allocation = 0;
      EXPECT_EQ(create(&allocation, cuda::kGranule, &properties, 0), 0);
      cuda::map(allocation, place, cuda::kGranule);
    }
    region_ = (ibv_reg_mr)(port.domain, std::bit_cast<void*>(address), 2 * cuda::kGranule, kAllAccess);
    if (region_ == nullptr) throw std::runtime_error("cannot register the window");
    port.card.address = address + kStart;
    port.card.key = region_->lkey;
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() { ibv_dereg_mr(region_); }

  // How many bytes from the start are those of the first port's.
  std::size_t arrived() const {
    std::size_t count = 0;
    test::inspect_gpu({std::bit_cast<const std::byte*>(address + kStart), 4 * kPage},
                      [&](auto bytes) { count = test::first_mismatch(bytes, 1); });
    return count;
  }

  std::uint64_t address = 0;

 private:
  ibv_mr* region_ = nullptr;
};

template <class Result = int, class... Arguments>
Result gdr(const char* name, Arguments... arguments) {
  void* library = dlopen("libgdrapi.so.2", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

TEST(Gpu, AReadLandsAcrossAllocationsThatAreNotShareable) {
  Ports ports;
  const Window window(ports.b, 0);
  EXPECT_EQ(ports.b.run(Verb::read, 2 * kPage), Status::ok);
  EXPECT_EQ(window.arrived(), 2 * kPage);
}

TEST(Gpu, WhatAReadBringsLagsUntilTheNicReadsTheGpu) {
  Ports ports;
  const Window window(ports.b);
  inject("lag:1");
  EXPECT_EQ(ports.b.run(Verb::read, 8), Status::ok);
  EXPECT_EQ(window.arrived(), 0);
  ports.a.peer = ports.b.card;
  EXPECT_EQ(ports.a.run(Verb::read, 8), Status::ok);
  EXPECT_EQ(window.arrived(), 8);
}

TEST(Gpu, GdrCopyMapsWholePagesOfOneAllocation) {
  Ports ports;
  const Window window(ports.b);
  void* driver = gdr<void*>("gdr_open");
  const std::uint64_t page = window.address + Window::kStart;
  std::uint64_t handle = 0;
  EXPECT_EQ(gdr("gdr_pin_buffer_v2", driver, page, 2 * kPage, 0U, &handle), EINVAL);
  EXPECT_EQ(gdr("gdr_pin_buffer_v2", driver, page - kPage / 2, kPage, 0U, &handle), EINVAL);
  ASSERT_EQ(gdr("gdr_pin_buffer_v2", driver, page, kPage, 0U, &handle), 0);
  std::byte* mapped = nullptr;
  ASSERT_EQ(gdr("gdr_map", driver, handle, &mapped, kPage), 0);
  test::fill_pattern({mapped, kPage}, 1);
  EXPECT_EQ(window.arrived(), kPage);
  EXPECT_EQ(gdr("gdr_unmap", driver, handle, mapped, kPage) + gdr("gdr_unpin_buffer", driver, handle), 0);
}

}  // namespace
}  // namespace softefa
