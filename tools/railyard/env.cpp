#include "railyard/env.hpp"

#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/settings.hpp"
#include "railyard/common/output.hpp"

namespace railyard::cli {
namespace {

// With its source.
std::pair<std::string, std::string> value_of(const std::string& name, const Setting& setting,
                                             const LoadedSettings& loaded, const Origins& origins) {
  std::string value(setting.default_value);
  std::string source = "default";
  for (const std::string& entry : environment::entries()) {
    const std::string given = entry.substr(0, entry.find('='));
    if (!same_ignoring_case(given, name) || given == entry) continue;
    value = trim(std::string_view(entry).substr(given.size() + 1));
    source = origins.contains(given) ? origins.at(given) : "environment";
  }
  // A value out of range may have been brought within it.
  for (const std::string& change : loaded.changed) {
    if (change.starts_with(name + "=")) value = change.substr(name.size() + 1);
  }
  return {value, source};
}

}  // namespace

Status env(const Origins& origins, bool json) {
  const LoadedSettings loaded = load_settings(environment::entries());
  Json settings = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const Setting& setting : all_settings()) {
    const std::string name = fmt::format("{}{}", kSettingPrefix, setting.name);
    const auto [value, source] = value_of(name, setting, loaded, origins);
    settings.push_back({{"name", name}, {"value", value}, {"source", source}, {"has_effect", setting.has_effect()}});
    if (source != "default" || setting.has_effect())
      rows.push_back({name, value.empty() ? "\"\"" : value,
                      source + (setting.has_effect() ? "" : ", with no effect in Railyard")});
  }
  print_text(json ? text_of({{"settings", settings}, {"warnings", loaded.warnings}}) : table("lll", rows), json);
  for (const std::string& warning : loaded.warnings) print_warning(warning);
  return loaded.status;
}

}  // namespace railyard::cli
