// CUDA's driver by the names of its functions, so that nothing here needs CUDA to build or to start.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace softefa::cuda {

// As in cuda.h.
inline constexpr int kMemoryType = 2;
inline constexpr int kBufferId = 7;
inline constexpr int kIsManaged = 8;
inline constexpr int kDeviceOrdinal = 9;
inline constexpr int kHasIpcHandle = 10;
inline constexpr int kHostMemory = 1;
inline constexpr int kDeviceMemory = 2;
inline constexpr int kByDescriptor = 1;
inline constexpr int kOnDevice = 1;
inline constexpr int kNotSupported = 801;
inline constexpr std::size_t kGranule = 2 << 20;

struct IpcHandle {
  std::array<char, 64> bytes;
};

struct Side {
  std::size_t x, y;
  int memory;
  const void* host;
  std::uint64_t device;
  void* array;
  std::size_t pitch;
};
struct Copy2D {
  Side from, to;
  std::size_t width, height;
};

// Both are for GPU 0.
struct AllocationProperties {
  int pinned = 1, handle_types = kByDescriptor, location = kOnDevice, device = 0;
  void* unused = nullptr;
  std::array<std::uint8_t, 8> flags{0, 1};  // GPUDirect RDMA may use it.
};
struct Access {
  int location = kOnDevice, device = 0, read_write = 3;
};

inline constexpr const char* kLibrary = "libcuda.so.1";

// CUDA's result. It fails if nobody has loaded the driver. The arguments must have the function's own sizes.
template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  constexpr int kNotFound = 500;
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  return function == nullptr ? kNotFound : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <class... Arguments>
void must(const char* name, Arguments... arguments) {
  if (const int code = call(name, arguments...); code != 0)
    throw std::runtime_error(std::string(name) + " failed with CUDA's error " + std::to_string(code));
}

// 0 if CUDA does not know the address.
inline std::uint64_t attribute_of(std::uint64_t address, int attribute) {
  std::uint64_t value = 0;
  return call("cuPointerGetAttribute", &value, attribute, address) == 0 ? value : 0;
}

// Loads the driver, and gives the calling thread the context of GPU 0.
inline void attach() {
  if (dlopen(kLibrary, RTLD_NOW) == nullptr) throw std::runtime_error("there is no GPU: " + std::string(dlerror()));
  void* context = nullptr;
  must("cuInit", 0U);
  must("cuDevicePrimaryCtxRetain", &context, 0);
  must("cuCtxSetCurrent", context);
}

// Maps all of an allocation at a reserved address. It then lasts until it is unmapped.
inline void map(std::uint64_t allocation, std::uint64_t address, std::size_t size) {
  const Access access;
  must("cuMemMap", address, size, std::size_t{0}, allocation, 0ULL);
  must("cuMemSetAccess", address, size, &access, std::size_t{1});
  must("cuMemRelease", allocation);
}

inline std::uint64_t reserve(std::size_t size) {
  std::uint64_t address = 0;
  must("cuMemAddressReserve", &address, size, kGranule, std::uint64_t{0}, 0ULL);
  return address;
}

}  // namespace softefa::cuda
