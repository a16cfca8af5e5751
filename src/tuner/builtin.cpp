// docs/tuner.md gives the source of each number in this file, or says that it is an estimate.
#include "tuner/builtin.hpp"

#include <algorithm>

#include "platform/instances.hpp"

namespace railyard::tuner {
namespace {

struct Machine {
  std::string_view family;
  Rails rails;
  double network_us;  // What EFA adds to each of NCCL's own hops.
  double ramp;
  double efficiency;   // Of Ring Simple.
  double ring_gbytes;  // NVLink's limit for Ring and Tree.
  double nvls_gbytes;  // And for NVLSTree; 0 if there is no NVLS.
  double ll_gbytes;
};

constexpr Machine kMachines[] = {
    {"p4d", {100, 0.5, 4}, 35, 2.2, 0.97, 235, 0, 22.5},    {"p4de", {100, 0.5, 4}, 35, 2.2, 0.97, 235, 0, 22.5},
    {"p5", {100, 4, 32}, 22, 1.3, 0.95, 370, 270, 45},      {"p5e", {100, 4, 32}, 22, 1.3, 0.95, 370, 270, 45},
    {"p5en", {200, 2, 16}, 20, 1.3, 0.95, 370, 270, 45},    {"p6-b200", {400, 1, 8}, 20, 1.3, 0.97, 740, 480, 90},
    {"p6-b300", {400, 2, 16}, 20, 1.3, 0.97, 740, 480, 90},
};

// From NCCL's own model, in the order of kCandidates.
struct NcclConstants {
  double base_us;
  double hop_us;
  double local_hop_us;
  double efficiency;
};
constexpr std::array<NcclConstants, kCandidates.size()> kNccl{{{6.8, 5, 0.6, 0.92 / 3.8},
                                                               {14, 8.5, 1.25, 0.92 * 120 / 128},
                                                               {8.4, 14, 4, 0.92},
                                                               {6.6, 2.7, 1, 0.5},
                                                               {14, 4, 1.9, 0.92},
                                                               {8.4, 14, 3.4, 1},
                                                               {0, 20.9, 25, 0.92},
                                                               {8, 14, 2.8, 0.75}}};

// LL's limit is that of a whole node. A ring on fewer of its rails has only their share of it.
double efficiency_of(const Machine& machine, Candidate candidate) {
  const double efficiency = machine.efficiency * kNccl[position_of(candidate)].efficiency;
  const double node_gbytes = machine.rails.per_node * machine.rails.gbits / 8;
  const bool is_ring_ll = candidate.algorithm == Algorithm::ring && candidate.protocol == Protocol::ll;
  return is_ring_ll ? std::min(efficiency, machine.ll_gbytes / node_gbytes) : efficiency;
}

Profile profile_of(const Machine& machine, bool unordered_writes) {
  Profile profile{machine.rails, {}, {}, {}};
  for (std::size_t number = 0; number < kCollectives; ++number) {
    const auto collective = static_cast<Collective>(number);
    for (const Candidate candidate : kCandidates) {
      const NcclConstants& nccl = kNccl[position_of(candidate)];
      const double limit = candidate.algorithm == Algorithm::nvls_tree ? machine.nvls_gbytes
                           : candidate.protocol == Protocol::ll        ? machine.ll_gbytes
                                                                       : machine.ring_gbytes * nccl.efficiency;
      const bool is_unsafe = candidate.protocol != Protocol::simple && unordered_writes;
      if (!implements(candidate, collective) || limit == 0 || is_unsafe) continue;
      // A ring has all its links busy from the start, and only its messages are short.
      const double ramp = machine.ramp * (candidate.algorithm == Algorithm::ring ? 0.25 : 1);
      profile.curves.push_back({collective, candidate, nccl.base_us, machine.network_us + nccl.hop_us,
                                nccl.local_hop_us, ramp, efficiency_of(machine, candidate), limit});
    }
  }
  return profile;
}

}  // namespace

std::optional<Profile> builtin_profile(std::string_view product) {
  const platform::Instance* instance = platform::find_instance(product);
  if (instance == nullptr) return std::nullopt;
  const auto* machine = std::ranges::find(kMachines, instance->family, &Machine::family);
  return machine == std::end(kMachines)
             ? std::nullopt
             : std::optional(profile_of(*machine, instance->has(platform::Instance::unordered_writes)));
}

std::string builtin_families() {
  std::string families;
  for (const Machine& machine : kMachines) families.append(families.empty() ? "" : ", ").append(machine.family);
  return families;
}

// One thread serves all of a rank's channels, so a second only doubles the system calls. And NCCL expects PAT to hide
// most of the network's latency, though among a few nodes it saves one hop at best and cannot use LL.
Profile tcp_profile() {
  Profile profile;
  Pin pin;
  pin.ranks_per_node = 1;
  pin.channels = 1;
  pin.max_bytes = 64 << 10;
  Pin small = pin;
  small.max_bytes = 8 << 10;
  small.max_nodes = 4;
  small.algorithm = Algorithm::ring;
  small.protocol = Protocol::ll;
  for (const Collective collective : {Collective::all_gather, Collective::reduce_scatter}) {
    small.collective = collective;
    profile.pins.push_back(small);
  }
  profile.pins.push_back(pin);
  return profile;
}

Profile generic_profile() { return profile_of({"", {}, 25, 1, 0.9, 370, 270, 45}, false); }

}  // namespace railyard::tuner
