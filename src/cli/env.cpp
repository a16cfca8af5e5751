// `railyard env`: each setting, its value, and where that came from.
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/settings.hpp"
#include "cli/commands.hpp"
#include "cli/report.hpp"

namespace railyard::cli {

Status env(bool json) {
  const LoadedSettings loaded = load_settings(environment::entries());
  Json settings = Json::array();
  for (const Setting& setting : all_settings()) {
    const std::string name = concat(kSettingPrefix, setting.name);
    const auto given = environment::get(name.c_str());
    const std::string value = given ? std::string(trim(*given)) : std::string(setting.default_value);
    const char* const source = given ? "environment" : "default";
    settings.push_back({{"name", name}, {"value", value}, {"source", source}, {"has_effect", setting.has_effect()}});
    if (!json && (given || setting.has_effect())) {
      std::printf("%-52s %-12s %s%s\n", name.c_str(), value.empty() ? "\"\"" : printable(value).c_str(), source,
                  setting.has_effect() ? "" : ", with no effect in Railyard");
    }
  }
  if (json) std::fputs(text_of({{"settings", settings}, {"warnings", loaded.warnings}}).c_str(), stdout);
  std::fflush(stdout);
  for (const std::string& warning : loaded.warnings) std::fprintf(stderr, "railyard: %s\n", warning.c_str());
  return loaded.status;
}

}  // namespace railyard::cli
