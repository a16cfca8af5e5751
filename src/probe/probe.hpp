// What the `railyard` command needs libfabric and hwloc for. It is a module of its own, railyard-probe.so, so that the
// command still runs, and can say so, where those are missing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace railyard::probe {

struct Finding {
  enum class Verdict : std::uint8_t { ok, skipped, warning, failure };

  std::string check;
  Verdict verdict;
  std::string text;  // With the remedy.
};
using Findings = std::vector<Finding>;

struct Probe {
  const char* version;
  Findings (*selftest)();
};

inline constexpr const char* kProbeSymbol = "railyard_probe";

}  // namespace railyard::probe
