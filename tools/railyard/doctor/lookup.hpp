// Finding libraries as NCCL would, from this process's environment.
#pragma once

#include "nccl/rma.hpp"
#include "railyard/common/probe.hpp"

namespace railyard::cli {

struct LoadedPlugin {
  const nccl::Net<12>* table = nullptr;  // Null unless NCCL would load Railyard.
  const nccl::Rma<16>* one_sided = nullptr;
  // Null unless it is of this command's installation, since another build may lay `Host` out differently.
  const plugin::Host* (*host)() = nullptr;
};
LoadedPlugin find_plugin(Findings& findings);

// The releases and files of libfabric, NCCL and CUDA's driver.
void name_libraries(Findings& findings);

}  // namespace railyard::cli
