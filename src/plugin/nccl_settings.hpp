// NCCL's own settings, which `init` checks and fills in.
#pragma once

#include "platform/grouping.hpp"
#include "plugin/discovery.hpp"

namespace railyard::plugin {

// As ncclGetVersion gives it, or 0 if this process has no NCCL that says. A framework may keep its copy out of sight.
int nccl_release();

// Narrows NCCL_PROTO, and sets the platform's defaults and topology.
Status configure_nccl(const Host& host, const std::vector<platform::Nic>& nics, const platform::Site& site);

}  // namespace railyard::plugin
