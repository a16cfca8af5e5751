// Finding libraries as NCCL would, from this process's environment.
#pragma once

#include "nccl/net.hpp"
#include "railyard/common/commands.hpp"
#include "railyard/common/probe.hpp"

namespace railyard::cli {

using NetTable = nccl::Net<12>;

// Adds the variables of NCCL's configuration files to the environment, as NCCL does before it loads a plugin.
Origins read_nccl_files();

// Null unless NCCL would load Railyard.
const NetTable* find_plugin(probe::Findings& findings);

// The releases and files of libfabric, NCCL and CUDA's driver.
void name_libraries(probe::Findings& findings);

}  // namespace railyard::cli
