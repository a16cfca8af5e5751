// This host, or another's hwloc file, as the plugin would see it. It is part of railyard-probe.so.
#pragma once

#include "railyard/common/probe.hpp"

namespace railyard::cli {

Result<Layout> read_layout(const std::string& file, const std::string& product);

}  // namespace railyard::cli
