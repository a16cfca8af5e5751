#include "plugin/discovery.hpp"

#include <algorithm>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "config.h"
#include "gpu/cuda.hpp"
#include "gpu/gdrcopy.hpp"
#include "ofi/efa/gpu_direct.hpp"
#include "ofi/trial.hpp"
#include "platform/grouping.hpp"
#include "platform/sysfs.hpp"
#include "plugin/declining.hpp"
#include "plugin/nccl_settings.hpp"
#include "plugin/tuning.hpp"
#include "wire/handle.hpp"

namespace railyard::plugin {
namespace {

// The PCI tree is read once in a process, however often NCCL starts the plugin.
platform::Site site_of(const Host& host, const LoadedSettings& loaded) {
  const Settings& settings = host.settings;
  platform::Site site;
  site.product = settings.force_product_name.empty() ? platform::product_name() : settings.force_product_name;
  site.host_id = wire::checksum(std::as_bytes(std::span(host.name)));
  if (!host.provider.quirks.is_efa && settings.force_product_name.empty()) return site;
  site.instance = platform::describe_instance(site.product, host.provider.interfaces[0].efa_generation);
  if (!settings.force_product_name.empty() && site.instance.family.empty()) {
    log::alert(
        fmt::format("OFI_NCCL_FORCE_PRODUCT_NAME=\"{}\" is of no known family, so NCCL gets general settings. Write it "
                    "like p5en.48xlarge",
                    printable(site.product)));
  }
  if (!host.provider.quirks.is_efa) return site;
  static const auto& machine = *new Result(platform::read_machine());
  if (machine) {
    site.machine = *machine;
  } else {
    log::alert(machine.error().text +
               ". NICs are grouped without it, which may cost speed. Mount /sys, and unset any HWLOC_ variable");
  }
  site.skips_nics_without_gpu = loaded.has("SKIP_NICS_WITHOUT_ACCEL_AT_SAME_PCI_LEVEL")
                                    ? settings.skip_nics_without_gpu
                                    : site.instance.has(platform::Instance::nics_without_gpu);
  return site;
}

void warn_of_emulated_writes(const Host& host) {
  if (!lacks_native_writes(host)) return;
  log::alert(
      "libfabric emulates RDMA writes, though this instance type has them. That is slow, and rules out LL and LL128. "
      "Unset FI_EFA_USE_DEVICE_RDMA, and use the driver, rdma-core and libfabric of AWS's EFA installer");
}

Status try_devices(const Host& host) try {
  return ofi::try_devices(host.provider, host.devices, host.settings, host.copies_in_threads);
} catch (const std::system_error& error) {
  return no_thread(error);
}

// Tries each device, with GPU memory if it can. A process with no CUDA driver has no GPU memory, and so has lost
// nothing.
Status set_up_devices(Host& host) {
  if (!host.provider.quirks.is_efa) return try_devices(host);
  const Status started = gpu::start();
  const Result<ofi::efa::GpuDirect> found =
      started ? ofi::efa::enable_gpu_direct(host.provider, host.devices, host.settings) : started.error();
  if (!found) {
    if (Status opened = try_devices(host); !opened) return opened;
    const bool has_driver = started || !loaded_libraries("libcuda").empty();
    const bool is_expected = has_driver && host.instance.has(platform::Instance::gpu_direct);
    if (is_expected && !host.settings.accepts_no_gpu_direct) {
      return make_error(Fault::system,
                        "no GPUDirect RDMA, though this instance type has it: {}. "
                        "OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1 accepts copies through host memory, which are slow",
                        found.error().text);
    }
    const std::string text = "no GPUDirect RDMA, so NCCL copies all data through host memory: " + found.error().text;
    is_expected ? log::warn(text) : log::info(text);
    return {};
  }
  host.pointer_kinds |= (found->by_address ? nccl::kPointerCuda : 0) | (found->by_dmabuf ? nccl::kPointerDmabuf : 0);
  log::info("GPUDirect RDMA works " + (!found->by_dmabuf ? "by address. Not by dmabuf: " + found->by_dmabuf.error().text
                                       : !found->by_address
                                           ? "by dmabuf. Not by address: " + found->by_address.error().text
                                           : "by dmabuf and by address"));
  return {};
}

// Only on efa-direct does the NIC place every byte itself, so that closing a window stops what is aimed at it.
Status check_one_sided(const Host& host) {
  if (!host.settings.gin) return make_error(Fault::usage, "OFI_NCCL_GIN=0 turns them off");
  if (!host.provider.quirks.is_direct) {
    return make_error(
        Fault::system,
        "they need the efa-direct fabric, which takes NICs with RDMA write (p5 and later) and libfabric 2.3, "
        "and this host uses {}",
        wire::describe_fabric(host.provider.fabric_id));
  }
  return host.provider.quirks.reaches_gpu ? Status{} : make_error(Fault::system, "they need GPUDirect RDMA");
}

std::string libraries_in_use() {
  std::vector<std::string> files;
  for (const char* stem : {"libnccl", "libfabric", "libibverbs", "libefa", "libhwloc", "libcuda"})
    std::ranges::copy(loaded_libraries(stem), std::back_inserter(files));
  if (const int release = nccl_release(); release > 0)
    files.insert(files.begin(), "NCCL " + platform::nccl_release_text(release));
  return join(files, ", ");
}

void announce(const Host& host, const LoadedSettings& loaded) {
  const ofi::Quirks& quirks = host.provider.quirks;
  log::info(fmt::format("Railyard {} on libfabric {}, provider {}{}{}{}, tuner profile {}", PACKAGE_VERSION,
                        host.provider.library_version,
                        quirks.is_efa ? wire::describe_fabric(host.provider.fabric_id) : host.provider.name,
                        quirks.emulates_writes ? ", writes emulated" : "",
                        host.copies_in_threads ? ", with threads that copy" : "",
                        quirks.has_failover ? ", with failover" : "", hash_text(host.tuning->hash)));
  log::info("libraries: " + libraries_in_use());
  for (std::size_t number = 0; number < host.devices.size(); ++number) {
    const platform::DevicePlan& device = host.devices[number];
    log::info(fmt::format("device {}: {}, {}{}{} Mb/s", number, device.name, device.rails.size(),
                          device.rails.size() == 1 ? " rail, " : " rails, ", device.speed_mbps));
  }
  log::info("changed settings: " + (loaded.changed.empty() ? "none" : join(loaded.changed, " ")));
  if (!loaded.ignored.empty()) log::info("accepted, with no effect in Railyard: " + join(loaded.ignored, " "));
}

// All that follows from the provider's having devices.
Status set_up(Host& host, const LoadedSettings& loaded) {
  Settings& settings = host.settings;
  const ofi::Quirks& quirks = host.provider.quirks;
  if (settings.require_efa == true && !quirks.is_efa)
    return make_error(Fault::usage, "FI_PROVIDER chooses {}, not efa. Unset it", host.provider.name);
  if (settings.failover && !quirks.is_direct && !quirks.is_tcp) {
    return make_error(Fault::usage,
                      "OFI_NCCL_FAILOVER needs tcp or the efa-direct fabric, and this host has {}. Unset it, or use "
                      "libfabric 2.3 or later on NICs with RDMA write and leave OFI_NCCL_EFA_FABRIC unset",
                      quirks.is_efa ? "the efa fabric" : host.provider.name);
  }
  host.provider.quirks.has_failover = settings.failover;
  if (Status examined = ofi::examine(host.provider); !examined) return examined;
  const platform::Site site = site_of(host, loaded);
  const std::vector<platform::Nic> nics = nics_of(host.provider);
  auto devices = platform::plan_devices(nics, settings, site);
  if (!devices) return devices.error();
  host.devices = std::move(*devices);
  host.instance = site.instance;
  // Loaded here too, since connections may form before NCCL starts the tuner.
  auto tuning = current_selection();
  if (!tuning) return tuning.error();
  host.tuning = std::move(*tuning);

  // NCCL's model is of InfiniBand. A message through the kernel's TCP stack takes about this much longer.
  constexpr double kTcpLatency = 25;
  if (settings.net_latency < 0)
    settings.net_latency = quirks.is_efa ? site.instance.latency_us : quirks.is_tcp ? kTcpLatency : 0;
  host.copies_in_threads = quirks.is_tcp && !quirks.is_layered_tcp && !quirks.has_failover &&
                           settings.tcp_thread_min_cpus > 0 && usable_processors() >= settings.tcp_thread_min_cpus;

  if (quirks.is_efa) {
    for (const std::string& note : platform::hardware_warnings(nics, site)) log::warn(note);
  }
  announce(host, loaded);
  warn_of_emulated_writes(host);
  if (Status reached = set_up_devices(host); !reached) return reached;
  host.one_sided = check_one_sided(host);
  auto nccl = NcclSettings::plan(host, nics, site);
  if (!nccl) return nccl.error();
  host.nccl = std::move(*nccl);
  return {};
}

}  // namespace

std::vector<platform::Nic> nics_of(const ofi::Provider& provider) {
  std::vector<platform::Nic> nics;
  for (const ofi::Interface& interface : provider.interfaces) {
    platform::locate(
        nics.emplace_back(platform::Nic{interface.name, "", interface.speed_mbps, interface.has_ip_address,
                                        interface.is_loopback, interface.pci_address, interface.efa_generation}));
  }
  return nics;
}

std::vector<std::size_t> nics_in_use(const Host& host) {
  std::vector<std::size_t> nics;
  for (const platform::DevicePlan& device : host.devices) {
    for (const std::size_t nic : device.rails) {
      if (std::ranges::count(nics, nic) == 0) nics.push_back(nic);
    }
  }
  return nics;
}

bool lacks_native_writes(const Host& host) {
  return host.provider.quirks.emulates_writes && host.instance.has(platform::Instance::rdma_write) &&
         !host.settings.accepts_emulated_writes;
}

std::string describe_signals() {
  const Status started = gpu::start_gdrcopy();
  return started ? "Signals go through GDRCopy" : "Signals go through the NIC, as GDRCopy's " + started.error().text;
}

Result<Host> discover() try {
  const LoadedSettings loaded = load_settings(environment::entries());
  for (const std::string& warning : loaded.warnings) log::alert(warning);
  if (!loaded.status) return refuse_to_start(loaded.status.error(), loaded.values);

  const auto fi_provider = environment::get("FI_PROVIDER");
  auto provider = ofi::find_provider(fi_provider, loaded.values);
  if (!provider) return refuse_to_start(provider.error(), loaded.values);
  if (provider->interfaces.empty()) return decline(fi_provider, *provider, loaded.values);
  Host host{loaded.values, std::move(*provider), platform::host_name(), {}, {}};
  if (const Status status = set_up(host, loaded); !status) return refuse_to_start(status.error(), loaded.values);
  if (!host.provider.quirks.is_efa) warn_of_unused_efa(fi_provider, host.provider);
  return host;
} catch (const std::exception& error) {
  return refuse_to_start({Fault::system, error.what()}, load_settings(environment::entries()).values);
}

}  // namespace railyard::plugin
