// `railyard env`: each setting, its value, and where that came from.
#include <cstdio>

#include "base/environment.hpp"
#include "base/settings.hpp"
#include "railyard/common/commands.hpp"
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
  Json::Array settings;
  std::vector<std::vector<std::string>> rows;
  for (const Setting& setting : all_settings()) {
    const std::string name = fmt::format("{}{}", kSettingPrefix, setting.name);
    const auto [value, source] = value_of(name, setting, loaded, origins);
    settings.emplace_back(
        Json::Object{{"name", name}, {"value", value}, {"source", source}, {"has_effect", setting.has_effect()}});
    if (source != "default" || setting.has_effect())
      rows.push_back({name, value.empty() ? "\"\"" : value,
                      source + (setting.has_effect() ? "" : ", with no effect in Railyard")});
  }
  json ? print(Json::Object{{"settings", settings}, {"warnings", loaded.warnings}})
       : static_cast<void>(std::fputs(table("lll", rows).c_str(), stdout));
  std::fflush(stdout);
  for (const std::string& warning : loaded.warnings) std::fprintf(stderr, "railyard: %s\n", plain(warning).c_str());
  return loaded.status;
}

}  // namespace railyard::cli
