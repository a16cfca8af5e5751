// What the stand-ins for other libraries need of the stand-in for CUDA's driver.
#pragma once

#include <cstddef>
#include <cstdint>

namespace softefa::cuda {

inline constexpr std::size_t kPage = 64 << 10;

// A new mapping that the CPU can touch, for the caller to unmap. Null unless those are pages of one allocation.
void* map_for_cpu(std::uint64_t address, std::size_t size);

}  // namespace softefa::cuda
