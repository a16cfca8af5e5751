// Which profile this process uses, going by its environment alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "platform/instances.hpp"
#include "tuner/profile.hpp"

namespace railyard::tuner {

// All that the selection depends on, but for the contents of the file.
struct Inputs {
  bool turned_off = false;
  std::string file;
  std::string product;
  bool product_is_forced = false;
  // What the variables of NCCL and libfabric show the network to keep, if they show that it is not EFA.
  std::optional<platform::Ordering> other_network;
  bool is_tcp = false;  // That network is this plugin's, on libfabric's `tcp`.
  std::string stated_hash;
  bool is_compared = true;  // The ranks' profiles are, as this plugin's connections do and no other network's.

  bool operator==(const Inputs&) const = default;
};

// A bad value of a setting that is not the tuner's is no error here. `machine` is this host's own product name.
Result<Inputs> read_inputs(const std::vector<std::string>& environment, const std::string& machine);

struct Selection {
  Layers layers;
  std::string source;      // Where they are from, or why there are none.
  std::uint64_t hash = 0;  // Of both. 0 if there is neither.
  std::string warning;     // If a profile is left out because it might differ between ranks.
  platform::Ordering ordering = platform::Ordering::lines;  // Where nothing is known, NCCL's own rules stand.
};

Result<Selection> select_profile(const Inputs& inputs);

}  // namespace railyard::tuner
