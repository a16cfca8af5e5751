// Which NICs form which of NCCL's devices.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/settings.hpp"

namespace railyard::platform {

// A libfabric domain.
struct Nic {
  std::string name;
  std::string pci_path;  // Empty if it is no PCI device.
  int speed_mbps = 0;    // 0 if unknown.
  bool is_interface = false;
  bool is_loopback = false;
};

struct DevicePlan {
  std::string name;                // Unique: NCCL takes devices of one name for one device.
  std::vector<std::size_t> rails;  // Positions among the NICs.
  std::string pci_path;
  int speed_mbps = 0;
};

Result<std::vector<DevicePlan>> plan_devices(const std::vector<Nic>& nics, const Settings& settings);

}  // namespace railyard::platform
