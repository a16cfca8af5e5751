// Checked writes through each NIC that a job would use.
#pragma once

#include "gpu/cuda.hpp"
#include "ofi/domains.hpp"
#include "plugin/discovery.hpp"
#include "railyard/common/probe.hpp"

namespace railyard::probe {

// Allocates the sample, and gives it as NCCL would register it. Nothing if the host has no GPUDirect RDMA. It throws.
std::optional<ofi::Range> gpu_range(const plugin::Host& host, gpu::Sample& sample);

// Those that carry a write to themselves, and one to and from GPU memory where that is offered. It adds what it found.
std::vector<std::size_t> sound_nics(const plugin::Host& host, Findings& findings);

}  // namespace railyard::probe
