#include "platform/instances.hpp"

#include <algorithm>
#include <cstdlib>

namespace railyard::platform {
namespace {

constexpr Instance kInstances[] = {
    {"p3dn", "24xlarge", Ordering::none, false},    {"p4d", "24xlarge", Ordering::none, false},
    {"p4de", "24xlarge", Ordering::none, false},    {"p5", "48xlarge", Ordering::lines, true},
    {"p5e", "48xlarge", Ordering::lines, true},     {"p5en", "48xlarge", Ordering::lines, true},
    {"p6-b200", "48xlarge", Ordering::lines, true}, {"p6-b300", "48xlarge", Ordering::lines, true},
};

constexpr const char* kSlot = "NCCL_NVLS_CHUNKSIZE";
constexpr const char* kTreeChunk = "NCCL_NVLSTREE_MAX_CHUNKSIZE";

// As NCCL reads it: the number at the start, so that 512k is 512.
std::optional<long long> read_as_nccl(const std::optional<std::string>& value) {
  const long long number = value ? std::strtoll(value->c_str(), nullptr, 0) : 0;
  return number > 0 ? std::optional(number) : std::nullopt;
}

// NCCL does not check that an NVLSTree chunk fits the slots of its network connections.
long long network_slot_bytes(const Lookup& variable) {
  return read_as_nccl(variable("NCCL_BUFFSIZE")).value_or(4 << 20) / 8;
}

}  // namespace

const Instance* find_instance(std::string_view product) {
  product = trim(product);
  if (same_ignoring_case(product, "p6")) product = "p6-b200";
  const auto* found = std::ranges::find_if(kInstances, [&](const Instance& instance) {
    return same_ignoring_case(product, instance.family) ||
           same_ignoring_case(product, concat(instance.family, ".", instance.size));
  });
  return found == std::end(kInstances) ? nullptr : found;
}

NcclDefaults nvls_defaults(const Lookup& variable) {
  // EFA needs about this much in flight on each NIC to fill it.
  constexpr long long kWanted = 512 << 10;
  const long long room = network_slot_bytes(variable);
  const auto is_set = [&](const char* name) { return !variable(name).value_or("").empty(); };
  const auto users_tree = read_as_nccl(variable(kTreeChunk));
  const long long slot = is_set(kSlot) ? static_cast<long long>(nvls_slot_bytes(variable))
                                       : std::min(std::max(kWanted, users_tree.value_or(0)), room);
  const long long tree = users_tree.value_or(std::min(kWanted, slot));

  NcclDefaults defaults;
  if (!is_set(kSlot)) defaults.variables.emplace_back(kSlot, concat(slot));
  if (!is_set(kTreeChunk)) defaults.variables.emplace_back(kTreeChunk, concat(tree));
  if (tree > slot) {
    defaults.warnings.push_back(concat(kTreeChunk, "=", tree, " is above ", kSlot, "=", slot, ", which ",
                                       is_set(kSlot) ? "is set too" : "cannot pass an eighth of NCCL_BUFFSIZE",
                                       ". NVLSTree's chunks cannot be that large: lower the first, or raise ",
                                       is_set(kSlot) ? "the second" : "NCCL_BUFFSIZE"));
  }
  for (const char* name : {kSlot, kTreeChunk}) {
    const std::string value = variable(name).value_or("");
    char* rest = nullptr;
    std::strtoll(value.c_str(), &rest, 0);
    if (trim(rest).empty()) continue;
    defaults.warnings.push_back(concat(name, "=\"", printable(value), "\" is not a plain number, and NCCL ignores \"",
                                       printable(rest), "\". Give it in bytes"));
  }
  return defaults;
}

std::size_t nvls_slot_bytes(const Lookup& variable) {
  return static_cast<std::size_t>(read_as_nccl(variable(kSlot)).value_or(128 << 10));
}

}  // namespace railyard::platform
