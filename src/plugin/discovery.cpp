#include "plugin/discovery.hpp"

#include "base/environment.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "config.h"
#include "platform/protocols.hpp"
#include "platform/sysfs.hpp"
#include "plugin/tuning.hpp"

namespace railyard::plugin {
namespace {

Error alert(const Error& error) {
  log::alert("cannot start: " + error.text +
             ". Unless NCCL_NET=Libfabric is set, NCCL now falls back to another, probably slower, transport.");
  return error;
}

// An image that is made for EFA also runs on hosts without it. Only there is declining no surprise.
Error decline(const std::optional<std::string>& fi_provider, const Host& host) {
  const std::string library = "libfabric " + host.provider.library_version;
  if (ofi::names_a_provider(fi_provider)) {
    return alert(make_error(Fault::usage, library, " has no usable device for FI_PROVIDER=\"", printable(*fi_provider),
                            "\". `fi_info -l` lists its providers; on tcp, check FI_TCP_IFACE and the addresses"));
  }
  Error error = make_error(Fault::system, library,
                           " finds no EFA device. On an EFA instance, check the driver and that /dev/infiniband is "
                           "visible here (`fi_info -p efa`). To run over TCP, set FI_PROVIDER=tcp");
  if (platform::has_efa_hardware() || !host.settings.devices.empty()) return alert(error);
  log::info("declining: " + error.text);
  return error;
}

std::vector<platform::Nic> nics_of(const ofi::Provider& provider) {
  std::vector<platform::Nic> nics;
  for (const ofi::Interface& interface : provider.interfaces) {
    nics.push_back({interface.name, "", interface.speed_mbps, interface.has_ip_address, interface.is_loopback});
    platform::locate(nics.back(), interface.pci_address);
  }
  return nics;
}

void announce(const Host& host, const LoadedSettings& loaded, const std::optional<std::string>& protocols) {
  log::info(concat("Railyard ", PACKAGE_VERSION, " on libfabric ", host.provider.library_version, ", provider ",
                   host.provider.name, host.receives_in_thread ? ", with receive threads" : "", ", tuner profile ",
                   hash_text(host.tuning->hash)));
  for (std::size_t number = 0; number < host.devices.size(); ++number) {
    const platform::DevicePlan& device = host.devices[number];
    log::info(concat("device ", number, ": ", device.name, ", ", device.rails.size(),
                     device.rails.size() == 1 ? " rail, " : " rails, ", device.speed_mbps, " Mb/s"));
  }
  log::info("changed settings: " + (loaded.changed.empty() ? "none" : join(loaded.changed, " ")));
  if (!loaded.ignored.empty()) log::info("accepted, with no effect in Railyard: " + join(loaded.ignored, " "));
  if (protocols) log::info(concat("set NCCL_PROTO=", *protocols, " to keep NCCL to the protocols that are safe here"));
}

// The tuner's own init comes after NCCL has read these.
void set_nvls_defaults() {
  const platform::NcclDefaults defaults = platform::nvls_defaults(environment::get);
  for (const std::string& warning : defaults.warnings) log::alert(warning);
  std::vector<std::string> texts;
  for (const auto& [name, value] : defaults.variables) {
    environment::set(name, value);
    texts.push_back(concat(name, "=", value));
  }
  if (!texts.empty()) log::info("set this platform's defaults: " + join(texts, " "));
}

}  // namespace

Result<Host> discover() {
  const LoadedSettings loaded = load_settings(environment::entries());
  for (const std::string& warning : loaded.warnings) log::alert(warning);
  if (!loaded.status) return alert(loaded.status.error());

  const auto fi_provider = environment::get("FI_PROVIDER");
  auto provider = ofi::find_provider(fi_provider, loaded.values);
  if (!provider) return alert(provider.error());
  Host host{loaded.values, std::move(*provider), {}, {}};
  if (host.provider.interfaces.empty()) return decline(fi_provider, host);

  auto devices = platform::plan_devices(nics_of(host.provider), host.settings);
  if (!devices) return alert(devices.error());
  host.devices = std::move(*devices);

  // Loaded here too, since connections may form before NCCL starts the tuner.
  auto tuning = current_selection();
  if (!tuning) return alert(tuning.error());
  host.tuning = std::move(*tuning);

  // NCCL's model is of InfiniBand. A message through the kernel's TCP stack takes about this much longer.
  constexpr double kTcpLatency = 25;
  if (host.settings.net_latency < 0) host.settings.net_latency = host.provider.quirks.is_tcp ? kTcpLatency : 0;

  host.receives_in_thread = host.provider.quirks.is_tcp && !host.provider.quirks.is_layered_tcp &&
                            host.settings.tcp_thread_min_cpus > 0 &&
                            usable_processors() >= host.settings.tcp_thread_min_cpus;

  // A byte stream puts a word's data before its flag, but may stop in the middle of a line and copy the rest backwards.
  const auto ordering = host.provider.quirks.is_tcp ? platform::Ordering::words : platform::Ordering::none;
  const auto protocols =
      platform::safe_protocols({environment::get("NCCL_PROTO"), environment::get("NCCL_ALLOC_P2P_NET_LL_BUFFERS")},
                               ordering, host.provider.name);
  if (!protocols) return alert(protocols.error());
  if (*protocols) environment::set("NCCL_PROTO", **protocols);

  announce(host, loaded, *protocols);
  if (host.tuning->instance != nullptr && host.tuning->instance->has_nvls) set_nvls_defaults();
  return host;
}

}  // namespace railyard::plugin
