#include "platform/instances.hpp"

#include <algorithm>
#include <cstdlib>

namespace railyard::platform {
namespace {

constexpr unsigned kOldest = Instance::unordered_writes | Instance::needs_flush;
constexpr unsigned kOld = kOldest | Instance::large_buffers | Instance::gpu_direct;
constexpr unsigned kNew = Instance::rdma_write | Instance::large_buffers | Instance::gpu_direct | Instance::nvls;

// The latencies and NCCL's settings are those that aws-ofi-nccl 1.21 gives each type.
constexpr Instance kInstances[] = {
    {"p3dn", "24xlarge", 1, 1, 4, 150, kOldest},
    {"p4d", "24xlarge", 4, 1, 1, 75, kOld},
    {"p4de", "24xlarge", 4, 1, 1, 75, kOld},
    {"p5", "48xlarge", 32, 4, 1, 75, kNew},
    {"p5e", "48xlarge", 32, 4, 1, 75, kNew},
    {"p5en", "48xlarge", 16, 2, 1, 35, kNew | Instance::one_device_per_gpu | Instance::keeps_lines},
    {"p6-b200", "48xlarge", 8, 1, 1, 35, kNew | Instance::one_device_per_gpu},
    {"p6-b300", "48xlarge", 16, 2, 1, 35, kNew},
    {"p6e-gb200", "36xlarge", 4, 0, 1, 35, kNew | Instance::nics_without_gpu | Instance::needs_flush},
    {"g5", "48xlarge", 1, 1, 1, 75, kOldest},
    {"g6e", "48xlarge", 4, 1, 1, 75, 0},
    {"g7e", "48xlarge", 4, 1, 1, 35, Instance::large_buffers | Instance::gpu_direct},
};

constexpr const char* kSlot = "NCCL_NVLS_CHUNKSIZE";
constexpr const char* kTreeChunk = "NCCL_NVLSTREE_MAX_CHUNKSIZE";

std::optional<std::int64_t> positive(const std::optional<std::string>& value) {
  const auto number = nccl_number(value);
  return number > 0 ? number : std::nullopt;
}

// Whichever of the two sizes the user has not set. NCCL does not check that an NVLSTree chunk fits the slots of its
// network connections.
Status add_nvls_sizes(const Lookup& variable, NcclDefaults& defaults) {
  constexpr std::int64_t kWanted = 512 << 10;
  const std::int64_t room = network_slot_bytes(variable);
  const auto is_set = [&](const char* name) { return !variable(name).value_or("").empty(); };
  const auto users_tree = positive(variable(kTreeChunk));
  const std::int64_t slot = is_set(kSlot) ? static_cast<std::int64_t>(nvls_slot_bytes(variable))
                                          : std::min(std::max(kWanted, users_tree.value_or(0)), room);
  const std::int64_t tree = users_tree.value_or(std::min({kWanted, slot, room}));

  if (std::min(slot, tree) > room) {
    return make_error(Fault::usage,
                      "{} and {} are both above {}, an eighth of NCCL_BUFFSIZE. NVLSTree's chunks would overrun NCCL's "
                      "network buffers and results would be wrong. Lower one, or raise NCCL_BUFFSIZE",
                      kSlot, kTreeChunk, room);
  }
  if (!is_set(kSlot)) defaults.variables.emplace_back(kSlot, fmt::format("{}", slot));
  if (!is_set(kTreeChunk)) defaults.variables.emplace_back(kTreeChunk, fmt::format("{}", tree));
  if (tree > slot) {
    defaults.warnings.push_back(fmt::format(
        "{}={} is above {}={}, which {}. NVLSTree's chunks cannot be that large: lower the first, or raise {}",
        kTreeChunk, tree, kSlot, slot, is_set(kSlot) ? "is set too" : "cannot pass an eighth of NCCL_BUFFSIZE",
        is_set(kSlot) ? "the second" : "NCCL_BUFFSIZE"));
  }
  return {};
}

}  // namespace

const Instance* find_instance(std::string_view product) {
  product = trim(product);
  if (same_ignoring_case(product, "p6")) product = "p6-b200";
  const auto* found = std::ranges::find_if(kInstances, [&](const Instance& instance) {
    return same_ignoring_case(product, instance.family) ||
           same_ignoring_case(product, fmt::format("{}.{}", instance.family, instance.size));
  });
  return found == std::end(kInstances) ? nullptr : found;
}

Instance describe_instance(std::string_view product, int efa_generation) {
  if (const Instance* known = find_instance(product)) return *known;
  const std::string family = upper(split(product, '.')[0]);
  if (const Instance* larger = find_instance(family)) {
    const bool has_gpu_direct = is_one_of(trim(product), "g7e.12xlarge,g7e.24xlarge");
    const unsigned kept = has_gpu_direct ? kOld : kOld & ~Instance::gpu_direct;
    return {larger->family, "", 0, 0, 1, larger->latency_us, larger->traits & kept};
  }
  constexpr int kFirstFast = 2;
  const bool is_later_p = family.starts_with('P') && std::atoi(family.c_str() + 1) >= 5;
  return {"",
          "",
          0,
          0,
          1,
          efa_generation >= kFirstFast ? 35.0F : 75.0F,
          is_later_p            ? kNew
          : efa_generation >= 0 ? unsigned{Instance::large_buffers}
                                : 0};
}

Result<NcclDefaults> nccl_defaults(const Instance& instance, const Lookup& variable) {
  NcclDefaults defaults{{}, misread_sizes(variable)};
  const auto offer = [&](Instance::Trait trait, const char* name, const std::string& value) {
    if (instance.has(trait) && !variable(name)) defaults.variables.emplace_back(name, value);
  };
  offer(Instance::large_buffers, "NCCL_BUFFSIZE", to_text(kLargeBufferBytes));
  offer(Instance::large_buffers, "NCCL_P2P_NET_CHUNKSIZE", "524288");
  offer(Instance::nvls, "NCCL_NET_FORCE_FLUSH", "0");
  offer(Instance::one_device_per_gpu, "NCCL_NETDEVS_POLICY", "max:1");
  if (!instance.has(Instance::nvls)) return defaults;

  const auto with_defaults = [&, given = defaults.variables](const char* name) {
    const auto found = std::ranges::find(given, name, &std::pair<std::string, std::string>::first);
    return found != given.end() ? std::optional(found->second) : variable(name);
  };
  if (Status added = add_nvls_sizes(with_defaults, defaults); !added) return added.error();
  return defaults;
}

std::size_t nvls_slot_bytes(const Lookup& variable) {
  return static_cast<std::size_t>(positive(variable(kSlot)).value_or(128 << 10));
}

}  // namespace railyard::platform
