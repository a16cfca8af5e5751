// Stands in for Nsight Systems: it takes NVTX ranges as that does, and prints each as it ends.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>

namespace {

using Function = void (*)();

struct Callbacks {
  std::size_t size;
  int (*module)(unsigned number, Function*** places, unsigned* count);
};

template <class T>
T field(const char* event, std::size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), event + offset, sizeof value);
  return value;
}

const std::string* create_domain(const char* name) {
  static const std::string domain(name);
  return &domain;
}

std::string* start_range(const std::string* domain, const char* event) {
  return new std::string(*domain + ": " + field<const char*>(event, 40) + ", " +
                         std::to_string(field<std::uint64_t>(event, 24)) + " bytes");
}

void end_range(const std::string* /*domain*/, std::string* range) {
  std::puts(range->c_str());
  delete range;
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
