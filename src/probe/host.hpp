// This host, or another's hwloc file, as the plugin would see it.
#pragma once

#include "plugin/discovery.hpp"
#include "probe/probe.hpp"

namespace railyard::probe {

// Each once, in the order of the devices and their rails.
std::vector<std::size_t> nics_in_use(const plugin::Host& host);

Findings try_rails();
Result<Layout> lay_out(const std::string& file, const std::string& product);

}  // namespace railyard::probe
