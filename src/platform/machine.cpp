#include "platform/machine.hpp"

#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "base/files.hpp"
#include "platform/sysfs.hpp"

namespace railyard::platform {
namespace {

void add(Machine& machine, const hwloc_obj& object, std::size_t parent, int numa_node) {
  if (hwloc_obj_type_is_io(object.type) == 0) {
    // A socket's further nodes are parts of it, or memory with no processor, such as a GPU's or CXL's.
    const bool spans_sockets = object.type == HWLOC_OBJ_MACHINE && hwloc_bitmap_weight(object.nodeset) != 1;
    numa_node = spans_sockets ? -1 : hwloc_bitmap_first(object.nodeset);
  } else {
    PciNode& node = machine.nodes.emplace_back();
    node.parent = std::exchange(parent, machine.nodes.size() - 1);
    node.numa_node = numa_node;
    const bool is_bridge = object.type == HWLOC_OBJ_BRIDGE;
    if (!is_bridge || object.attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      const auto& pci = is_bridge ? object.attr->bridge.upstream.pci : object.attr->pcidev;
      node.address = pci_address(pci.domain, pci.bus, pci.dev, pci.func);
      node.vendor = pci.vendor_id;
      node.device = pci.device_id;
      node.class_id = pci.class_id;
      node.link_gbytes = pci.linkspeed;
    }
  }
  for (const hwloc_obj* first : {object.first_child, object.io_first_child}) {
    for (const hwloc_obj* child = first; child != nullptr; child = child->next_sibling)
      add(machine, *child, parent, numa_node);
  }
}

// hwloc's own parser takes no comment, carriage return or blank before the first tag.
std::string plain_xml(std::string text) {
  std::ranges::replace(text, '\r', '\n');
  for (std::size_t at = 0, end = 0;
       (at = text.find("<!--", at)) != std::string::npos && (end = text.find("-->", at)) != std::string::npos;)
    text.erase(at, text.find('<', end) - at);
  for (std::size_t at = 0; (at = text.find("\n\n", at)) != std::string::npos;) text.erase(at, 1);
  return text.erase(0, text.find('<'));
}

}  // namespace

std::size_t Machine::find(const std::string& address) const {
  const auto found = std::ranges::find(nodes, address, &PciNode::address);
  return found == nodes.end() || address.empty() ? PciNode::kNone : static_cast<std::size_t>(found - nodes.begin());
}

bool Machine::is_under(std::size_t node, std::size_t ancestor) const {
  while (node != PciNode::kNone && node != ancestor) node = nodes[node].parent;
  return node != PciNode::kNone;
}

std::vector<std::size_t> Machine::gpus_under(std::size_t ancestor) const {
  std::vector<std::size_t> gpus;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    if (nodes[node].is_gpu() && is_under(node, ancestor)) gpus.push_back(node);
  }
  return gpus;
}

std::size_t Machine::gpu_subtree_of(std::size_t node) const {
  while (node != PciNode::kNone && nodes[node].parent != PciNode::kNone && gpus_under(node).empty())
    node = nodes[node].parent;
  return node;
}

Result<Machine> read_machine(const std::string& file) {
  const auto failure = [&](const std::string& cause) {
    return make_error(Fault::system, "hwloc cannot read {}: {}{}",
                      file.empty() ? "this machine's PCI tree" : printable(file), cause,
                      file.empty() ? "" : ". Make it with `lstopo --whole-io FILE.xml`, and keep it as UTF-8");
  };
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) return failure(describe_errno(errno));
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology(raw, hwloc_topology_destroy);
  // These would start GPU drivers, or move this thread from processor to processor.
  for (const char* component : {"cuda", "nvml", "opencl", "gl", "rsmi", "levelzero", "x86"}) {
    hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  for (const auto type : {HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE})
    hwloc_topology_set_type_filter(raw, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  constexpr std::size_t kMostBytes = 64 << 20;
  const Result<std::string> text = file.empty() ? std::string() : read_file(file, kMostBytes);
  if (!text) return text.error();
  const std::string xml = plain_xml(*text);
  if (!file.empty() && trim(xml).empty()) return failure("it is empty");
  if ((!file.empty() && hwloc_topology_set_xmlbuffer(raw, xml.c_str(), static_cast<int>(xml.size() + 1)) != 0) ||
      hwloc_topology_load(raw) != 0) {
    return failure(!file.empty() && errno == EINVAL ? "it is not XML that this hwloc knows" : describe_errno(errno));
  }
  Machine machine;
  add(machine, *hwloc_get_root_obj(raw), PciNode::kNone, -1);
  return machine;
}

}  // namespace railyard::platform
