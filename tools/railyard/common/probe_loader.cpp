#include "railyard/common/probe_loader.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/environment.hpp"
#include "base/settings.hpp"
#include "config.h"

namespace railyard::cli {
namespace {

constexpr const char* kModule = "railyard-probe.so";

}  // namespace

// An installation may be moved. In a build folder everything is side by side.
std::filesystem::path library_folder() {
  auto own = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  if (exists(own / kModule)) return own;
  return (own / std::filesystem::path(RAILYARD_LIBDIR).lexically_relative(RAILYARD_BINDIR)).lexically_normal();
}

Result<const Probe*> load_probe() {
  keep_failures_from_ending_the_process();
  const auto file = library_folder() / kModule;
  if (!exists(file))
    return make_error(Fault::system, "{} is missing. Install Railyard again, and move its folders only together",
                      file.string());
  void* const module = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module == nullptr ? nullptr : dlsym(module, kProbeSymbol);
  if (entry == nullptr) {
    return make_error(Fault::system,
                      "{}. Railyard needs libfabric 1.17 or later, from /opt/amazon/efa/lib on EC2, and hwloc 2. "
                      "Install what is missing, or put its folder on LD_LIBRARY_PATH",
                      printable(dlerror()));
  }
  const Probe* probe = reinterpret_cast<const Probe* (*)()>(entry)();
  if (probe->version != std::string_view(PACKAGE_VERSION))
    return make_error(Fault::system, "{} is of Railyard {}. Install one release whole", file.string(), probe->version);
  return probe;
}

QuietStderr::QuietStderr() : saved_(dup(STDERR_FILENO)) {
  if (environment::get("FI_LOG_LEVEL")) return;
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(nowhere, STDERR_FILENO);
  close(nowhere);
}

QuietStderr::~QuietStderr() {
  dup2(saved_, STDERR_FILENO);
  close(saved_);
}

// With NCCL_NET set, a failure to start is returned.
void keep_failures_from_ending_the_process() {
  const Settings settings = load_settings(environment::entries()).values;
  if (settings.require_efa == true) environment::set("OFI_NCCL_REQUIRE_EFA", "auto");
  if (settings.abort_on_error) environment::set("OFI_NCCL_ABORT_ON_ERROR", "0");
  if (!environment::get("NCCL_NET")) environment::set("NCCL_NET", "Libfabric");
}

}  // namespace railyard::cli
