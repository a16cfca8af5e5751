#include "support/usage.hpp"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <new>

namespace {

std::atomic<std::size_t> allocations{0};
std::atomic<std::size_t> new_bytes{0};

std::size_t count_entries(const char* folder) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

void* counted(void* memory) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  new_bytes.fetch_add(malloc_usable_size(memory), std::memory_order_relaxed);
  return memory;
}

}  // namespace

// Sanitizers replace each form by itself, so none is left to fall back on another.
#pragma GCC visibility push(default)
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return counted(std::malloc(size)); }
void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void* operator new[](std::size_t size) { return operator new(size); }
void operator delete(void* memory) noexcept {
  new_bytes.fetch_sub(malloc_usable_size(memory), std::memory_order_relaxed);
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*size*/) noexcept { operator delete(memory); }
void operator delete[](void* memory) noexcept { operator delete(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { operator delete(memory); }
#pragma GCC visibility pop

namespace railyard::test {

std::size_t allocations_so_far() { return allocations; }

Usage current_usage() {
  const struct mallinfo2 heap = mallinfo2();
  return {new_bytes, heap.uordblks + heap.hblkhd, count_entries("/proc/self/fd"), count_entries("/proc/self/task")};
}

}  // namespace railyard::test
