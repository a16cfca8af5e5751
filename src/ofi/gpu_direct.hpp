// Finding out whether the NICs can reach GPU memory, by trying it.
#pragma once

#include <span>

#include "base/result.hpp"
#include "base/settings.hpp"
#include "ofi/provider.hpp"

namespace railyard::ofi {

struct GpuDirect {
  Status by_address;
  Status by_dmabuf;
};

// CUDA must have started. If either way works on all of `nics`, which are positions among the provider's interfaces,
// changes its interfaces and quirks to those for GPU memory. Otherwise the error says why not.
Result<GpuDirect> enable_gpu_direct(Provider& provider, std::span<const std::size_t> nics, const Settings& settings);

}  // namespace railyard::ofi
