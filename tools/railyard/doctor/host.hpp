// This host, or another's hwloc file, as the plugin would see it.
#pragma once

#include "plugin/discovery.hpp"
#include "railyard/common/probe.hpp"

namespace railyard::probe {

Findings try_rails();
Result<Layout> lay_out(const std::string& file, const std::string& product);

}  // namespace railyard::probe
