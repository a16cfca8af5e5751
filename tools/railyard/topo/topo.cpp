#include "railyard/topo/topo.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "railyard/common/probe_loader.hpp"

namespace railyard::cli {
namespace {

using platform::PciNode;

struct Branch {
  Json fields;
  std::string label;
  std::vector<Branch> children{};
};

class Tree {
 public:
  explicit Tree(const Layout& layout) : layout_(layout), nodes_(layout.machine.nodes) {}

  // The nodes under `parent` that lead to a GPU or a NIC. A bridge with only one such child is passed over.
  std::vector<Branch> under(std::size_t parent) const {
    std::vector<Branch> branches;
    for (std::size_t number = 0; number < nodes_.size(); ++number) {
      if (nodes_[number].parent != parent) continue;
      if (std::optional<Branch> branch = describe(number)) branches.push_back(std::move(*branch));
    }
    return branches;
  }

 private:
  std::optional<Branch> describe(std::size_t number) const {
    const PciNode& node = nodes_[number];
    if (node.is_gpu()) return Branch{{{"kind", "gpu"}, {"address", node.address}}, "GPU " + node.address};
    const auto nic = std::ranges::find(layout_.nics, node.address, &platform::Nic::pci_address);
    if (!node.address.empty() && nic != layout_.nics.end()) return describe(*nic);
    if (node.is_efa())
      return Branch{{{"kind", "nic"}, {"address", node.address}}, fmt::format("NIC {}: not used", node.address)};
    std::vector<Branch> children = under(number);
    if (children.empty()) return std::nullopt;
    if (node.parent == PciNode::kNone) {
      return Branch{{{"kind", "root"}, {"numa_node", node.numa_node}},
                    node.numa_node < 0 ? "root" : fmt::format("root, NUMA node {}", node.numa_node),
                    std::move(children)};
    }
    if (children.size() == 1) return std::move(children[0]);
    return Branch{{{"kind", "switch"}, {"address", node.address}}, "switch " + node.address, std::move(children)};
  }

  Branch describe(const platform::Nic& nic) const {
    Branch branch{{{"kind", "nic"}, {"address", nic.pci_address}, {"name", nic.name}},
                  fmt::format("NIC {}{}", nic.pci_address, nic.name == nic.pci_address ? "" : " " + plain(nic.name))};
    for (std::size_t device = 0; device < layout_.devices.size(); ++device) {
      const auto& rails = layout_.devices[device].rails;
      const auto rail = std::ranges::find(rails, static_cast<std::size_t>(&nic - layout_.nics.data()));
      if (rail == rails.end()) continue;
      branch.fields.update({{"device", device}, {"rail", rail - rails.begin()}});
      branch.label += fmt::format(": device {}, rail {}", device, rail - rails.begin());
      return branch;
    }
    branch.label += ": not used";
    return branch;
  }

  const Layout& layout_;
  const std::vector<PciNode>& nodes_;
};

Json tree_as_json(const std::vector<Branch>& branches) {
  Json nodes = Json::array();
  for (const Branch& branch : branches) {
    Json node = branch.fields;
    if (!branch.children.empty()) node["children"] = tree_as_json(branch.children);
    nodes.push_back(std::move(node));
  }
  return nodes;
}

void draw(const std::vector<Branch>& branches, const std::string& margin) {
  for (const Branch& branch : branches) {
    const bool is_last = &branch == &branches.back();
    fmt::print("{}{} {}\n", margin, is_last ? "`-" : "|-", branch.label);
    draw(branch.children, margin + (is_last ? "   " : "|  "));
  }
}

}  // namespace

Status topo(const TopoOptions& options) {
  const auto probe = load_probe();
  if (!probe) return probe.error();
  const Result<Layout> layout = (*probe)->read_layout(options.file, options.product);
  if (!layout) return layout.error();
  const std::vector<Branch> tree = Tree(*layout).under(PciNode::kNone);
  if (!options.json) draw(tree, "");
  Json devices = Json::array();
  for (const platform::DevicePlan& device : layout->devices) {
    std::vector<std::string> rails;
    rails.reserve(device.rails.size());
    for (const std::size_t nic : device.rails) rails.push_back(layout->nics[nic].name);
    if (!options.json) fmt::print("device {}: {}\n", devices.size(), plain(join(rails, " + ")));
    devices.push_back({{"name", device.name}, {"rails", rails}});
  }
  if (options.json) {
    print({{"tree", tree_as_json(tree)}, {"devices", devices}, {"notes", layout->notes}});
    return {};
  }
  if (devices.empty()) fmt::print("There is no EFA NIC.\n");
  for (const std::string& note : layout->notes) fmt::print("note: {}\n", plain(note));
  return {};
}

}  // namespace railyard::cli
