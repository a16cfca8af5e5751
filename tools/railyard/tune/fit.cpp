// `railyard tune fit`.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/log_files.hpp"
#include "railyard/tune/model_fit.hpp"
#include "railyard/tune/profile_update.hpp"
#include "railyard/tune/tune.hpp"
#include "tuner/builtin.hpp"
#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"

namespace railyard::cli::tune {
namespace {

struct ProfileFile {
  std::string text = "# Written by `railyard tune fit`. Fitting again adds to it.\n";
  tuner::Profile profile;
};

// A file that is no profile may be anything, such as a log that a shell's wildcard put after -o.
Result<ProfileFile> earlier_in(const std::string& file) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored) || std::filesystem::is_empty(file, ignored))
    return ProfileFile();
  const auto profile = tuner::read_profile(file);
  const auto text = profile ? read_file(file, SIZE_MAX) : profile.error();
  if (text) return ProfileFile{*text, *profile};
  return make_error(Fault::usage, "{}. It is not overwritten: correct it, remove it, or give another -o",
                    text.error().text);
}

// The earlier times of the collectives that were measured, but for the sizes that were measured again.
Measurements with_earlier(Measurements measurements, const std::vector<tuner::Series>& earlier) {
  std::vector<tuner::Series>& all = measurements.forced;
  for (const tuner::Series& series : earlier) {
    if (const auto same = std::ranges::find(all, series.key(), &tuner::Series::key); same != all.end()) {
      std::vector<tuner::Point> points;
      std::ranges::set_union(same->points, series.points, std::back_inserter(points), {}, &tuner::Point::bytes,
                             &tuner::Point::bytes);
      same->points = std::move(points);
    } else if (std::ranges::count(all, series.collective, &tuner::Series::collective) != 0 ||
               std::ranges::count(measurements.unforced, series.collective, &tuner::Series::collective) != 0) {
      all.push_back(series);
    }
  }
  return measurements;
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
  if (options.logs.empty() && isatty(STDIN_FILENO) != 0)
    return make_error(Fault::argument, "name the logs, or give one on standard input. See --help");
  const auto earlier = earlier_in(options.output);
  if (!earlier) return earlier.error();
  const auto logs = read_logs(options.logs.empty() ? std::vector<std::string>{"-"} : options.logs);
  if (!logs) return logs.error();
  const auto measurements = collect(*logs, options.hints);
  if (!measurements) return measurements.error();
  for (const std::string& warning : measurements->warnings) print_warning(warning);

  const std::string product =
      options.product.empty() ? earlier->profile.product : tuner::builtin_family(options.product);
  const auto start = tuner::builtin_profile(product);
  const Measurements all = with_earlier(*measurements, earlier->profile.measured);
  tuner::Profile learnt = fit(all, start, earlier->profile.rails);
  learnt.product = product;
  std::erase_if(learnt.measured, [&](const tuner::Series& series) {
    return std::ranges::count(measurements->forced, series.key(), &tuner::Series::key) == 0;
  });
  const std::string text = updated_profile(earlier->text, learnt);
  // Logs can hold numbers, or amounts of them, that no profile may.
  const auto profile = tuner::parse_profile(text, options.output);
  if (!profile) return make_error(Fault::usage, "the result cannot be written: {}", profile.error().text);
  if (Status written = replace_file(options.output, text); !written) return written;

  const std::vector<Score> scores = score(all, start, earlier->profile.rails);
  const std::string hash = hash_text(tuner::profile_hash(*profile));
  if (options.json) {
    print({{"ok", true},
           {"file", options.output},
           {"profile", hash},
           {"pins", profile->pins.size()},
           {"series", scores_as_json(scores)},
           {"warnings", measurements->warnings}});
    return {};
  }
  print_scores(scores);
  if (measurements->forced.empty()) {
    fmt::print(
        "No log says its algorithm and protocol, so the model is only scaled as a whole. If you set them, give "
        "--algorithm and --protocol. `railyard tune sweep` measures each.\n");
  }
  if (!profile->pins.empty()) fmt::print("Kept {} of your pins.\n", profile->pins.size());
  fmt::print("Profile {} is in {}. Name it in OFI_NCCL_TUNER_PROFILE on every host.\n", hash,
             printable(options.output));
  return {};
}

}  // namespace railyard::cli::tune
