// `railyard tune fit`.
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/model_fit.hpp"
#include "railyard/tune/tune.hpp"
#include "tuner/builtin.hpp"
#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"

namespace railyard::cli::tune {
namespace {

Result<std::vector<NamedLog>> read_logs(const std::vector<std::string>& paths) {
  std::vector<NamedLog> logs;
  for (const std::string& path : paths) {
    std::set<std::string> files;
    std::error_code not_a_folder;
    for (const auto& entry : std::filesystem::directory_iterator(path, not_a_folder)) {
      if (entry.path().extension() == ".log") files.insert(entry.path());
    }
    if (not_a_folder) files.insert(path);
    if (files.empty())
      return make_error(Fault::usage, "{} has no *.log file. Name the logs one by one", printable(path));
    for (const std::string& file : files) {
      auto log = read_test_log(file);
      if (!log) return log.error();
      logs.push_back({file, std::move(*log)});
    }
  }
  return logs;
}

// A file that is no profile may be anything, such as a log that a shell's wildcard put after -o.
Result<std::vector<tuner::Pin>> pins_in(const std::string& file) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored) || std::filesystem::is_empty(file, ignored)) {
    return std::vector<tuner::Pin>();
  }
  const auto earlier = tuner::read_profile(file);
  if (earlier) return earlier->pins;
  return make_error(Fault::usage, "{}. It is not overwritten: correct it, remove it, or give another -o",
                    earlier.error().text);
}

void print_scores(const std::vector<Score>& scores) {
  fmt::print("{:<62} {:>5} {:>17} {:>17}\n", "The model's error", "", "on fitted sizes", "on sizes left out");
  fmt::print("{:<62} {:>5} {:>8} {:>8} {:>8} {:>8}\n", "", "sizes", "median", "worst", "median", "worst");
  for (const auto& [series, forced, fitted, left_out] : scores) {
    const std::string title = fmt::format("{}, {}, {}", name(series.collective), series.job.text(),
                                          forced ? series.candidate.text() : "NCCL's own choice");
    fmt::print("{:<62} {:5}", title, series.points.size());
    for (const auto& errors : {std::optional(fitted), left_out}) {
      if (errors) fmt::print(" {:7.1f}% {:7.2f}x", (errors->median - 1) * 100, errors->worst);
    }
    fmt::print("\n");
  }
}

Json scores_as_json(const std::vector<Score>& scores) {
  const auto ratios = [](const Errors& errors) { return Json{{"median", errors.median}, {"worst", errors.worst}}; };
  Json list = Json::array();
  for (const auto& [series, forced, fitted, left_out] : scores) {
    list.push_back({{"collective", name(series.collective)},
                    {"nodes", series.job.nodes},
                    {"ranks", series.job.ranks},
                    {"algorithm", forced ? Json(name(series.candidate.algorithm)) : Json()},
                    {"protocol", forced ? Json(name(series.candidate.protocol)) : Json()},
                    {"sizes", series.points.size()},
                    {"fitted", ratios(fitted)},
                    {"left_out", left_out ? ratios(*left_out) : Json()}});
  }
  return list;
}

}  // namespace

Status run_fit(const FitOptions& options) {
  const auto pins = pins_in(options.output);
  if (!pins) return pins.error();
  const auto logs = read_logs(options.logs);
  if (!logs) return logs.error();
  const auto measurements = collect(*logs, options.hints);
  if (!measurements) return measurements.error();
  for (const std::string& warning : measurements->warnings) print_warning(warning);
  if (measurements->forced.empty() && measurements->unforced.empty())
    return make_error(Fault::usage, "no row is left to fit");

  const auto start = tuner::builtin_profile(options.product);
  tuner::Profile profile = fit(*measurements, start);
  profile.pins = *pins;
  const std::string text = "# Written by `railyard tune fit`. Fitting again keeps each [[pin]], and nothing else.\n" +
                           tuner::profile_text(profile);
  // Logs can hold numbers, or amounts of them, that no profile may.
  if (const auto readable = tuner::parse_profile(text, options.output); !readable) return readable.error();
  if (Status written = replace_file(options.output, text); !written) return written;

  const std::vector<Score> scores = score(*measurements, start);
  const std::string hash = hash_text(tuner::profile_hash(profile));
  if (options.json) {
    print({{"ok", true},
           {"file", options.output},
           {"profile", hash},
           {"pins", pins->size()},
           {"series", scores_as_json(scores)},
           {"warnings", measurements->warnings}});
    return {};
  }
  print_scores(scores);
  if (measurements->forced.empty()) {
    fmt::print(
        "No log names its algorithm and protocol, so the model is only scaled as a whole. `railyard tune sweep` "
        "measures each.\n");
  }
  if (!pins->empty()) fmt::print("Kept {} of your pins.\n", pins->size());
  fmt::print("Profile {} is in {}. Name it in OFI_NCCL_TUNER_PROFILE on every host.\n", hash,
             printable(options.output));
  return {};
}

}  // namespace railyard::cli::tune
