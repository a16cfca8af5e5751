// `railyard env`: each setting, its value, and where that came from.
#pragma once

#include "base/result.hpp"
#include "railyard/common/nccl_conf.hpp"

namespace railyard::cli {

Status env(const Origins& origins, bool json);

}  // namespace railyard::cli
