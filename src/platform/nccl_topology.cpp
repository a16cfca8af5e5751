#include "platform/nccl_topology.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "base/environment.hpp"
#include "platform/sysfs.hpp"

namespace railyard::platform {
namespace {

// NCCL only multiplies a link's speed by its width, so every link here is so many lanes of one speed.
std::string link_of(double gbytes) {
  constexpr double kLane = 16.0 / 8 * 128 / 130;
  return concat(R"( link_speed="16.0 GT/s PCIe" link_width=")", std::lround(gbytes / kLane), "\"");
}

// NCCL's own reader knows neither single quotes nor escapes. Every value is made of digits.
std::string element(const PciNode& node, const char* class_id, const std::string& link) {
  return concat("      <pci busid=\"", node.address, "\" class=\"", class_id, "\" vendor=\"0x", std::hex, node.vendor,
                "\" device=\"0x", node.device, "\"", link, "/>\n");
}

struct Switch {
  std::map<std::string, std::string> children;  // By address, as NCCL keeps them.
  double gbytes = 0;
};

// The links of a device's NICs together. Where the hypervisor hides one, it is taken to be a little above the NIC's
// rate.
double links_of(const DevicePlan& device, const std::vector<Nic>& nics, const Machine& machine) {
  constexpr double kLinkForEachMbps = 15.75 / 100000;
  double gbytes = 0;
  for (const std::size_t nic : std::set(device.rails.begin(), device.rails.end())) {
    const std::size_t node = machine.find(nics[nic].pci_address);
    gbytes +=
        std::max(node == PciNode::kNone ? 0 : machine.nodes[node].link_gbytes, nics[nic].speed_mbps * kLinkForEachMbps);
  }
  return gbytes;
}

}  // namespace

std::string nccl_topology(const Machine& machine, const std::vector<Nic>& nics,
                          const std::vector<DevicePlan>& devices) {
  std::map<std::size_t, Switch> switches;
  std::set<std::size_t> placed_gpus;
  bool has_groups = false;
  std::set<std::size_t> hidden;
  for (const DevicePlan& device : devices) {
    const std::size_t node = machine.find(nics[device.rails[0]].pci_address);
    if (node == PciNode::kNone) continue;
    const std::size_t island = machine.island_of(node);
    const double gbytes = links_of(device, nics, machine);
    Switch& made = switches[island];
    made.children[machine.nodes[node].address] = element(machine.nodes[node], "0x020000", link_of(gbytes));
    made.gbytes = std::max({made.gbytes, gbytes, machine.nodes[island].link_gbytes});
    has_groups |= std::set(device.rails.begin(), device.rails.end()).size() > 1;
    for (const std::size_t gpu : machine.gpus_under(island)) {
      if (placed_gpus.insert(gpu).second)
        made.children[machine.nodes[gpu].address] = element(machine.nodes[gpu], "0x030200", "");
      if (machine.nodes[island].address.empty() && machine.nodes[gpu].parent == island) hidden.insert(island);
    }
  }
  // A bus that has every GPU is a virtual machine's only one, and says nothing of what is near what.
  const auto gpus = static_cast<std::size_t>(std::ranges::count_if(machine.nodes, &PciNode::is_gpu));
  const bool hides_switches =
      std::ranges::any_of(hidden, [&](std::size_t bus) { return machine.gpus_under(bus).size() < gpus || gpus <= 2; });
  if (!has_groups && !hides_switches) return "";

  std::map<int, std::string> processors;
  unsigned made_up = 0;
  for (const auto& [island, made] : switches) {
    const PciNode& top = machine.nodes[island];
    std::string& text = processors[top.numa_node];
    text += concat("    <pci busid=\"", top.address.empty() ? pci_address(0xffff, 0xff, ++made_up, 0) : top.address,
                   R"(" class="0x060400")", link_of(made.gbytes), ">\n");
    for (const auto& [address, child] : made.children) text += child;
    text += "    </pci>\n";
  }
  std::string text = "<system version=\"1\">\n";
  for (const auto& [numa_node, inside] : processors)
    text += concat("  <cpu numaid=\"", numa_node, "\">\n", inside, "  </cpu>\n");
  return text + "</system>\n";
}

Result<bool> publish_topology(const std::string& text) {
  // The dot marks the value as ours. A program that this one starts inherits it without the file, and makes its own.
  constexpr std::string_view kOurs = "/proc/self/./fd/";
  const auto given = environment::get("NCCL_TOPO_FILE");
  std::error_code ignored;
  if (given ? !given->starts_with(kOurs)
            : std::filesystem::exists("/var/run/nvidia-topologyd/virtualTopology.xml", ignored))
    return false;

  // NCCL reads it again for each communicator, so it stays open.
  static auto& files = *new std::map<std::string, int>;
  if (!files.contains(text)) {
    const int file = memfd_create("railyard-topology", MFD_CLOEXEC);
    if (file < 0 || write(file, text.data(), text.size()) != std::ssize(text)) {
      Error error = make_error(Fault::system, "cannot make a topology file for NCCL: ", describe_errno(errno),
                               ". Check `ulimit -n`, or name a file in NCCL_TOPO_FILE");
      close(file);
      return error;
    }
    files[text] = file;
  }
  environment::set("NCCL_TOPO_FILE", concat(kOurs, files[text]));
  return true;
}

}  // namespace railyard::platform
