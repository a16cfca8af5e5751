// What the `railyard` command needs libfabric and hwloc for. It is a module of its own, railyard-probe.so, so that the
// command still runs, and can say so, where those are missing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "platform/devices.hpp"

namespace railyard::probe {

struct Finding {
  enum class Verdict : std::uint8_t { ok, skipped, warning, failure };

  std::string check;
  Verdict verdict;
  std::string text;  // With the remedy.
};
using Findings = std::vector<Finding>;

struct Layout {
  platform::Machine machine;
  std::vector<platform::Nic> nics;
  std::vector<platform::DevicePlan> devices;
  std::vector<std::string> notes;
};

struct Probe {
  const char* version;
  Findings (*selftest)();
  Findings (*try_rails)();
  // Of this host, unless an hwloc file is given. `product` is that one's instance type, if it is known.
  Result<Layout> (*lay_out)(const std::string& file, const std::string& product);
};

inline constexpr const char* kProbeSymbol = "railyard_probe";

}  // namespace railyard::probe
