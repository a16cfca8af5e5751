// NCCL's configuration files.
#pragma once

#include <map>
#include <string>

namespace railyard::cli {

// The file that each variable came from, for those that were not in the environment.
using Origins = std::map<std::string, std::string>;

// Adds their variables to the environment, as NCCL does before it loads a plugin.
Origins read_nccl_files();

}  // namespace railyard::cli
