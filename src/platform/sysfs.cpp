#include "platform/sysfs.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace railyard::platform {
namespace {

namespace fs = std::filesystem;

template <class T>
T read(const fs::path& file) {
  T value{};
  std::ifstream(file) >> value;
  return value;
}

// A virtual function's driver may put a device of its own between the interface and the PCI device.
std::string pci_ancestor(const fs::path& device) {
  std::error_code error;
  for (fs::path path = fs::canonical(device, error); path.has_relative_path(); path = path.parent_path()) {
    if (fs::canonical(path / "subsystem", error).filename() == "pci") return path;
  }
  return "";
}

}  // namespace

void locate(Nic& nic, const std::string& pci_address) {
  const fs::path interface = fs::path("/sys/class/net") / nic.name;
  if (!pci_address.empty()) {
    nic.pci_path = pci_ancestor(fs::path("/sys/bus/pci/devices") / pci_address);
  } else if (nic.is_interface) {
    nic.pci_path = pci_ancestor(interface / "device");
  }
  if (nic.speed_mbps == 0 && nic.is_interface) nic.speed_mbps = std::max(read<int>(interface / "speed"), 0);
}

std::string product_name() { return read<std::string>("/sys/devices/virtual/dmi/id/product_name"); }

bool has_efa_hardware() {
  std::error_code error;
  const fs::directory_iterator devices("/sys/bus/pci/devices", error);
  return std::any_of(begin(devices), end(devices), [](const fs::path& device) {
    return read<std::string>(device / "vendor") == "0x1d0f" &&
           read<std::string>(device / "device").starts_with("0xefa");
  });
}

}  // namespace railyard::platform
