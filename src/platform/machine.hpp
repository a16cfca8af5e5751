// The machine's PCI tree, as hwloc sees it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace railyard::platform {

struct PciNode {
  static constexpr std::size_t kNone = SIZE_MAX;

  std::string address;  // Such as 0000:4f:00.0. A root complex has none.
  std::size_t parent = kNone;
  std::uint16_t vendor = 0;
  std::uint16_t device = 0;
  std::uint16_t class_id = 0;
  double link_gbytes = 0;  // In a second, or 0 if unknown.
  int numa_node = -1;

  bool is_gpu() const { return vendor == 0x10de && class_id >> 8 == 3; }
  bool is_efa() const { return vendor == 0x1d0f && device >> 4 == 0xefa; }
};

struct Machine {
  std::vector<PciNode> nodes;  // Each after its parent.

  std::size_t find(const std::string& address) const;
  bool is_under(std::size_t node, std::size_t ancestor) const;
  std::vector<std::size_t> gpus_under(std::size_t ancestor) const;
  // The nearest ancestor that has a GPU under it, or else the root complex.
  std::size_t gpu_subtree_of(std::size_t node) const;
};

// This machine, or the one in an hwloc file.
Result<Machine> read_machine(const std::string& file = "");

}  // namespace railyard::platform
