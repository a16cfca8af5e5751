#include "probe/host.hpp"

#include <algorithm>

#include "base/environment.hpp"
#include "platform/grouping.hpp"
#include "plugin/nccl_settings.hpp"
#include "probe/station.hpp"

namespace railyard::probe {
namespace {

using Verdict = Finding::Verdict;

// From the NIC to itself.
void transfer(const plugin::Host& host, std::size_t nic) {
  constexpr auto kPatience = std::chrono::seconds(2);
  Station writer(host.provider, nic, host.settings);
  Station target(host.provider, nic, host.settings);
  writer.meet(target.card());
  target.meet(writer.card());
  std::ranges::generate(writer.bytes(0), [number = 0U]() mutable { return std::byte(++number % 251); });
  const bool has_ended =
      poll_until({&writer, &target}, kPatience, [&] { return writer.write(0, Station::kSlotBytes); }) &&
      poll_until({&writer, &target}, kPatience, [&] { return target.arrivals + writer.failures > 0; });
  if (!has_ended)
    throw std::runtime_error(
        "a write neither arrived nor failed. The security group must allow all traffic to and from itself; if it does, "
        "look at dmesg");
  if (writer.failures > 0) throw std::runtime_error(writer.last_failure);
  if (!std::ranges::equal(writer.bytes(0), target.bytes(0)))
    throw std::runtime_error("a write arrived with wrong bytes. Replace the instance");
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

std::vector<std::size_t> nics_in_use(const plugin::Host& host) {
  std::vector<std::size_t> nics;
  for (const platform::DevicePlan& device : host.devices) {
    for (const std::size_t nic : device.rails) {
      if (std::ranges::count(nics, nic) == 0) nics.push_back(nic);
    }
  }
  return nics;
}

Findings try_rails() {
  const Result<plugin::Host> host = plugin::discover();
  if (!host) return {{"rails", Verdict::failure, host.error().text}};
  if (!host->provider.quirks.is_efa) {
    return {
        {"rails", Verdict::failure,
         concat("the plugin would use the provider ", host->provider.name, ". That is not EFA: unset FI_PROVIDER")}};
  }
  const std::vector<std::size_t> nics = nics_in_use(*host);
  Findings findings;
  for (const std::size_t nic : nics) {
    try {
      transfer(*host, nic);
    } catch (const std::runtime_error& error) {
      findings.push_back({"rails", Verdict::failure, concat(host->provider.interfaces[nic].name, ": ", error.what())});
    }
  }
  if (findings.empty())
    findings.push_back({"rails", Verdict::ok, concat("a write went through each of ", nics.size())});
  if (const auto refusal = host->nccl->refusal()) findings.push_back({"settings", Verdict::failure, refusal->text});
  return findings;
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
