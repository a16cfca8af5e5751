// A CUDA driver for machines with no GPU. Its memory is mapped with no access, so a CPU that touches it crashes, and
// only its own copies reach the bytes. It has what softefa, the plugin and the tests call, and runs no kernel.
// NOLINTBEGIN(readability-identifier-naming): CUDA chooses these names.
#include "softefa/gpu/driver.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "softefa/cuda.hpp"
#include "softefa/interface.hpp"

namespace softefa::cuda {
namespace {

using Address = std::uint64_t;
using Handle = std::uint64_t;  // Of an allocation: a descriptor of its file.

constexpr int kInvalidValue = 1;
constexpr int kNoContext = 201;
constexpr mode_t kUnshared = 0600;  // The mode of the file of an allocation that cannot be exported.

struct Mapping {
  Address address;
  std::size_t size;
  int file;
  std::byte* bytes;  // The same memory, where it can be touched.
  std::uint64_t id;
  bool has_ipc_handle;
};

struct SharedFile {
  pid_t process;
  int file;
  std::size_t size;
};

std::mutex mutex;
auto& mappings = *new std::map<Address, Mapping>;
std::uint64_t last_id = 0;
thread_local void* current_context = nullptr;

std::optional<Mapping> mapping_at(Address address) {
  const std::lock_guard lock(mutex);
  auto after = mappings.upper_bound(address);
  if (after == mappings.begin()) return std::nullopt;
  const Mapping& mapping = (--after)->second;
  return address - mapping.address < mapping.size ? std::optional(mapping) : std::nullopt;
}

int make_file(std::size_t size) {
  const int file = memfd_create("gpu", MFD_CLOEXEC);
  return ftruncate(file, static_cast<off_t>(size)) == 0 ? file : -1;
}

// At the start of a GPU's page.
Address reserve_addresses(std::size_t size) {
  size += -size % getpagesize();
  auto* const more = static_cast<std::byte*>(
      mmap(nullptr, size + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const std::size_t before = -std::bit_cast<Address>(more) % kPage;
  munmap(more, before);
  munmap(more + before + size, kPage - before);
  return std::bit_cast<Address>(more + before);
}

// Takes over the file.
int add(Address address, std::size_t size, int file, bool has_ipc_handle) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (bytes == MAP_FAILED) return kInvalidValue;
  const std::lock_guard lock(mutex);
  mappings[address] = {address, size, file, static_cast<std::byte*>(bytes), ++last_id, has_ipc_handle};
  return 0;
}

int remove(Address address, bool frees_addresses) {
  const std::lock_guard lock(mutex);
  const auto removed = mappings.extract(address);
  if (!removed) return kInvalidValue;
  munmap(removed.mapped().bytes, removed.mapped().size);
  if (frees_addresses) munmap(std::bit_cast<void*>(address), removed.mapped().size);
  return close(removed.mapped().file);
}

// Null unless it is all in one allocation.
std::byte* bytes_of(const Side& side, std::size_t size) {
  if (side.memory == kHostMemory) return static_cast<std::byte*>(const_cast<void*>(side.host));
  const auto mapping = mapping_at(side.device);
  const std::size_t offset = mapping ? side.device - mapping->address : 0;
  return mapping && size <= mapping->size - offset ? mapping->bytes + offset : nullptr;
}

template <class T>
int give(T* out, std::type_identity_t<T> value) {
  *out = value;
  return 0;
}

}  // namespace

void* map_for_cpu(Address address, std::size_t size) {
  const auto mapping = mapping_at(address);
  if (!mapping || address % kPage != 0) return nullptr;
  const std::size_t offset = address - mapping->address;
  if (offset + size > mapping->size + -mapping->size % kPage) return nullptr;
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, mapping->file, static_cast<off_t>(offset));
  return bytes == MAP_FAILED ? nullptr : bytes;
}

extern "C" {

int cuGetErrorName(int /*code*/, const char** name) { return give(name, "an error of softefa's GPU"); }
int cuDeviceGetCount(int* count) {
  const char* all = std::getenv(kGpusVariable);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = all == nullptr ? 1 : std::atoi(all);
  if (visible == nullptr) return 0;
  const std::string_view list = visible;
  return give(count, std::min(*count, list.empty() ? 0 : static_cast<int>(std::ranges::count(list, ',')) + 1));
}
// The real one crashes too, in a child of a process in which it has failed.
int cuInit(unsigned /*flags*/) {
  constexpr int kNoDevice = 100;
  static pid_t failed_in = 0;
  if (failed_in != 0 && failed_in != getpid()) std::abort();
  int count = 0;
  if (cuDeviceGetCount(&count) == 0 && count > 0) return 0;
  failed_in = getpid();
  return kNoDevice;
}
int cuDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) { return give(value, 1); }
int cuDevicePrimaryCtxRetain(void** context, int /*device*/) { return give(context, &last_id); }
int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }
int cuCtxSetCurrent(void* context) { return give(&current_context, context); }
int cuCtxGetCurrent(void** context) { return give(context, current_context); }
int cuCtxGetDevice(int* device) { return current_context == nullptr ? kNoContext : give(device, 0); }
int cuThreadExchangeStreamCaptureMode(int* mode) { return give(mode, 0); }
int cuFlushGPUDirectRDMAWrites(int /*target*/, int /*scope*/) { return current_context == nullptr ? kNoContext : 0; }
int cuStreamCreate(void** stream, unsigned /*flags*/) { return give(stream, nullptr); }
int cuStreamSynchronize(void* /*stream*/) { return 0; }
int cuStreamDestroy_v2(void* /*stream*/) { return 0; }
int cuMemAllocHost_v2(void** data, std::size_t size) { return give(data, std::malloc(size)); }

int cuMemAlloc_v2(Address* address, std::size_t size) {
  if (current_context == nullptr) return kNoContext;
  size += -size % getpagesize();  // A registration may cover whole pages.
  return add(*address = reserve_addresses(size), size, make_file(size), true);
}
int cuMemFree_v2(Address address) { return remove(address, true); }

int cuMemAddressReserve(Address* address, std::size_t size, std::size_t /*alignment*/, Address /*hint*/,
                        Handle /*flags*/) {
  return give(address, reserve_addresses(size));
}
int cuMemAddressFree(Address address, std::size_t size) { return munmap(std::bit_cast<void*>(address), size); }
int cuMemCreate(Handle* handle, std::size_t size, const AllocationProperties* properties, Handle /*flags*/) {
  const int file = make_file(size);
  if ((properties->handle_types & kByDescriptor) == 0) fchmod(file, kUnshared);
  return give(handle, file);
}
int cuMemRelease(Handle handle) { return close(static_cast<int>(handle)); }
int cuMemMap(Address address, std::size_t size, std::size_t /*offset*/, Handle handle, Handle /*flags*/) {
  return add(address, size, dup(static_cast<int>(handle)), false);
}
int cuMemSetAccess(Address /*address*/, std::size_t /*size*/, const void* /*access*/, std::size_t /*count*/) {
  return 0;
}
int cuMemUnmap(Address address, std::size_t /*size*/) { return remove(address, false); }

int cuMemRetainAllocationHandle(Handle* handle, Address address) {
  const auto mapping = mapping_at(address);
  return mapping ? give(handle, dup(mapping->file)) : kInvalidValue;
}
int cuMemExportToShareableHandle(int* file, Handle handle, int /*type*/, Handle /*flags*/) {
  struct stat status {};
  if (fstat(static_cast<int>(handle), &status) != 0 || (status.st_mode & ACCESSPERMS) == kUnshared)
    return kInvalidValue;
  return give(file, dup(static_cast<int>(handle)));
}
int cuMemImportFromShareableHandle(Handle* handle, std::intptr_t file, int /*type*/) {
  return give(handle, dup(static_cast<int>(file)));
}

int cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  const auto mapping = mapping_at(address);
  if (!mapping) return kInvalidValue;
  const SharedFile shared{getpid(), mapping->file, mapping->size};
  std::memcpy(handle, &shared, sizeof shared);
  return 0;
}
int cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned /*flags*/) {
  SharedFile shared{};
  std::memcpy(&shared, &handle, sizeof shared);
  const std::string path = "/proc/" + std::to_string(shared.process) + "/fd/" + std::to_string(shared.file);
  return add(*address = reserve_addresses(shared.size), shared.size, open(path.c_str(), O_RDWR | O_CLOEXEC), true);
}
int cuIpcCloseMemHandle(Address address) { return remove(address, true); }

int cuMemGetHandleForAddressRange(int* file, Address address, std::size_t size, int /*type*/, Handle flags) {
  // Only a GPU with a link to its CPU besides PCIe has a choice of mapping, and there a NIC needs the one over PCIe.
  constexpr Handle kOverPcie = 1;
  if (flags != (std::getenv(kCoherentVariable) != nullptr ? kOverPcie : 0)) return kNotSupported;
  if (!mapping_at(address) || (address | size) % getpagesize() != 0) return kInvalidValue;
  return give(file, make_file(size));
}

int cuMemGetAddressRange_v2(Address* first, std::size_t* size, Address address) {
  if (current_context == nullptr) return kNoContext;
  const auto mapping = mapping_at(address);
  return mapping ? give(first, mapping->address) + give(size, mapping->size) : kInvalidValue;
}

int cuPointerGetAttribute(void* value, int attribute, Address address) {
  const auto mapping = mapping_at(address);
  if (!mapping) return kInvalidValue;
  if (attribute == kBufferId) return give(static_cast<std::uint64_t*>(value), mapping->id);
  const int has_ipc_handle = mapping->has_ipc_handle ? 1 : 0;
  return give(static_cast<int*>(value), attribute == kMemoryType     ? kDeviceMemory
                                        : attribute == kHasIpcHandle ? has_ipc_handle
                                                                     : 0);
}
int cuPointerGetAttributes(unsigned count, const int* attributes, void** values, Address address) {
  for (unsigned number = 0; number < count; ++number)
    cuPointerGetAttribute(values[number], attributes[number], address);
  return 0;
}

int cuMemcpy2DAsync_v2(const Copy2D* copy, void* /*stream*/) {
  const std::byte* from = bytes_of(copy->from, (copy->height - 1) * copy->from.pitch + copy->width);
  std::byte* to = bytes_of(copy->to, (copy->height - 1) * copy->to.pitch + copy->width);
  if (from == nullptr || to == nullptr) return kInvalidValue;
  for (std::size_t line = 0; line < copy->height; ++line)
    std::memcpy(to + line * copy->to.pitch, from + line * copy->from.pitch, copy->width);
  return 0;
}
int cuMemcpyHtoDAsync_v2(Address address, const void* host, std::size_t size, void* stream) {
  const Copy2D copy{
      {0, 0, kHostMemory, host, 0, nullptr, size}, {0, 0, kDeviceMemory, nullptr, address, nullptr, size}, size, 1};
  return cuMemcpy2DAsync_v2(&copy, stream);
}
}

}  // namespace softefa::cuda
// NOLINTEND(readability-identifier-naming)
