// What the kernel says of this host's hardware.
#pragma once

#include <string>

#include "platform/devices.hpp"

namespace railyard::platform {

// Fills in the PCI path and, unless it is known already, the speed. `pci_address` may be empty.
void locate(Nic& nic, const std::string& pci_address);

bool has_efa_hardware();

// On EC2, the instance type. Empty if it cannot be read.
std::string product_name();

}  // namespace railyard::platform
