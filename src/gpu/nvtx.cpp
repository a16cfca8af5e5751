#include "gpu/nvtx.hpp"

#include <dlfcn.h>

#include <array>
#include <cstddef>

#include "base/environment.hpp"

namespace railyard::nvtx {
namespace {

constexpr std::uint16_t kVersion = 3;

struct Event {
  std::uint16_t version = kVersion;
  std::uint16_t size = sizeof(Event);
  std::array<std::uint32_t, 3> category_and_colour{};
  std::int32_t payload_type = 1;  // 64 bits, unsigned.
  std::int32_t reserved = 0;
  std::uint64_t payload = 0;
  std::int32_t message_type = 1;  // ASCII.
  const char* message = nullptr;
};
static_assert(offsetof(Event, payload) == 24 && offsetof(Event, message) == 40 && sizeof(Event) == 48);

// The number of calls in each of NVTX's modules. Module 0 and call 0 stand for none.
constexpr std::array<unsigned, 7> kModuleSizes{0, 16, 9, 15, 7, 16, 7};
constexpr std::size_t kDomainModule = 5;
enum Call : std::uint8_t { start_range = 2, end_range = 3, create_domain = 12 };

using Function = void (*)();

// The profiler may keep these addresses.
struct Module {
  std::array<Function, 16> calls;
  std::array<Function*, 17> places;
};
std::array<Module, kModuleSizes.size()> modules;
void* domain = nullptr;

int give_module(unsigned number, Function*** places, unsigned* size) {
  if (number == 0 || number >= modules.size()) return 0;
  Module& module = modules[number];
  for (unsigned call = 1; call < kModuleSizes[number]; ++call) module.places[call] = &module.calls[call];
  if (places != nullptr) *places = module.places.data();
  if (size != nullptr) *size = kModuleSizes[number];
  return 1;
}

const void* give_table(std::uint32_t number) {
  static constexpr struct {
    std::size_t size = 16;
    decltype(&give_module) modules = give_module;
  } kCallbacks;
  static constexpr struct {
    std::size_t size = 24;
    std::uint32_t version = kVersion;
    std::uint32_t reserved = 0;
    void (*take_profilers_version)(std::uint32_t) = [](std::uint32_t) {};
  } kVersions;
  if (number == 1) return &kCallbacks;
  return number == 3 ? &kVersions : nullptr;
}

template <class Signature>
Signature* call(Call number) {
  return reinterpret_cast<Signature*>(modules[kDomainModule].calls[number]);
}

Status load() {
  const std::string path = environment::get("NVTX_INJECTION64_PATH").value_or("");
  if (path.empty()) return make_error(Fault::usage, "no profiler is attached. Run under `nsys profile --trace=nvtx`");
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  void* start = library == nullptr ? nullptr : dlsym(library, "InitializeInjectionNvtx2");
  if (start == nullptr) return make_error(Fault::system, "the profiler does not load: {}", dlerror());
  if (reinterpret_cast<int (*)(decltype(&give_table))>(start)(give_table) == 0 ||
      call<void()>(start_range) == nullptr || call<void()>(end_range) == nullptr ||
      call<void()>(create_domain) == nullptr) {
    return make_error(Fault::system, "the profiler {} takes no ranges. Have it trace NVTX", path);
  }
  domain = call<void*(const char*)>(create_domain)("Railyard");
  return {};
}

}  // namespace

Status attach() {
  static const Status* const outcome = new Status(load());
  return *outcome;
}

std::uint64_t begin(const char* text, std::uint64_t bytes) {
  const Event event{.payload = bytes, .message = text};
  return call<std::uint64_t(void*, const void*)>(start_range)(domain, &event);
}

void end(std::uint64_t range) { call<void(void*, std::uint64_t)>(end_range)(domain, range); }

}  // namespace railyard::nvtx
