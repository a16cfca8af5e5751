#include "ofi/efa/gpu_direct.hpp"

#include "gpu/cuda.hpp"
#include "ofi/efa/quirks.hpp"

namespace railyard::ofi::efa {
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

}  // namespace

Result<GpuDirect> enable_gpu_direct(Provider& provider, std::span<const platform::DevicePlan> devices,
                                    const Settings& settings) {
  gpu::Sample sample;
  if (Status allocated = sample.allocate(); !allocated) return allocated.error();
  auto interfaces = with_gpu_memory(provider);
  if (!interfaces) return interfaces.error();
  Provider on_gpu{provider.name, provider.library_version, provider.quirks, provider.fabric_id, std::move(*interfaces)};
  on_gpu.quirks.reaches_gpu = true;
  if (Status examined = examine_for_gpu(on_gpu); !examined) return examined.error();

  const Result<int> dmabuf = dmabuf_of(sample, settings);
  GpuDirect found{{}, dmabuf ? Status{} : dmabuf.error()};
  // NCCL registers in one way with all rails of a device, so a way counts only if every NIC takes it.
  const Status tried = try_devices(on_gpu, devices, settings, false, [&](Domains& domains) -> Status {
    if (found.by_address) found.by_address = try_to_register(domains, sample, std::nullopt);
    if (found.by_dmabuf) found.by_dmabuf = try_to_register(domains, sample, Dmabuf{*dmabuf, 0});
    if (found.by_address || found.by_dmabuf) return {};
    return make_error(Fault::system, "neither way to register it works. By address: {}. By dmabuf: {}",
                      found.by_address.error().text, found.by_dmabuf.error().text);
  });
  if (!tried) return tried.error();
  provider = std::move(on_gpu);
  return found;
}

}  // namespace railyard::ofi::efa
