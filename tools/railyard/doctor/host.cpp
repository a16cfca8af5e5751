#include "railyard/doctor/host.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "base/environment.hpp"
#include "gpu/cuda.hpp"
#include "platform/grouping.hpp"
#include "plugin/nccl_settings.hpp"
#include "railyard/probe/nic_test.hpp"

namespace railyard::probe {
namespace {

using Verdict = Finding::Verdict;

// NCCL sees only those that CUDA shows. 0 if the driver does not say.
std::size_t visible_gpus() {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* const function = driver == nullptr ? nullptr : dlsym(driver, "cuDeviceGetCount");
  int count = 0;
  if (function != nullptr) reinterpret_cast<int (*)(int*)>(function)(&count);
  return count;
}

// A container that has some of the host's GPUs needs only their share of its NICs.
std::size_t nics_needed(const plugin::Host& host) {
  const auto machine = platform::read_machine();
  const std::size_t all = machine ? std::ranges::count_if(machine->nodes, &platform::PciNode::is_gpu) : 0;
  const std::size_t visible = visible_gpus();
  return visible > 0 && visible < all ? host.instance.nics * visible / all : host.instance.nics;
}

// What `init` puts up with, although a job would crawl or have no GPU.
Findings shortfalls(const plugin::Host& host) {
  Findings findings;
  if (const Status started = gpu::start(); !started) {
    findings.push_back({"gpu", Verdict::failure,
                        started.error().text + ". Install NVIDIA's driver, and give the job or container its GPUs"});
  }
  if (const std::size_t used = nics_in_use(host).size(), needed = nics_needed(host); used < needed) {
    findings.push_back(
        {"nics", Verdict::failure,
         fmt::format("a job would use {} of the {} EFA devices that its GPUs have on {}. Attach all at launch, pass "
                     "them to the container, and unset FI_EFA_IFACE, OFI_NCCL_DEVICES and OFI_NCCL_FORCE_NUM_RAILS",
                     used, needed, host.instance.family)});
  }
  if (lacks_native_writes(host)) {
    findings.push_back({"nics", Verdict::failure,
                        "their RDMA writes are not used. OFI_NCCL_DISABLE_NATIVE_RDMA_CHECK=1 accepts that"});
  }
  return findings;
}

Result<Layout> lay_out_file(const std::string& file, const std::string& product) {
  const LoadedSettings loaded = load_settings(environment::entries());
  if (!loaded.status) return loaded.status.error();
  const auto machine = platform::read_machine(file);
  if (!machine) return machine.error();
  Layout layout{*machine, {}, {}, {}};
  for (const platform::PciNode& node : machine->nodes) {
    if (node.is_efa()) layout.nics.push_back({node.address, "", 0, false, false, node.address, node.device & 0xf});
  }
  if (layout.nics.empty()) return layout;
  platform::Site site{product, platform::describe_instance(product, layout.nics[0].efa_generation), *machine};
  site.skips_lonely_nics = site.instance.has(platform::Instance::lonely_nics);
  auto devices = platform::plan_devices(layout.nics, loaded.values, site);
  if (!devices) return devices.error();
  layout.devices = std::move(*devices);
  if (!product.empty()) layout.notes = platform::shortcomings(layout.nics, site);
  return layout;
}

}  // namespace

Findings try_rails() try {
  const Result<plugin::Host> host = plugin::discover();
  if (!host) return {{"rails", Verdict::failure, host.error().text}};
  if (!host->provider.quirks.is_efa) {
    return {
        {"rails", Verdict::failure,
         fmt::format("the plugin would use the provider {}. That is not EFA: unset FI_PROVIDER", host->provider.name)}};
  }
  Findings findings = shortfalls(*host);
  sound_nics(*host, findings);
  if (const auto refusal = host->nccl->refusal()) findings.push_back({"settings", Verdict::failure, refusal->text});
  return findings;
} catch (const std::runtime_error& error) {
  return {{"rails", Verdict::failure, error.what()}};
}

Result<Layout> lay_out(const std::string& file, const std::string& product) {
  if (!file.empty()) return lay_out_file(file, product);
  const Result<plugin::Host> host = plugin::discover();
  if (!host) return host.error();
  const auto machine = platform::read_machine();
  if (!machine) return machine.error();
  return Layout{*machine, plugin::nics_of(host->provider), host->devices, {}};
}

}  // namespace railyard::probe
