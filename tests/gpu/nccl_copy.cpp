#include "nccl_copy.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string_view>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace railyard::gpu_test {
namespace {

using Variables = std::map<std::string, std::string, std::less<>>;

// The variables that each copy sees differently, by the path that it was loaded from.
std::map<std::string, Variables, std::less<>>* overrides = nullptr;

// The loader takes a second file for a second library, even with the same contents.
std::string copy_in_memory(const std::string& path) {
  std::string copy = fmt::format("/proc/self/fd/{}", memfd_create("copy", MFD_CLOEXEC));
  if (!(std::ofstream(copy, std::ios::binary) << std::ifstream(path, std::ios::binary).rdbuf())) {
    throw std::runtime_error(fmt::format("cannot copy \"{}\". Give the library's full path", path));
  }
  return copy;
}

void* load(const std::string& library, int rank, bool own_plugin) {
  const std::string path = copy_in_memory(library);
  Variables variables{{"NCCL_HOSTID", fmt::format("railyard-rank-{}", rank)}};
  const std::string plugin = environment::get("NCCL_NET_PLUGIN").value_or("none");
  if (own_plugin && plugin != "none") variables["NCCL_NET_PLUGIN"] = copy_in_memory(plugin);
  if (overrides == nullptr) overrides = new std::remove_pointer_t<decltype(overrides)>;
  (*overrides)[path] = variables;

  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::runtime_error(fmt::format("cannot load {}: {}", library, dlerror()));
  return handle;
}

char* find_override(const void* caller, std::string_view name) {
  Dl_info library{};
  if (overrides == nullptr || !name.starts_with("NCCL_") || dladdr(caller, &library) == 0) return nullptr;
  const auto copy = overrides->find(library.dli_fname);
  if (copy == overrides->end()) return nullptr;
  const auto variable = copy->second.find(name);
  return variable == copy->second.end() ? nullptr : variable->second.data();
}

}  // namespace

NcclCopy::NcclCopy(const std::string& library, int rank, bool own_plugin) : handle_(load(library, rank, own_plugin)) {}

}  // namespace railyard::gpu_test

// Stands in for the C library's, to answer each copy of NCCL with its own values.
extern "C" [[gnu::visibility("default")]] char* getenv(const char* name) noexcept {
  char* own = railyard::gpu_test::find_override(__builtin_return_address(0), name);
  return own != nullptr ? own : secure_getenv(name);
}
