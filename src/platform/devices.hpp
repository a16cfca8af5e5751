// Which NICs form which of NCCL's devices.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/settings.hpp"
#include "platform/instances.hpp"
#include "platform/machine.hpp"

namespace railyard::platform {

inline constexpr std::size_t kMostRails = 4;

// A libfabric domain.
struct Nic {
  std::string name;
  std::string pci_path;  // Empty if it is no PCI device.
  int speed_mbps = 0;    // 0 if unknown.
  bool is_interface = false;
  bool is_loopback = false;
  std::string pci_address{};
  int efa_generation = -1;      // From 0, for the device id 0xefa0.
  std::uint64_t node_guid = 0;  // Its low byte is the function, and the next three name the card. Old drivers give 0.
};

// The host. Unless its NICs are EFA's, the defaults will do.
struct Site {
  std::string product;
  Instance instance = describe_instance("", -1);
  Machine machine;
  bool skips_nics_without_gpu = false;
  std::uint32_t host_id = 0;
};

struct DevicePlan {
  std::string name;                // Unique: NCCL takes devices of one name for one device.
  std::vector<std::size_t> rails;  // Positions among the NICs.
  std::string pci_path;
  int speed_mbps = 0;
  std::uint64_t guid = 0;  // NCCL has devices with the same one share their bandwidth.
};

Result<std::vector<DevicePlan>> plan_devices(const std::vector<Nic>& nics, const Settings& settings,
                                             const Site& site = {});

}  // namespace railyard::platform
