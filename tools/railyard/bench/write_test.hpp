// The RDMA writes of `railyard bench`. They are part of railyard-probe.so.
#pragma once

#include "railyard/common/probe.hpp"

namespace railyard::cli {

// For the NICs that the plugin would use on this host.
Result<std::unique_ptr<WriteTest>> make_write_test();

}  // namespace railyard::cli
