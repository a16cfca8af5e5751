// `railyard tune sweep`. A run's log takes its final name only when the run has ended well, so that is all the state
// that resuming needs.
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/launch.hpp"
#include "railyard/tune/tune.hpp"

namespace railyard::cli::tune {
namespace {

namespace fs = std::filesystem;

struct Trial {
  std::string label;
  std::string stem;  // Of its log's name.
  std::vector<std::string> variables;
};

std::vector<Trial> forced_trials(tuner::Collective collective, const Run& first, std::vector<int> channels) {
  const tuner::Job job{first.hosts.size(), first.ranks.size()};
  channels.insert(channels.begin(), 0);
  std::vector<Trial> trials;
  for (const int limit : channels) {
    for (const tuner::Candidate candidate : tuner::kCandidates) {
      if (!implements(candidate, collective) || (job.nodes > 1 && !suits(candidate, job))) continue;
      Trial trial{candidate.text(),
                  fmt::format("{}-{}", name(candidate.algorithm), name(candidate.protocol)),
                  {fmt::format("NCCL_ALGO={}", name(candidate.algorithm)),
                   fmt::format("NCCL_PROTO={}", name(candidate.protocol))}};
      if (limit != 0) {
        trial.label += fmt::format(", at most {} {}", limit, limit == 1 ? "channel" : "channels");
        trial.stem += fmt::format("-{}", limit);
        trial.variables.push_back(fmt::format("NCCL_MAX_NCHANNELS={}", limit));
      }
      trials.push_back(std::move(trial));
    }
  }
  return trials;
}

class Sweep {
 public:
  explicit Sweep(const SweepOptions& options) : options_(options), progress_(options.json ? stderr : stdout) {}

  // A folder holds the logs of one command, or resuming would mix two jobs.
  Status claim_folder() const {
    std::error_code error;
    fs::create_directories(options_.folder, error);
    if (error)
      return make_error(Fault::usage, "cannot make the folder {}: {}", printable(options_.folder), error.message());
    const std::string record = path_of("command", ".txt");
    const std::string command = join(options_.command, "\n") + "\n";
    const Result<std::string> earlier = read_file(record, 1 << 20);
    if (earlier && *earlier != command && fs::exists(log_of("default"))) {
      return make_error(Fault::usage,
                        "{} has the logs of another command, which is in {}. Give that one to resume, or another --dir",
                        printable(options_.folder), printable(record));
    }
    return replace_file(record, command);
  }

  // Whether the trial has a log now.
  Result<bool> run(Trial trial, const std::string& position) {
    const std::string title = fmt::format("{} {}: ", position, trial.label);
    if (fs::exists(log_of(trial.stem))) {
      fmt::print(progress_, "{}done before\n", title);
      note(trial, log_of(trial.stem), "");
      return true;
    }
    // Otherwise the tuner would override the choice that is to be measured.
    trial.variables.emplace_back("OFI_NCCL_TUNER_TYPE=INTERNAL");
    const std::string partial_log = path_of(trial.stem, ".part");
    const Status begun = replace_file(partial_log, fmt::format("{} {}\n", kSweepMark, join(trial.variables, " ")));
    if (!begun) return begun.error();

    const auto began = std::chrono::steady_clock::now();
    const auto progress = [&] {
      const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(std::chrono::steady_clock::now() - began);
      const auto log = read_test_log(partial_log);
      return fmt::format("{} sizes in {} s", log ? log->runs.back().rows.size() : 0, seconds.count());
    };
    const bool redraws = isatty(fileno(progress_)) != 0;
    const auto show = [&](const std::string& text, bool first) {
      if (redraws || first) fmt::print(progress_, "{}{}", redraws ? "\r\x1b[K" : "", title);
      std::fputs(text.c_str(), progress_);
      std::fflush(progress_);
    };
    show("", true);
    Result<std::string> failure = launch(options_.command, trial.variables, partial_log,
                                         std::chrono::duration<double>(options_.timeout_seconds), [&] {
                                           if (redraws) show(progress(), false);
                                         });
    if (!failure) {
      show("failed\n", false);
      fs::remove(partial_log);
      return failure.error();
    }
    if (const std::string error = error_in(partial_log); failure->empty() || error == kFellBack) *failure = error;

    const std::string failed = path_of(trial.stem, ".failed");
    show(failure->empty() ? progress() + "\n" : fmt::format("failed: {}. See {}\n", *failure, printable(failed)),
         false);
    fs::remove(failed);
    const std::string kept = failure->empty() ? log_of(trial.stem) : failed;
    fs::rename(partial_log, kept);
    note(trial, kept, *failure);
    return failure->empty();
  }

  std::string log_of(const std::string& stem) const { return path_of(stem, ".log"); }
  const Json& runs() const { return runs_; }

 private:
  static constexpr std::string_view kFellBack = "the plugin refused to start";

  std::string path_of(const std::string& stem, const char* ending) const {
    return fs::path(options_.folder) / (stem + ending);
  }

  void note(const Trial& trial, const std::string& log, const std::string& failure) {
    runs_.push_back({{"name", trial.stem}, {"log", log}, {"error", failure.empty() ? Json() : Json(failure)}});
  }

  static std::string error_in(const std::string& file) {
    const Result<std::string> text = read_file(file, 1 << 30);
    if (text && text->find(kRefusalMark) != std::string::npos) return std::string(kFellBack);
    return read_test_log(file) ? "" : "it printed no nccl-tests results";
  }

  const SweepOptions& options_;
  std::FILE* progress_;
  Json runs_ = Json::array();
};

}  // namespace

Status run_sweep(const SweepOptions& options) {
  Sweep sweep(options);
  if (Status claimed = sweep.claim_folder(); !claimed) return claimed;

  // The first run shows that the command works, and what it times.
  const Result<bool> works = sweep.run({"NCCL's own choice", "default", {}}, "[first]");
  if (!works) return works.error();
  if (!*works) return make_error(Fault::usage, "the command fails as it is. Correct it, and run this again");
  const auto log = read_test_log(sweep.log_of("default"));
  if (!log) return log.error();
  const auto found = collective_of(log->runs[0], join(options.command, "-"));
  if (!found) return found.error();
  const auto collective = options.collective ? options.collective : *found;
  if (!collective)
    return make_error(Fault::usage, "its output does not say which collective it times. Give --collective");

  const std::vector<Trial> trials = forced_trials(*collective, log->runs[0], options.channels);
  std::size_t done = 0;
  for (std::size_t number = 0; number < trials.size(); ++number) {
    const Result<bool> ran = sweep.run(trials[number], fmt::format("[{}/{}]", number + 1, trials.size()));
    if (!ran) return ran.error();
    done += *ran ? 1 : 0;
  }
  if (done == 0) return make_error(Fault::usage, "no run with NCCL_ALGO and NCCL_PROTO set has worked");
  if (options.json) {
    print({{"ok", true}, {"dir", options.folder}, {"collective", name(*collective)}, {"runs", sweep.runs()}});
    return {};
  }
  if (done < trials.size()) {
    fmt::print(
        "{} failed, which is normal for those that this cluster does not support. Running this again retries them.\n",
        trials.size() - done);
  }
  fmt::print("Next: railyard tune fit {} -o profile.toml\n", printable(options.folder));
  return {};
}

}  // namespace railyard::cli::tune
