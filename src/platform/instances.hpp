// What is known of each EC2 instance type, and the NCCL settings that follow from it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/protocols.hpp"

namespace railyard::platform {

struct Instance {
  std::string_view family;
  std::string_view size;  // The one with all GPUs and NICs. Smaller ones are other machines.
  Ordering ordering;      // The best that its EFA devices offer.
  bool has_nvls;
};

// `product` is an instance type or a family, in any letter case. Null if it is unknown.
const Instance* find_instance(std::string_view product);

struct NcclDefaults {
  std::vector<std::pair<std::string, std::string>> variables;
  std::vector<std::string> warnings;
};
using Lookup = std::function<std::optional<std::string>(const char* name)>;

// Whichever of NCCL's two NVLS chunk sizes the user has not set.
NcclDefaults nvls_defaults(const Lookup& variable);

// The most bytes that a chunk of NVLS or NVLSTree may have.
std::size_t nvls_slot_bytes(const Lookup& variable);

}  // namespace railyard::platform
