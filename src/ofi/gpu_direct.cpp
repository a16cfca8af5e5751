#include "ofi/gpu_direct.hpp"

#include <rdma/fi_endpoint.h>

#include "gpu/cuda.hpp"
#include "ofi/domains.hpp"
#include "ofi/efa.hpp"

namespace railyard::ofi {
namespace {

Status try_to_register(Domains& domains, const gpu::Sample& sample, std::optional<Dmabuf> dmabuf) {
  const auto region = domains.register_range({sample.data(), gpu::Sample::kBytes, sample.device(), dmabuf}, kGpuAccess);
  return region ? domains.close(**region) : region.error();
}

Result<int> dmabuf_of(gpu::Sample& sample, const Settings& settings) {
  if (settings.disable_dmabuf) return make_error(Fault::usage, "OFI_NCCL_DISABLE_DMABUF is set");
  if (fi_version() < kDmabufApi) return make_error(Fault::system, "it takes libfabric 1.20");
  return sample.export_dmabuf();
}

Status examine_endpoint(const Domain& domain, Quirks& quirks) {
  Owned<fid_ep> endpoint;
  if (const int code = fi_endpoint(domain.get(), domain.info(), endpoint.out(), nullptr); code != 0)
    return domain.failure("open an endpoint", code);
  return efa::examine_for_gpu(domain.fabric(), endpoint.get(), quirks);
}

}  // namespace

Result<GpuDirect> enable_gpu_direct(Provider& provider, std::span<const std::size_t> nics, const Settings& settings) {
  if (!provider.quirks.is_efa) return make_error(Fault::system, "only EFA reaches GPU memory");
  gpu::Sample sample;
  if (Status allocated = sample.allocate(); !allocated) return allocated.error();
  auto interfaces = with_gpu_memory(provider);
  if (!interfaces) return interfaces.error();

  Quirks quirks = provider.quirks;
  const Result<int> dmabuf = dmabuf_of(sample, settings);
  GpuDirect found{{}, dmabuf ? Status{} : dmabuf.error()};
  // NCCL registers in one way with all rails of a device, so a way counts only if every NIC takes it.
  for (const std::size_t nic : nics) {
    Domains domains;
    const Interface* const interface = &interfaces->at(nic);
    Status status = domains.open({&interface, 1}, quirks, false);
    // What this asks is the provider's, and the same on all its NICs.
    if (status && nic == nics.front()) status = examine_endpoint(domains.rail(0), quirks);
    if (!status) return status.error();
    if (found.by_address) found.by_address = try_to_register(domains, sample, std::nullopt);
    if (found.by_dmabuf) found.by_dmabuf = try_to_register(domains, sample, Dmabuf{*dmabuf, 0});
    if (!found.by_address && !found.by_dmabuf) {
      return make_error(Fault::system, "neither way to register it works. By address: {}. By dmabuf: {}",
                        found.by_address.error().text, found.by_dmabuf.error().text);
    }
  }
  quirks.reaches_gpu = true;
  provider.quirks = quirks;
  provider.interfaces = std::move(*interfaces);
  return found;
}

}  // namespace railyard::ofi
