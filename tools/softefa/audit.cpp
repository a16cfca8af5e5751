// The device maps GPU memory by its descriptor, and CUDA exports none unless the allocation asked for that. NCCL's
// signals do not, so this asks for them. Programs find cuMemCreate by dlsym and cuGetProcAddress, which pass a
// preloaded library by. An auditor of the dynamic linker sees both: see rtld-audit(7).
#include <link.h>

#include <atomic>
#include <bit>
#include <string_view>

#include "softefa/cuda.hpp"

namespace softefa {
namespace {

template <auto ours>
std::atomic<decltype(ours)> theirs;

// The driver may itself have found the function through the linker.
template <auto ours>
void* replace(void* function) {
  if (function != reinterpret_cast<void*>(ours)) theirs<ours> = reinterpret_cast<decltype(ours)>(function);
  return reinterpret_cast<void*>(ours);
}

int create(std::uint64_t* handle, std::size_t size, const cuda::AllocationProperties* given, std::uint64_t flags) {
  cuda::AllocationProperties properties = *given;
  if (properties.location == cuda::kOnDevice && properties.handle_types == 0)
    properties.handle_types = cuda::kByDescriptor;
  return theirs<create>.load()(handle, size, &properties, flags);
}

void* ours_for(std::string_view name, void* function);

// From CUDA 12 it has a fifth argument.
template <class... Status>
int find_function(const char* name, void** function, int version, std::uint64_t flags, Status... status) {
  constexpr int kCuda12 = 12000;
  const int code = theirs<find_function<Status...>>.load()(name, function, version, flags, status...);
  const bool is_second = name == std::string_view("cuGetProcAddress") && version >= kCuda12;
  if (code == 0 && *function != nullptr) *function = ours_for(is_second ? "cuGetProcAddress_v2" : name, *function);
  return code;
}

void* ours_for(std::string_view name, void* function) {
  if (name == "cuMemCreate") return replace<create>(function);
  if (name == "cuGetProcAddress") return replace<find_function<>>(function);
  if (name == "cuGetProcAddress_v2") return replace<find_function<int*>>(function);
  return function;
}

}  // namespace
}  // namespace softefa

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
unsigned la_version(unsigned version) { return version; }

unsigned la_objopen(link_map* object, Lmid_t /*space*/, std::uintptr_t* /*cookie*/) {
  const std::string_view path = object->l_name;
  const bool is_driver = path.find("/libcuda.so") != std::string_view::npos || path.ends_with("/softefa-gpu.so");
  return is_driver ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

std::uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned /*index*/, std::uintptr_t* /*from*/, std::uintptr_t* /*to*/,
                            unsigned* /*flags*/, const char* name) {
  return std::bit_cast<std::uintptr_t>(softefa::ours_for(name, std::bit_cast<void*>(symbol->st_value)));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
