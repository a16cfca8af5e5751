#include "plugin/nccl_settings.hpp"

#include <dlfcn.h>

#include "base/environment.hpp"
#include "base/log.hpp"
#include "platform/nccl_topology.hpp"
#include "platform/protocols.hpp"

namespace railyard::plugin {
namespace {

// NCCL's variables that `init` has set, as NAME=value.
using Changes = std::vector<std::string>;

void change(const std::string& name, const std::string& value, Changes& changes) {
  environment::set(name, value);
  changes.push_back(concat(name, "=", value));
}

Status narrow_protocols(const ofi::Provider& provider, Changes& changes) {
  // A byte stream puts a word's data before its flag, but may stop in the middle of a line and copy the rest backwards.
  using platform::Ordering;
  const Ordering ordering = provider.quirks.keeps_lines_in_order ? Ordering::lines
                            : provider.quirks.is_tcp             ? Ordering::words
                                                                 : Ordering::none;
  const auto protocols = platform::safe_protocols(
      {environment::get("NCCL_PROTO"), environment::get("NCCL_ALLOC_P2P_NET_LL_BUFFERS")}, ordering, provider.name);
  if (!protocols) return protocols.error();
  if (*protocols) change("NCCL_PROTO", **protocols, changes);
  return {};
}

// For tcp. It pins memory for each peer, which would be too much in a job of EFA's size.
void offer_ll_to_sends(Changes& changes) {
  constexpr const char* kBuffers = "NCCL_ALLOC_P2P_NET_LL_BUFFERS";
  constexpr const char* kThreshold = "NCCL_P2P_LL_THRESHOLD";
  if (environment::get(kBuffers) || platform::enables(environment::get("NCCL_PROTO"), "", "LL") == false) return;
  change(kBuffers, "1", changes);
  // Above this, for each channel, copying twice the bytes costs more than LL saves.
  if (!environment::get(kThreshold)) change(kThreshold, "4096", changes);
}

// The tuner's own init comes after NCCL has read these.
Status apply_defaults(const platform::Instance& instance, Changes& changes) {
  const auto defaults = platform::nccl_defaults(instance, environment::get);
  if (!defaults) return defaults.error();
  for (const std::string& warning : defaults->warnings) log::alert(warning);
  for (const auto& [name, value] : defaults->variables) change(name, value, changes);
  return {};
}

// Before 2.18.5, NCCL's NVLS does not work with EFA.
void avoid_broken_nvls(Changes& changes) {
  const int release = nccl_release();
  if (release > 0 && release < 21805 && !environment::get("NCCL_NVLS_ENABLE")) change("NCCL_NVLS_ENABLE", "0", changes);
}

Status describe_topology(const Host& host, const std::vector<platform::Nic>& nics, const platform::Site& site,
                         Changes& changes) {
  for (const std::string& note : platform::shortcomings(nics, site)) log::warn(note);
  const std::string text = platform::nccl_topology(site.machine, nics, host.devices);
  if (text.empty()) return {};
  const Result<bool> published = platform::publish_topology(text);
  if (!published) return published.error();
  if (*published) changes.push_back("NCCL_TOPO_FILE=" + *environment::get("NCCL_TOPO_FILE"));
  return {};
}

}  // namespace

int nccl_release() {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  void* const function = dlsym(library ? library.get() : RTLD_DEFAULT, "ncclGetVersion");
  int release = 0;
  if (function != nullptr) reinterpret_cast<int (*)(int*)>(function)(&release);
  return release;
}

Status configure_nccl(const Host& host, const std::vector<platform::Nic>& nics, const platform::Site& site) {
  const ofi::Quirks& quirks = host.provider.quirks;
  Changes changes;
  Status status = narrow_protocols(host.provider, changes);
  if (status) status = apply_defaults(site.instance, changes);
  if (status && quirks.is_efa) status = describe_topology(host, nics, site, changes);
  if (!status) return status;
  if (quirks.is_efa) avoid_broken_nvls(changes);
  if (quirks.is_tcp) offer_ll_to_sends(changes);
  if (!changes.empty()) log::info("set for NCCL: " + join(changes, " "));
  return {};
}

}  // namespace railyard::plugin
