#include "platform/grouping.hpp"

#include <algorithm>
#include <map>

namespace railyard::platform {
namespace {

struct Subtree {
  std::size_t gpus = 0;
  Group nics;
};

std::size_t divide_up(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

// Whether a GPU is on another port of the NIC's own switch. One that shares only a higher switch does not count.
bool has_gpu_beside(const Nic& nic, const Machine& machine) {
  const auto switch_of = [&](std::size_t node) {
    const std::size_t port = node == PciNode::kNone ? node : machine.nodes[node].parent;
    return port == PciNode::kNone ? port : machine.nodes[port].parent;
  };
  const std::size_t own = switch_of(machine.find(nic.pci_address));
  return std::ranges::any_of(machine.gpus_under(own), [&](std::size_t gpu) { return switch_of(gpu) == own; });
}

// In PCI order. NICs that the tree lacks form one more.
std::vector<Subtree> subtrees_of(const std::vector<Nic>& nics, const Machine& machine, bool only_beside_gpus = false) {
  std::multimap<std::string, std::size_t> by_address;
  for (std::size_t nic = 0; nic < nics.size(); ++nic) {
    if (!only_beside_gpus || has_gpu_beside(nics[nic], machine)) by_address.emplace(nics[nic].pci_address, nic);
  }
  std::vector<Subtree> subtrees;
  std::map<std::size_t, std::size_t> positions;
  for (const auto& [address, nic] : by_address) {
    const std::size_t top = machine.gpu_subtree_of(machine.find(address));
    const auto [position, is_new] = positions.try_emplace(top, subtrees.size());
    if (is_new) subtrees.push_back({machine.gpus_under(top).size(), {}});
    subtrees[position->second].nics.push_back(nic);
  }
  return subtrees;
}

// With no word from the instance table, the best provided GPU shows how the machine was meant.
std::size_t rails_of_a_gpu(const std::vector<Subtree>& subtrees, const Instance& instance) {
  if (instance.rails != 0) return instance.rails;
  std::size_t most = 1;
  for (const Subtree& subtree : subtrees)
    most = std::max(most, subtree.gpus == 0 ? 0 : divide_up(subtree.nics.size(), subtree.gpus));
  return std::min(most, kMostRails);
}

// Rail i talks to the peer's rail i, and that is a little faster between the same function of two cards. PCI order
// does not show the function, so the rails take the functions in turn.
void order_rails(Group& group, const std::vector<Nic>& nics) {
  std::map<std::uint8_t, std::size_t> seen;
  std::map<std::pair<std::size_t, std::uint8_t>, std::size_t> ordered;
  for (const std::size_t nic : group) {
    const auto function = static_cast<std::uint8_t>(nics[nic].node_guid);
    ordered[{seen[function]++, function}] = nic;
  }
  std::ranges::transform(ordered, group.begin(), [](const auto& entry) { return entry.second; });
}

}  // namespace

std::vector<Group> group_by_gpu(const std::vector<Nic>& nics, const Site& site) {
  std::vector<Subtree> subtrees = subtrees_of(nics, site.machine, site.skips_nics_without_gpu);
  if (subtrees.empty()) subtrees = subtrees_of(nics, site.machine);
  const std::size_t rails = rails_of_a_gpu(subtrees, site.instance);

  std::vector<Group> groups;
  for (const Subtree& subtree : subtrees) {
    const std::size_t count = subtree.nics.size();
    const std::size_t parts = std::clamp(subtree.gpus, divide_up(count, rails), count);
    for (std::size_t part = 0; part < parts; ++part) {
      const auto edge = [&](std::size_t at) {
        return subtree.nics.begin() + static_cast<std::ptrdiff_t>(divide_up(at * count, parts));
      };
      order_rails(groups.emplace_back(edge(part), edge(part + 1)), nics);
    }
  }
  return groups;
}

std::vector<std::string> hardware_warnings(const std::vector<Nic>& nics, const Site& site) {
  std::vector<std::string> notes;
  const std::vector<Subtree> subtrees = subtrees_of(nics, site.machine);
  const auto gpus = static_cast<std::size_t>(std::ranges::count_if(site.machine.nodes, &PciNode::is_gpu));
  std::size_t served = 0;
  for (const Subtree& subtree : subtrees) served += subtree.gpus;
  if (site.product.empty()) {
    notes.emplace_back(
        "the instance type cannot be read from DMI, so NCCL gets general settings and the tuner no profile. "
        "Set OFI_NCCL_FORCE_PRODUCT_NAME, or mount /sys");
  }
  if (nics.size() < site.instance.nics) {
    notes.push_back(
        fmt::format("only {} of the {} EFA devices of {} are here, for at most {}% of its bandwidth. Attach the others "
                    "at launch, and pass all of /dev/infiniband to a container",
                    nics.size(), site.instance.nics, site.instance.family, 100 * nics.size() / site.instance.nics));
  }
  if (gpus == 0) {
    notes.emplace_back(
        "the PCI tree shows no GPU, so NCCL cannot be told which NIC is near which, and traffic may cross between "
        "sockets. Mount /sys");
  } else if (served < gpus) {
    notes.push_back(
        fmt::format("{} of {} GPUs have no EFA device beside them. Their traffic goes through the CPU or another GPU, "
                    "and shares that NIC",
                    gpus - served, gpus));
  }
  return notes;
}

}  // namespace railyard::platform
