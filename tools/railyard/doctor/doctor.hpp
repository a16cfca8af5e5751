// `railyard doctor`: whether NCCL will use EFA here. It loads and starts the plugin as NCCL would.
#pragma once

#include "base/result.hpp"
#include "railyard/common/nccl_conf.hpp"

namespace railyard::cli {

Status doctor(const Origins& origins, bool json);

}  // namespace railyard::cli
