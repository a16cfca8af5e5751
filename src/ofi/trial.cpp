#include "ofi/trial.hpp"

#include "ofi/ofi_fabric.hpp"

namespace railyard::ofi {

Status try_device(std::span<const Interface* const> rails, const Quirks& quirks, const Settings& settings,
                  bool threads) {
  Domains domains;
  OfiFabric fabric;
  Status status = domains.open(rails, quirks, threads);
  if (status) status = fabric.open(domains, settings, 0);
  // A rail's own address takes an address handle, as a peer's does.
  for (unsigned rail = 0; rail < rails.size() && status; ++rail) {
    const Result<proto::Destination> self = fabric.insert(rail, fabric.sink_address(rail));
    if (!self) status = self.error();
  }
  status.also(fabric.close());
  status.also(domains.close());
  return status;
}

}  // namespace railyard::ofi
