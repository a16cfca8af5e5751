// A topology file for NCCL, where what it would find in sysfs misleads it.
#pragma once

#include <string>
#include <vector>

#include "platform/devices.hpp"

namespace railyard::platform {

// NCCL limits a device to the PCIe link of one NIC, and cannot see the switches that some hypervisors hide. Empty if
// neither matters here. NCCL fills in from sysfs whatever the file leaves out.
std::string nccl_topology(const Machine& machine, const std::vector<Nic>& nics, const std::vector<DevicePlan>& devices);

// Names the text in NCCL_TOPO_FILE, unless the user or the cloud has given NCCL a file. False if one has.
Result<bool> publish_topology(const std::string& text);

}  // namespace railyard::platform
