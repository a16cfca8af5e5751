// Checked writes through each NIC that a job would use.
#pragma once

#include "gpu/cuda.hpp"
#include "ofi/domains.hpp"
#include "plugin/discovery.hpp"
#include "railyard/common/findings.hpp"

namespace railyard::cli {

// Allocates the sample, and gives it as NCCL would register it. Nothing if the host has no GPUDirect RDMA. It throws.
std::optional<ofi::Range> gpu_range(const plugin::Host& host, gpu::Sample& sample);

// The NICs that deliver a write to themselves, to and from GPU memory where that is offered. Adds the findings.
std::vector<std::size_t> working_nics(const plugin::Host& host, Findings& findings);

}  // namespace railyard::cli
