#include "railyard/topo/layout.hpp"

#include "base/environment.hpp"
#include "platform/grouping.hpp"
#include "plugin/discovery.hpp"

namespace railyard::cli {
namespace {

Result<Layout> layout_of_file(const std::string& file, const std::string& product) {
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
  site.skips_nics_without_gpu = site.instance.has(platform::Instance::nics_without_gpu);
  auto devices = platform::plan_devices(layout.nics, loaded.values, site);
  if (!devices) return devices.error();
  layout.devices = std::move(*devices);
  if (!product.empty()) layout.notes = platform::hardware_warnings(layout.nics, site);
  return layout;
}

}  // namespace

Result<Layout> read_layout(const std::string& file, const std::string& product) {
  if (!file.empty()) return layout_of_file(file, product);
  const Result<plugin::Host> host = plugin::discover();
  if (!host) return host.error();
  const auto machine = platform::read_machine();
  if (!machine) return machine.error();
  return Layout{*machine, plugin::nics_of(host->provider), host->devices, {}};
}

}  // namespace railyard::cli
