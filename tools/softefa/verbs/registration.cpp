// Registering host and GPU memory.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "softefa/cuda.hpp"
#include "softefa/verbs/objects.hpp"

#undef ibv_reg_mr

namespace softefa {
namespace {

using Route = Request::Route;

// Lets the device map the GPU allocation at `address`, and moves that to its end.
bool share_allocation(Id registration, std::uint64_t& address) {
  Request request{.kind = Request::Kind::allocation, .object = registration};
  request.buffer_id = cuda::attribute_of(address, cuda::kBufferId);
  if (cuda::call("cuMemGetAddressRange_v2", &request.address, &request.length, address) != 0) return false;
  address = request.address + request.length;
  if (cuda::attribute_of(request.address, cuda::kHasIpcHandle) != 0)
    return cuda::call("cuIpcGetMemHandle", request.text.data(), request.address) == 0 && call(request).error == 0;

  std::uint64_t allocation = 0;
  int descriptor = -1;
  if (cuda::call("cuMemRetainAllocationHandle", &allocation, request.address) != 0) return false;
  const bool shared =
      cuda::call("cuMemExportToShareableHandle", &descriptor, allocation, cuda::kByDescriptor, 0ULL) == 0 &&
      call(request, descriptor).error == 0;
  close(descriptor);
  cuda::call("cuMemRelease", allocation);
  return shared;
}

ibv_mr* refuse(int error) {
  errno = error;
  return nullptr;
}

ibv_mr* register_range(ibv_pd* domain, std::uint64_t address, std::size_t length, int access, Route route) {
  const Reply reply = call({.kind = Request::Kind::registration,
                            .object = domain->handle,
                            .address = address,
                            .length = length,
                            .access = static_cast<std::uint32_t>(access),
                            .route = route});
  if (reply.error != 0) return nullptr;
  auto* made = new ibv_mr{domain->context, domain,      std::bit_cast<void*>(address), length, reply.object,
                          reply.object,    reply.object};
  for (std::uint64_t next = address; route != Route::host && next < address + length;) {
    if (share_allocation(reply.object, next)) continue;
    ibv_dereg_mr(made);
    return refuse(EFAULT);
  }
  return made;
}

bool is_on_gpu(std::uint64_t address) { return cuda::attribute_of(address, cuda::kMemoryType) == cuda::kDeviceMemory; }

}  // namespace
}  // namespace softefa

using namespace softefa;

extern "C" {

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* data, std::size_t length, int access) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  return register_range(domain, address, length, access, is_on_gpu(address) ? Route::peer_memory : Route::host);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* data, std::size_t length, std::uint64_t remote, unsigned access) {
  if (remote != reinterpret_cast<std::uintptr_t>(data)) return refuse(EOPNOTSUPP);
  return ibv_reg_mr(domain, data, length, static_cast<int>(access));
}

// Only a kernel can look into a dmabuf. We hold it to the kernel's rules, and find its memory by the address.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t length, std::uint64_t address,
                          int descriptor, int access) {
  const off_t size = lseek(descriptor, 0, SEEK_END);
  if (size < 0) return refuse(EBADF);
  if (offset + length > static_cast<std::uint64_t>(size) || (address - offset) % getpagesize() != 0)
    return refuse(EINVAL);
  return is_on_gpu(address) ? register_range(domain, address, length, access, Route::dmabuf) : refuse(EOPNOTSUPP);
}

int ibv_dereg_mr(ibv_mr* registration) { return destroy(registration, registration->handle); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
