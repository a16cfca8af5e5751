// Stands in for Nsight Systems: it takes NVTX ranges as that does, and prints each as it ends.
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>

namespace {

using Function = void (*)();

struct Callbacks {
  std::size_t size;
  int (*module)(unsigned number, Function*** places, unsigned* count);
};

template <class T>
T field(const void* event, std::size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(event) + offset, sizeof value);
  return value;
}

void* create_domain(const char* name) {
  static std::string domain(name);
  return &domain;
}

std::uint64_t start_range(void* domain, const void* event) {
  return std::bit_cast<std::uint64_t>(new std::string(*static_cast<std::string*>(domain) + ": " +
                                                      field<const char*>(event, 40) + ", " +
                                                      std::to_string(field<std::uint64_t>(event, 24)) + " bytes"));
}

void end_range(void* /*domain*/, std::uint64_t range) {
  const std::unique_ptr<std::string> text(std::bit_cast<std::string*>(range));
  std::puts(text->c_str());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX chooses this name.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(const void* (*table)(std::uint32_t)) {
  Function** places = nullptr;
  unsigned count = 0;
  if (static_cast<const Callbacks*>(table(1))->module(5, &places, &count) == 0 || count <= 12) return 0;
  *places[2] = reinterpret_cast<Function>(start_range);
  *places[3] = reinterpret_cast<Function>(end_range);
  *places[12] = reinterpret_cast<Function>(create_domain);
  return 1;
}
