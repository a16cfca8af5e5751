#include "railyard/doctor/lookup.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/environment.hpp"
#include "platform/nccl_variables.hpp"
#include "railyard/common/probe_loader.hpp"

namespace railyard::cli {
namespace {

constexpr const char* kPlugin = "libnccl-net-railyard.so";
constexpr int kAsNccl = RTLD_NOW | RTLD_LOCAL;

std::string file_of(void* library) {
  const link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  std::error_code ignored;
  return std::filesystem::weakly_canonical(map->l_name, ignored);
}

// The loader knows a library by its SONAME, whatever link led to it.
bool is_railyard(const void* library) { return library == dlopen(kPlugin, kAsNccl | RTLD_NOLOAD); }

std::string remedy() {
  return fmt::format("Set NCCL_NET_PLUGIN=railyard, and put {} first on LD_LIBRARY_PATH", library_folder().string());
}

// As it is, and after any error as the middle of a name. An error that is not about the file itself means that it was
// found.
Result<void*> open_as_nccl(const std::string& kind, const std::string& value) {
  std::vector names{value};
  if (value.find('/') == std::string::npos && !(value.starts_with("lib") && value.ends_with(".so")))
    names.push_back(fmt::format("libnccl-{}-{}.so", kind, value));
  Error failure = make_error(Fault::usage, "NCCL would find no \"{}\". {}", join(names, "\" or \""), remedy());
  for (const std::string& name : names) {
    if (void* library = dlopen(name.c_str(), kAsNccl)) return library;
    const std::string error = dlerror();
    if (error.starts_with(name + ": cannot open shared object file")) continue;
    failure = make_error(Fault::system,
                         "{} is there but does not load: {}. Install what it lacks, or put that on LD_LIBRARY_PATH; "
                         "libfabric is in /opt/amazon/efa/lib",
                         name, error);
  }
  return failure;
}

// A library of its own wins over the table of that kind in the network plugin.
void check_other_library(Findings& findings, const std::string& kind) {
  const bool is_tuner = kind == "tuner";
  const std::string variable = fmt::format("NCCL_{}_PLUGIN", upper(kind));
  const std::string values = environment::get(variable.c_str()).value_or(fmt::format("libnccl-{}.so", kind));
  for (const std::string& value : split(values, ',')) {
    const Result<void*> library = value.empty() ? Error{} : open_as_nccl(kind, value);
    if (!library) continue;
    if (is_railyard(*library)) return;
    return findings.push_back({is_tuner ? "tuner" : "gin", Verdict::warning,
                               fmt::format("NCCL would take its {} from {}. Set {}={} for Railyard's",
                                           is_tuner ? "tuner" : "one-sided operations", file_of(*library), variable,
                                           is_tuner ? "railyard" : "none")});
  }
}

template <class Describe>
void name_library(Findings& findings, const char* check, const char* file, const char* function, const char* if_absent,
                  Describe describe) {
  void* const library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  void* const address = library == nullptr ? nullptr : dlsym(library, function);
  findings.push_back(address == nullptr
                         ? Finding{check, Verdict::skipped, fmt::format("{} does not load here{}", file, if_absent)}
                         : Finding{check, Verdict::ok, fmt::format("{} from {}", describe(address), file_of(library))});
}

int ask_version(void* function) {
  int version = 0;
  reinterpret_cast<int (*)(int*)>(function)(&version);
  return version;
}

}  // namespace

// NCCL 2.27 and later take a list, and use the first that starts.
LoadedPlugin find_plugin(Findings& findings) {
  const auto fail = [&](const std::string& text) {
    findings.push_back({"plugin", Verdict::failure, text});
    return LoadedPlugin{};
  };
  const std::string wanted = environment::get("NCCL_NET_PLUGIN").value_or("libnccl-net.so");
  if (same_ignoring_case(wanted, "none")) return fail("NCCL_NET_PLUGIN=none turns plugins off. " + remedy());
  std::vector<std::string> errors;
  std::istringstream values(wanted);
  for (std::string value; std::getline(values, value, ',');) {
    const Result<void*> library = open_as_nccl("net", value);
    if (!library) {
      errors.push_back(library.error().text);
      continue;
    }
    if (!is_railyard(*library))
      return fail(fmt::format("another plugin shadows Railyard: NCCL would load {}. {}", file_of(*library), remedy()));
    findings.push_back({"plugin", Verdict::ok, "NCCL would load " + file_of(*library)});
    for (const char* kind : {"tuner", "gin", "rma"}) check_other_library(findings, kind);
    std::error_code ignored;
    const bool is_ours = std::filesystem::equivalent(file_of(*library), library_folder() / kPlugin, ignored);
    return {static_cast<const nccl::Net<12>*>(dlsym(*library, "ncclNetPlugin_v12")),
            static_cast<const nccl::Rma<16>*>(dlsym(*library, "ncclRmaPlugin_v16")),
            reinterpret_cast<decltype(LoadedPlugin::host)>(is_ours ? dlsym(*library, "railyard_host") : nullptr)};
  }
  return fail(errors.empty() ? "NCCL_NET_PLUGIN is empty. " + remedy() : join(errors, ". "));
}

void name_libraries(Findings& findings) {
  name_library(findings, "libfabric", "libfabric.so.1", "fi_version", "", [](void* function) {
    const std::uint32_t version = reinterpret_cast<std::uint32_t (*)()>(function)();
    return fmt::format("{}.{}", version >> 16, version & 0xffff);
  });
  name_library(findings, "nccl", "libnccl.so.2", "ncclGetVersion", ". PyTorch brings its own",
               [](void* function) { return platform::nccl_release_text(ask_version(function)); });
  name_library(findings, "cuda", "libcuda.so.1", "cuDriverGetVersion", ", so there is no GPU", [](void* function) {
    const int version = ask_version(function);
    return fmt::format("a driver for {}.{}", version / 1000, version / 10 % 100);
  });
}

}  // namespace railyard::cli
