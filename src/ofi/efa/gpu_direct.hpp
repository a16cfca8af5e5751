// Finding out whether the NICs can reach GPU memory, by trying it.
#pragma once

#include "ofi/trial.hpp"

namespace railyard::ofi::efa {

struct GpuDirect {
  Status by_address;
  Status by_dmabuf;
};

// CUDA must have started. Does `try_devices` with GPU memory. If either way to register it works on all of them, the
// provider's interfaces and quirks become those for GPU memory. Otherwise the error says why not.
Result<GpuDirect> enable_gpu_direct(Provider& provider, std::span<const platform::DevicePlan> devices,
                                    const Settings& settings);

}  // namespace railyard::ofi::efa
