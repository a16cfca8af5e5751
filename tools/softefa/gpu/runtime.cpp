// As much of CUDA's runtime as it takes to find the driver's functions, for plugins that go that way.
// NOLINTBEGIN(readability-identifier-naming): CUDA chooses these names.
#include "softefa/cuda.hpp"

namespace softefa::cuda {
namespace {

constexpr int kVersion = 13000;

int refuse() { return kNotSupported; }

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) {
  *version = kVersion;
  return 0;
}
int cudaRuntimeGetVersion(int* version) { return cuDriverGetVersion(version); }

// A program looks up all that it might ever call, so a function that is missing here fails only when it is called.
int cuGetProcAddress_v2(const char* name, void** function, int /*version*/, std::uint64_t /*flags*/, int* status) {
  void* driver = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(driver, (std::string(name) + "_v2").c_str());
  if (*function == nullptr) *function = dlsym(driver, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(refuse);
  if (status != nullptr) *status = 0;
  return 0;
}
int cudaGetDriverEntryPointByVersion(const char* name, void** function, int version, std::uint64_t flags, int* status) {
  return cuGetProcAddress_v2(name, function, version, flags, status);
}
}

}  // namespace softefa::cuda
// NOLINTEND(readability-identifier-naming)
