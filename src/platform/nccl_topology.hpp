// A topology file for NCCL, where what it would find in sysfs misleads it.
#pragma once

#include <string>
#include <vector>

#include "platform/devices.hpp"

namespace railyard::platform {

// NCCL limits a device to the PCIe link of one NIC, and cannot see the switches that some hypervisors hide. Empty if
// neither matters here. NCCL fills in from sysfs whatever the file leaves out.
std::string nccl_topology(const Machine& machine, const std::vector<Nic>& nics, const std::vector<DevicePlan>& devices,
                          std::uint64_t host_hash);

// How NCCL 2.21 to 2.26 tell the hosts of one NVLink domain apart. They take it from the file, and later ones ignore
// it there. `host_id` is NCCL_HOSTID, and `release` is as ncclGetVersion gives it, or 0.
std::uint64_t nccl_host_hash(const std::optional<std::string>& host_id, int release);

// What NCCL_TOPO_FILE must be set to for the text. Nothing if the user or the cloud has given NCCL a file, or none is
// needed.
Result<std::optional<std::string>> topology_file(const std::string& text, const std::optional<std::string>& given);

}  // namespace railyard::platform
