#include "ofi/trial.hpp"

#include "ofi/efa/quirks.hpp"
#include "ofi/ofi_fabric.hpp"
#include "wire/handle.hpp"

namespace railyard::ofi {
namespace {

// Peers on the efa fabric that differ in unsolicited write receive emulate their writes, and lose the order.
std::uint32_t id_of(const Provider& provider) {
  const Quirks& quirks = provider.quirks;
  const fi_info& info = *provider.interfaces[0].info;
  // On IP a fabric's name is its subnet, which need not be the peer's.
  const bool on_ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6;
  std::string rest = fmt::format("{} {} {} {}", quirks.is_tcp ? "tcp" : provider.name, info.ep_attr->protocol,
                                 info.addr_format, on_ip ? "" : info.fabric_attr->name);
  if (quirks.keeps_lines_in_order && !quirks.is_direct)
    rest += fmt::format(" {}{:d}", provider.interfaces[0].efa_generation, efa::may_use_unsolicited());
  std::uint32_t id = wire::checksum(std::as_bytes(std::span(rest))) << 8;
  for (const auto& [holds, bit] : {std::pair{quirks.is_tcp, wire::kTcp},
                                   {quirks.is_efa, wire::kEfa},
                                   {quirks.is_direct, wire::kDirect},
                                   {quirks.is_direct && !quirks.writes_use_receives, wire::kUnsolicited},
                                   {quirks.keeps_lines_in_order, wire::kOrdered},
                                   {quirks.has_failover, wire::kFailover}}) {
    if (holds) id |= bit;
  }
  return id;
}

}  // namespace

Status examine(Provider& provider) {
  Status status = provider.quirks.is_efa ? efa::examine(provider) : Status{};
  provider.fabric_id = id_of(provider);
  return status;
}

Status try_devices(const Provider& provider, std::span<const platform::DevicePlan> devices, const Settings& settings,
                   bool threads, const std::function<Status(Domains&)>& check) {
  std::set<std::vector<std::size_t>> tried;
  for (const platform::DevicePlan& device : devices) {
    if (!tried.insert(device.rails).second) continue;
    Domains domains;
    OfiFabric fabric;
    Status status = domains.open(provider, device.rails, threads);
    if (status) status = fabric.open(domains, settings, 0);
    // A rail's own address takes an address handle, as a peer's does.
    for (unsigned rail = 0; rail < device.rails.size() && status; ++rail) {
      const Result<transport::Destination> self = fabric.insert(rail, fabric.sink_address(rail));
      if (!self) status = self.error();
    }
    if (status && check) status = check(domains);
    status.also(fabric.close());
    status.also(domains.close());
    if (!status) return status;
  }
  return {};
}

}  // namespace railyard::ofi
