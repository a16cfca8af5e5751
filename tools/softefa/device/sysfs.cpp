#include "softefa/device/sysfs.hpp"

#include <fstream>
#include <sstream>

#include "base/text.hpp"
#include "platform/machine.hpp"

namespace softefa {
namespace {

namespace fs = std::filesystem;

std::string four_digits(unsigned number) { return fmt::format("{:04x}", number); }

void put(const fs::path& file, std::string_view text) {
  fs::create_directories(file.parent_path());
  std::ofstream(file) << text << "\n";
}

void link(const fs::path& name, const fs::path& target) {
  fs::create_directories(name.parent_path());
  if (!fs::is_symlink(name)) fs::create_symlink(target, name);
}

fs::path add_pci_device(const fs::path& folder, const std::string& address, unsigned vendor, unsigned id) {
  fs::path device = folder / "sys/devices/pci" / address;
  put(device / "vendor", "0x" + four_digits(vendor));
  put(device / "device", "0x" + four_digits(id));
  put(device / "max_link_speed", "16.0 GT/s PCIe");
  put(device / "max_link_width", "16");
  link(device / "subsystem", folder / "sys/bus/pci");
  link(folder / "sys/bus/pci/devices" / address, device);
  return device;
}

void add_verbs_device(const fs::path& folder, const fs::path& pci_device, const char* driver, unsigned number,
                      const NicName& nic) {
  const fs::path drivers = folder / "sys/bus/pci/drivers";
  fs::create_directories(drivers / driver);
  link(pci_device / "driver", drivers / driver);

  const fs::path device = pci_device / "infiniband" / nic.name;
  put(device / "node_guid", "0000:0000:0000:" + four_digits(nic.guid));
  put(device / "ports/1/state", "4: ACTIVE");
  put(device / "ports/1/pkeys/0", "0xffff");
  link(device / "device", pci_device);
  link(folder / "sys/class/infiniband" / nic.name, device);

  const std::string file = fmt::format("uverbs{}", number);
  const fs::path verbs = pci_device / "infiniband_verbs" / file;
  put(verbs / "ibdev", nic.name);
  link(verbs / "device", pci_device);
  link(folder / "sys/class/infiniband_verbs" / file, verbs);
  link(folder / "dev/infiniband" / file, "/dev/null");
}

}  // namespace

std::vector<NicName> write_sysfs(const fs::path& folder, const std::string& topology_file, std::string_view product) {
  const auto machine = railyard::platform::read_machine(topology_file);
  if (!machine) throw std::runtime_error(machine.error().text);
  if (!product.empty()) put(folder / "sys/devices/virtual/dmi/id/product_name", product);
  put(folder / "numa_node", "0");
  put(folder / "sys/class/infiniband_verbs/abi_version", "6");
  fs::create_directories(folder / "sys/bus/pci/devices");

  std::vector<NicName> nics;
  for (const railyard::platform::PciNode& node : machine->nodes) {
    if (node.address.empty()) continue;
    const fs::path device = add_pci_device(folder, node.address, node.vendor, node.device);
    if (!node.is_efa()) continue;
    const auto number = static_cast<unsigned>(nics.size());
    if (number == kMostNics)
      throw std::invalid_argument(fmt::format("the topology has more than {} EFA devices", kMostNics));
    const auto field = [&](std::size_t start) { return std::stoul(node.address.substr(start, 2), nullptr, 16); };
    // The last two bytes are the card and the function on it. A card of p5 has two, which PCI order does not alternate.
    const unsigned guid = node.device == 0xefa1 ? (number / 4 * 2 + number % 2) << 8 | number / 2 % 2 : number << 8;
    nics.push_back({fmt::format("rdmap{}s{}", field(5), field(8)), guid});
    add_verbs_device(folder, device, "efa", kFirstEfaDevice + number, nics.back());
  }
  return nics;
}

void add_foreign_device(const fs::path& folder) {
  add_verbs_device(folder, add_pci_device(folder, "0000:01:00.0", 0x15b3, 0x1021), "mlx5_core", kForeignDevice,
                   {"ibp1s0f0", 0xffff});
}

}  // namespace softefa
