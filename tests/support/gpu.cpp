#include "support/gpu.hpp"

#include <unistd.h>

#include <bit>
#include <cstring>

#include "softefa/cuda.hpp"

namespace railyard::test {
namespace {

namespace cuda = softefa::cuda;

// One allocation at a time.
void copy(std::span<const std::byte> gpu, const std::byte* host, bool writes) {
  while (!gpu.empty()) {
    const auto address = std::bit_cast<std::uint64_t>(gpu.data());
    std::uint64_t first = 0;
    std::size_t size = 0;
    cuda::must("cuMemGetAddressRange_v2", &first, &size, address);
    size = std::min(gpu.size(), first + size - address);
    const cuda::Side here{0, 0, cuda::kHostMemory, host, 0, nullptr, size};
    const cuda::Side there{0, 0, cuda::kDeviceMemory, nullptr, address, nullptr, size};
    const cuda::Copy2D job{writes ? here : there, writes ? there : here, size, 1};
    cuda::must("cuMemcpy2DAsync_v2", &job, nullptr);
    cuda::must("cuStreamSynchronize", nullptr);
    gpu = gpu.subspan(size);
    host += size;
  }
}

std::uint64_t whole_pages(std::uint64_t bytes) { return bytes + -bytes % getpagesize(); }

}  // namespace

std::shared_ptr<std::byte> allocate(Memory kind, std::size_t size) {
  if (kind == Memory::host || size == 0) {
    std::shared_ptr<std::byte> bytes(new std::byte[size], std::default_delete<std::byte[]>());
    std::memset(bytes.get(), 0, size);  // Under TSan a loop would take most of a test.
    return bytes;
  }
  std::byte* data = nullptr;
  cuda::attach();
  // CUDA packs small allocations into shared pages, of which it exports no dmabuf.
  cuda::must("cuMemAlloc_v2", &data, std::max(whole_pages(size), cuda::kGranule));
  return {data, [](std::byte* freed) { cuda::call("cuMemFree_v2", freed); }};
}

void edit_gpu(std::span<std::byte> bytes, const Editor& write) {
  const HostBytes mirror(bytes.size());
  write(mirror.bytes);
  copy(bytes, mirror.bytes.data(), true);
}

void inspect_gpu(std::span<const std::byte> bytes, const Inspector& read) {
  const HostBytes mirror(bytes.size());
  copy(bytes, mirror.bytes.data(), false);
  read(mirror.bytes);
}

int export_dmabuf(std::span<const std::byte> bytes) {
  const auto address = std::bit_cast<std::uint64_t>(bytes.data());
  const std::uint64_t first = address - address % getpagesize();
  int descriptor = -1;
  cuda::must("cuMemGetHandleForAddressRange", &descriptor, first, whole_pages(address + bytes.size()) - first, 1, 0ULL);
  return descriptor;
}

}  // namespace railyard::test
