// `railyard topo`: the PCI tree down to GPUs and NICs, and the devices that the NICs form.
#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/report.hpp"

namespace railyard::cli {
namespace {

using platform::PciNode;

class Tree {
 public:
  explicit Tree(const probe::Layout& layout) : layout_(layout), nodes_(layout.machine.nodes) {}

  // The nodes under `parent` that lead to a GPU or a NIC. A bridge with only one such child is passed over.
  Json under(std::size_t parent) const {
    Json list = Json::array();
    for (std::size_t number = 0; number < nodes_.size(); ++number) {
      if (nodes_[number].parent != parent) continue;
      const Json node = describe(number);
      if (!node.is_null()) list.push_back(node);
    }
    return list;
  }

 private:
  Json describe(std::size_t number) const {
    const PciNode& node = nodes_[number];
    if (node.is_gpu()) return {{"kind", "gpu"}, {"address", node.address}};
    const auto nic = std::ranges::find(layout_.nics, node.address, &platform::Nic::pci_address);
    if (!node.address.empty() && nic != layout_.nics.end()) return describe(*nic);
    if (node.is_efa()) return {{"kind", "nic"}, {"address", node.address}};
    const Json children = under(number);
    if (children.empty()) return nullptr;
    if (node.parent == PciNode::kNone) return {{"kind", "root"}, {"numa_node", node.numa_node}, {"children", children}};
    return children.size() == 1 ? children[0]
                                : Json{{"kind", "switch"}, {"address", node.address}, {"children", children}};
  }

  Json describe(const platform::Nic& nic) const {
    Json json{{"kind", "nic"}, {"address", nic.pci_address}, {"name", nic.name}};
    for (std::size_t device = 0; device < layout_.devices.size() && !json.contains("device"); ++device) {
      const auto& rails = layout_.devices[device].rails;
      const auto rail = std::ranges::find(rails, static_cast<std::size_t>(&nic - layout_.nics.data()));
      if (rail != rails.end()) json.update({{"device", device}, {"rail", rail - rails.begin()}});
    }
    return json;
  }

  const probe::Layout& layout_;
  const std::vector<PciNode>& nodes_;
};

std::string label(const Json& node) {
  const std::string kind = node["kind"];
  if (kind == "root") return node["numa_node"] < 0 ? "root" : concat("root, NUMA node ", node["numa_node"].get<int>());
  const std::string address = node["address"];
  if (kind != "nic") return concat(kind == "gpu" ? "GPU " : "switch ", address);
  const std::string name = node.value("name", address);
  return concat("NIC ", address, name == address ? "" : " " + printable(name),
                node.contains("device")
                    ? concat(": device ", node["device"].get<int>(), ", rail ", node["rail"].get<int>())
                    : ": not used");
}

void draw(const Json& nodes, const std::string& margin) {
  for (const Json& node : nodes) {
    const bool is_last = &node == &nodes.back();
    std::printf("%s%s %s\n", margin.c_str(), is_last ? "`-" : "|-", label(node).c_str());
    if (node.contains("children")) draw(node["children"], margin + (is_last ? "   " : "|  "));
  }
}

}  // namespace

Status topo(const TopoOptions& options) {
  const auto probe = load_probe();
  if (!probe) return probe.error();
  const Result<probe::Layout> layout = (*probe)->lay_out(options.file, options.product);
  if (!layout) return layout.error();
  const Json tree = Tree(*layout).under(PciNode::kNone);
  Json devices = Json::array();
  for (const platform::DevicePlan& device : layout->devices) {
    Json& entry = devices.emplace_back(Json{{"name", device.name}, {"rails", Json::array()}});
    for (const std::size_t nic : device.rails) entry["rails"].push_back(layout->nics[nic].name);
  }
  if (options.json) {
    std::fputs(text_of({{"tree", tree}, {"devices", devices}, {"notes", layout->notes}}).c_str(), stdout);
    return {};
  }
  draw(tree, "");
  for (std::size_t number = 0; number < devices.size(); ++number)
    std::printf("device %zu: %s\n", number, printable(join(devices[number]["rails"], " + ")).c_str());
  if (devices.empty()) std::puts("There is no EFA NIC.");
  for (const std::string& note : layout->notes) std::printf("note: %s\n", note.c_str());
  return {};
}

}  // namespace railyard::cli
