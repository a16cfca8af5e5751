// What is particular to libfabric's efa provider.
#pragma once

#include <rdma/fi_endpoint.h>

#include "ofi/provider.hpp"
#include "transport/fabric.hpp"

namespace railyard::ofi::efa {

// Refuses the variables that make libfabric abort as it starts, which it does whichever provider is wanted.
Status check_environment();

// Before libfabric first reads them: sets the provider's variables, and refuses those that would end a job on it.
Status prepare_environment(const Settings& settings);

// False if the user has turned unsolicited write receive off, which libfabric's list of fabrics does not show.
bool may_use_unsolicited();

// Sets the options of an endpoint that is not yet enabled. Returns 0 or libfabric's error.
int configure(fid_ep* endpoint, const Quirks& quirks);

// Opens an endpoint for a moment, to ask what the NICs can do.
Status examine(Provider& provider);

// The same once the provider has been asked to take GPU memory. An error if that would take the CPU or CUDA.
Status examine_for_gpu(Provider& provider);

// The likely cause and the remedy of a completion's `prov_errno`, if it is one of EFA's.
std::optional<std::string> explain(int provider_error);
transport::Cause cause_of(int provider_error);

// Whether it means that a peer has ended or aborted, which that peer's connections find out from a ping or a bye.
constexpr bool is_a_peers_end(int provider_error) {
  return (provider_error >= 7 && provider_error <= 9) || provider_error == 14 || provider_error == 4104;
}

}  // namespace railyard::ofi::efa
