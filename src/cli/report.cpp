#include "cli/report.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "config.h"

namespace railyard::cli {
namespace {

constexpr const char* kModule = "railyard-probe.so";

const char* name_of(probe::Finding::Verdict verdict) {
  constexpr std::array kVerdicts{"ok", "skipped", "warning", "failure"};
  return kVerdicts[static_cast<std::size_t>(verdict)];
}

}  // namespace

// An installation may be moved. In a build folder everything is side by side.
std::filesystem::path library_folder() {
  auto own = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  if (exists(own / kModule)) return own;
  return (own / std::filesystem::path(RAILYARD_LIBDIR).lexically_relative(RAILYARD_BINDIR)).lexically_normal();
}

Result<const probe::Probe*> load_probe() {
  const auto file = library_folder() / kModule;
  void* const module = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module == nullptr ? nullptr : dlsym(module, probe::kProbeSymbol);
  if (entry == nullptr) {
    return make_error(Fault::system, printable(dlerror()),
                      ". Railyard needs libfabric 1.17 or later, from /opt/amazon/efa/lib on EC2, and hwloc 2. Install "
                      "what is missing, or put its folder on LD_LIBRARY_PATH");
  }
  const probe::Probe* probe = reinterpret_cast<const probe::Probe* (*)()>(entry)();
  if (probe->version != std::string_view(PACKAGE_VERSION))
    return make_error(Fault::system, file.string(), " is of Railyard ", probe->version, ". Install one release whole");
  return probe;
}

bool has_failure(const probe::Findings& findings) {
  return std::ranges::count(findings, probe::Finding::Verdict::failure, &probe::Finding::verdict) > 0;
}

Json json_of(const probe::Findings& findings) {
  Json checks = Json::array();
  for (const auto& [check, verdict, text] : findings)
    checks.push_back({{"check", check}, {"verdict", name_of(verdict)}, {"text", text}});
  return {{"version", PACKAGE_VERSION}, {"ok", !has_failure(findings)}, {"checks", checks}};
}

std::string text_of(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

void print(const probe::Findings& findings) {
  for (const auto& [check, verdict, text] : findings)
    std::printf("%-8s %-14s %s\n", name_of(verdict), check.c_str(), printable(text).c_str());
}

}  // namespace railyard::cli
