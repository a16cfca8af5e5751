// GDRCopy 2.5 for the stand-in GPU. A handle is the address that was pinned.
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "softefa/gpu/driver.hpp"

namespace softefa::cuda {

extern "C" {

void* gdr_open() {
  static int driver = 0;
  return &driver;
}
int gdr_close(void* /*driver*/) { return 0; }

void gdr_runtime_get_version(int* major, int* minor) {
  *major = 2;
  *minor = 5;
}
int gdr_driver_get_version(void* /*driver*/, int* major, int* minor) {
  gdr_runtime_get_version(major, minor);
  return 0;
}

int gdr_map(void* /*driver*/, std::uint64_t handle, void** mapped, std::size_t size) {
  *mapped = map_for_cpu(handle, size);
  return *mapped == nullptr ? EINVAL : 0;
}
int gdr_unmap(void* /*driver*/, std::uint64_t /*handle*/, void* mapped, std::size_t size) {
  return munmap(mapped, size) == 0 ? 0 : errno;
}

int gdr_pin_buffer_v2(void* driver, std::uint64_t address, std::size_t size, std::uint32_t /*flags*/,
                      std::uint64_t* handle) {
  void* mapped = nullptr;
  if (const int error = gdr_map(driver, address, &mapped, size); error != 0) return error;
  *handle = address;
  return gdr_unmap(driver, address, mapped, size);
}
int gdr_pin_buffer(void* driver, std::uint64_t address, std::size_t size, std::uint64_t /*token*/,
                   std::uint32_t /*space*/, std::uint64_t* handle) {
  return gdr_pin_buffer_v2(driver, address, size, 0, handle);
}
int gdr_unpin_buffer(void* /*driver*/, std::uint64_t /*handle*/) { return 0; }

int gdr_copy_to_mapping(std::uint64_t /*handle*/, void* mapped, const void* host, std::size_t size) {
  std::memcpy(mapped, host, size);
  return 0;
}
int gdr_copy_from_mapping(std::uint64_t /*handle*/, void* host, const void* mapped, std::size_t size) {
  std::memcpy(host, mapped, size);
  return 0;
}
}

}  // namespace softefa::cuda
