// The device's access to the GPU memory of other processes. It maps their allocations and uses the GPU's copy engines.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "softefa/interface.hpp"

namespace softefa {

// Like pinned pages, it stays what it was even if its process frees it and gets the same address again.
class GpuAllocation {
 public:
  // By its descriptor, or without one by its IPC handle. Throws if CUDA refuses.
  GpuAllocation(const SharedAllocation& shared, int descriptor);
  GpuAllocation(const GpuAllocation&) = delete;
  GpuAllocation& operator=(const GpuAllocation&) = delete;
  ~GpuAllocation();

  const std::uint64_t address;  // In its own process.
  const std::uint64_t length;
  std::uint64_t here = 0;

 private:
  const bool by_descriptor_;
};

// In the order of their addresses, with no gaps.
using GpuAllocations = std::vector<std::shared_ptr<GpuAllocation>>;

void read_gpu(const GpuAllocations& all, std::uint64_t address, std::span<std::byte> bytes);
// With `in_order`, the last 8 bytes of each whole, aligned 128 show only after the rest of them.
void write_gpu(const GpuAllocations& all, std::uint64_t address, std::span<const std::byte> bytes, bool in_order);

}  // namespace softefa
