// The results of checks, as `doctor`, `selftest` and `bench` report them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "railyard/common/output.hpp"

namespace railyard::cli {

enum class Verdict : std::uint8_t { ok, skipped, warning, failure };

struct Finding {
  std::string check;
  Verdict verdict;
  std::string text;  // With the remedy.
};
using Findings = std::vector<Finding>;

bool has_failure(const Findings& findings);
Json json_of(const Findings& findings);
// As a table, or as JSON.
std::string report_of(const Findings& findings, bool json);

}  // namespace railyard::cli
