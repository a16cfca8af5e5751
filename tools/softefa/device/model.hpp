// The instance types that softefa can be, and the files that show one to software.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace softefa {

struct Model {
  std::string_view product;
  unsigned generation;  // 0 for the device id 0xefa0.
  unsigned gbits;
  std::uint32_t abilities;
  bool keeps_order;  // Within each aligned 128 bytes.
  bool announces_order;
  // Each root complex has the same GPUs and NICs.
  unsigned roots;
  unsigned gpus;
  unsigned nics;
  bool shows_switches;
  std::uint16_t gpu_id;
};

// Throws if there is none.
const Model& model_named(std::string_view product);
std::string model_names();

// For hwloc.
std::string topology_of(const Model& model);

// Makes a sysfs under `root` for the machine in the hwloc file. Returns the names of its EFA devices. An empty
// `product` is a machine with no DMI.
std::vector<std::string> write_sysfs(const std::filesystem::path& root, const std::string& topology_file,
                                     std::string_view product);

}  // namespace softefa
