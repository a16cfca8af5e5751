#include "railyard/common/findings.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "config.h"

namespace railyard::cli {
namespace {

const char* name_of(Verdict verdict) {
  constexpr std::array kVerdicts{"ok", "skipped", "warning", "failure"};
  return kVerdicts[static_cast<std::size_t>(verdict)];
}

}  // namespace

bool has_failure(const Findings& findings) {
  return std::ranges::count(findings, Verdict::failure, &Finding::verdict) > 0;
}

Json json_of(const Findings& findings) {
  Json checks = Json::array();
  for (const auto& [check, verdict, text] : findings)
    checks.push_back({{"check", check}, {"verdict", name_of(verdict)}, {"text", text}});
  return {{"version", PACKAGE_VERSION}, {"ok", !has_failure(findings)}, {"checks", checks}};
}

std::string report_of(const Findings& findings, bool json) {
  if (json) return text_of(json_of(findings));
  std::vector<std::vector<std::string>> rows;
  for (const auto& [check, verdict, text] : findings) rows.push_back({name_of(verdict), check, text});
  return table("lll", rows);
}

}  // namespace railyard::cli
