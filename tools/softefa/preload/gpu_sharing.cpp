// A NIC reaches GPU memory over PCIe. The device has to map it through CUDA.
#include "softefa/cuda.hpp"
#include "softefa/preload/preload.hpp"

namespace softefa {
namespace {

// Shares the allocation at `address`, and moves that to its end.
bool share_allocation(int device, std::uint32_t registration, std::uint64_t& address) {
  SharedAllocation shared{0, 0, cuda::attribute_of(address, cuda::kBufferId), {}};
  if (cuda::call("cuMemGetAddressRange_v2", &shared.address, &shared.length, address) != 0) return false;
  address = shared.address + shared.length;
  int exported = -1;
  if (cuda::attribute_of(shared.address, cuda::kHasIpcHandle) != 0) {
    if (cuda::call("cuIpcGetMemHandle", shared.ipc_handle.data(), shared.address) != 0) return false;
  } else {
    std::uint64_t allocation = 0;
    if (cuda::call("cuMemRetainAllocationHandle", &allocation, shared.address) != 0) return false;
    const int code = cuda::call("cuMemExportToShareableHandle", &exported, allocation, cuda::kByDescriptor, 0ULL);
    cuda::call("cuMemRelease", allocation);
    if (code != 0) return false;
  }
  const Request request{.kind = Request::Kind::allocation, .number = registration, .core = Bytes::of(shared)};
  return call(device, request, Descriptor(exported).get()).error == 0;
}

}  // namespace

bool is_on_gpu(std::uint64_t address) { return cuda::attribute_of(address, cuda::kMemoryType) == cuda::kDeviceMemory; }

bool share_gpu_memory(int device, std::uint32_t registration, std::uint64_t address, std::uint64_t length) {
  for (std::uint64_t next = address; next < address + length;) {
    if (!share_allocation(device, registration, next)) return false;
  }
  return true;
}

}  // namespace softefa
