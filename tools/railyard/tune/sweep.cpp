// `railyard tune sweep`. A run's log takes its final name only when the run has ended, so that is all the state that
// resuming needs.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/best_times.hpp"
#include "railyard/tune/launch.hpp"
#include "railyard/tune/log_files.hpp"
#include "railyard/tune/test_log.hpp"
#include "railyard/tune/tune.hpp"

namespace railyard::cli::tune {
namespace {

namespace fs = std::filesystem;

struct Trial {
  tuner::Candidate candidate;
  int channels = 0;

  std::string label() const {
    if (channels == 0) return candidate.text();
    return fmt::format("{}, at most {} {}", candidate.text(), channels, channels == 1 ? "channel" : "channels");
  }

  // Of its log's name.
  std::string stem() const {
    const std::string choice = fmt::format("{}-{}", name(candidate.algorithm), name(candidate.protocol));
    return channels == 0 ? choice : fmt::format("{}-{}", choice, channels);
  }

  // The tuner would override the choice. NCCL's messages from its start show what it really ran.
  std::vector<std::string> variables() const {
    std::vector<std::string> all{fmt::format("NCCL_ALGO={}", name(candidate.algorithm)),
                                 fmt::format("NCCL_PROTO={}", name(candidate.protocol)), "OFI_NCCL_TUNER_TYPE=INTERNAL",
                                 "NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,ENV"};
    if (channels != 0) all.push_back(fmt::format("NCCL_MAX_NCHANNELS={}", channels));
    return all;
  }
};

// Those that are likely to win at large sizes come first, so that the others can be stopped early. The very first is
// Ring Simple, which every collective has on every cluster.
std::vector<Trial> all_trials(std::vector<int> limits) {
  std::vector<tuner::Candidate> candidates(tuner::kCandidates.begin(), tuner::kCandidates.end());
  std::ranges::sort(candidates, std::greater(), [](tuner::Candidate one) {
    return std::tuple(one.protocol, one.algorithm == tuner::Algorithm::ring, one.algorithm);
  });
  limits.push_back(0);
  std::vector<Trial> trials;
  for (const int limit : std::set(limits.begin(), limits.end())) {
    for (const tuner::Candidate candidate : candidates) trials.push_back({candidate, limit});
  }
  return trials;
}

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count(); }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

// One line for each run. On a terminal it is redrawn as the run goes on.
class ProgressLine {
 public:
  ProgressLine(std::FILE* out, std::string title) : out_(out), title_(std::move(title)) { draw(title_); }

  void update(const std::string& text) {
    if (is_terminal_ && text != std::exchange(shown_, text)) draw("\r\x1b[K" + title_ + text);
  }
  void end(const std::string& text) { draw((is_terminal_ ? "\r\x1b[K" + title_ : "") + text + "\n"); }

 private:
  void draw(const std::string& text) {
    std::fputs(text.c_str(), out_);
    std::fflush(out_);
  }

  std::FILE* out_;
  bool is_terminal_ = isatty(fileno(out_)) != 0;
  std::string title_;
  std::string shown_;
};

class Sweep {
 public:
  explicit Sweep(const SweepOptions& options)
      : options_(options), hints_(options.hints), trials_(all_trials(options.channels)) {
    const auto program = find_benchmark(options.command);
    if (!hints_.collective && program != options.command.end()) hints_.collective = collective_of_program(*program);
  }

  Status run() {
    if (Status claimed = claim_folder(); !claimed) return claimed;
    for (; number_ < trials_.size(); ++number_) {
      const std::string position = timed_ ? fmt::format("{}/{}", number_ + 1, trials_.size()) : "first";
      ProgressLine line(options_.json ? stderr : stdout, fmt::format("[{}] {}: ", position, trial().label()));
      const Result<std::string> outcome = take_turn(line);
      line.end(outcome ? *outcome : "failed");
      if (!outcome) status_.also(outcome.error());
      if (!outcome || !timed_) break;
    }
    if (status_ && !timed_)
      return make_error(Fault::usage, "the command fails as it is. Correct it, and run this again");
    if (status_ && !options_.json) print_summary();
    if (options_.json && timed_) print_report();
    return status_;
  }

 private:
  const Trial& trial() const { return trials_[number_]; }
  std::string path_of(const char* ending) const { return fs::path(options_.folder) / (trial().stem() + ending); }

  // A folder holds the logs of one command, or resuming would mix two jobs.
  Status claim_folder() const {
    std::error_code error;
    fs::create_directories(options_.folder, error);
    if (error)
      return make_error(Fault::usage, "cannot make the folder {}: {}", printable(options_.folder), error.message());
    const std::string record = fs::path(options_.folder) / "command.txt";
    const std::string command = join(options_.command, "\n") + "\n";
    const Result<std::string> earlier = read_file(record, 1 << 20);
    const auto is_log = [](const fs::directory_entry& entry) { return entry.path().extension() == ".log"; };
    const bool never_worked =
        fs::exists(path_of(kFailedEnding)) && std::ranges::none_of(fs::directory_iterator(options_.folder), is_log);
    if (earlier && *earlier != command && !never_worked) {
      return make_error(Fault::usage,
                        "{} has the logs of another command, which is in {}. Give that one to resume, or another --dir",
                        printable(options_.folder), printable(record));
    }
    return replace_file(record, command);
  }

  // Says how the trial went. An error ends the sweep.
  Result<std::string> take_turn(ProgressLine& line) {
    // A second try could go well, and hide them.
    if (const auto failed = read_log(path_of(kFailedEnding)); failed && !check_results(*failed))
      return fail_with_wrong_results(*failed);

    if (const auto earlier = read_log(path_of(".log")); earlier && is_enough(earlier->log)) {
      if (const Status learnt = learn(*earlier); !learnt) return learnt.error();
      note(earlier->file, "", earlier->log.runs.back().stop);
      return std::string("done before");
    }
    if (refused_.contains(trial().candidate.protocol)) return fail("", kRefused);
    if (seconds_left() <= 0) {
      note("", "no time was left", Stop::budget);
      return std::string("skipped, as no time is left");
    }
    return measure(line);
  }

  bool is_enough(const TestLog& log) const {
    if (log.runs.empty()) return false;
    const Stop stop = log.runs.back().stop;
    return stop == Stop::none || (stop == Stop::lost && !options_.all_sizes) || (stop == Stop::budget && has_budget());
  }

  Result<std::string> measure(ProgressLine& line) {
    const std::string partial = path_of(".part");
    const Status begun = replace_file(partial, fmt::format("{} {}\n", kSweepMark, join(trial().variables(), " ")));
    if (!begun) return begun.error();
    const Stopwatch stopwatch;
    Result<std::string> failure = follow(partial, line);
    // Until it has passed every check. Even an interrupted run may have shown wrong results.
    fs::rename(partial, path_of(kFailedEnding));
    if (!failure) return failure;
    const Result<NamedLog> log = read_log(path_of(kFailedEnding));
    if (!log) return log.error();
    if (!check_results(*log)) return fail_with_wrong_results(*log);
    if (!log->log.refusal.empty() && hints_.network.empty()) {
      refused_.insert(trial().candidate.protocol);
      return fail(log->file, kRefused);
    }
    if (failure->empty() && log->log.runs.empty() && check_network(log->log, hints_))
      *failure = "it printed no nccl-tests results";
    if (!failure->empty()) return fail(log->file, *failure);
    if (const Status learnt = learn(*log); !learnt) return learnt.error();

    fs::rename(log->file, path_of(".log"));
    const Run& run = log->log.runs.back();
    note(path_of(".log"), "", run.stop);
    const std::string done = fmt::format("{} sizes in {:.0f} s", run.rows.size(), stopwatch.seconds());
    if (run.stop == Stop::none) return done;
    return fmt::format("{}, stopped after {} as {}", done, size_text(run.rows.back().bytes),
                       run.stop == Stop::lost ? "it has clearly lost" : "the time is short");
  }

  // Runs the command, and stops it once the rest of its rows are not worth their time. Gives how it failed.
  Result<std::string> follow(const std::string& file, ProgressLine& line) {
    // Earlier runs get more than later ones, which tend to lose early. The first sets the mark for all.
    const double share = seconds_left() * (timed_ ? 2 / static_cast<double>(trials_.size() - number_ + 1) : 0.5);
    const Stopwatch stopwatch;
    std::ifstream in(file, std::ios::binary);
    LogReader reader;
    Stop stop = Stop::none;
    std::string overrun;
    const auto failure = launch(options_.command, trial().variables(), file, [&] {
      reader.feed(std::string(std::istreambuf_iterator(in), {}));
      const std::vector<Row>& rows = reader.last_run().rows;
      const double seconds = stopwatch.seconds();
      line.update(progress_text(rows.size(), seconds));
      if (!options_.all_sizes && best_.has_clearly_lost(rows)) {
        stop = best_.has_all_sizes() ? Stop::lost : Stop::budget;
      } else if (!rows.empty() && seconds > share) {
        stop = Stop::budget;
      } else if (seconds > options_.timeout_seconds) {
        overrun = fmt::format("it was stopped after {:g} s (--timeout)", options_.timeout_seconds);
      } else if (seconds_left() <= 0) {
        overrun = "it had printed no row when the time was spent (--budget)";
      }
      return stop == Stop::none && overrun.empty() && check_network(reader.log(), hints_);
    });
    if (stop != Stop::none) std::ofstream(file, std::ios::app) << fmt::format("\n{} {}\n", kStopMark, stop_name(stop));
    return failure && !overrun.empty() ? overrun : failure;
  }

  std::string progress_text(std::size_t rows, double seconds) const {
    return fmt::format("{}{} sizes in {:.0f} s; {:.0f}{} s in all", rows,
                       timed_ ? fmt::format(" of {}", best_.sizes()) : "", seconds, total_.seconds(),
                       has_budget() ? fmt::format(" of {:g}", options_.budget_seconds) : "");
  }

  bool has_budget() const { return std::isfinite(options_.budget_seconds); }
  double seconds_left() const { return options_.budget_seconds - total_.seconds(); }

  // Refuses what `fit` would. The first log shows what the command times, and so which trials there are.
  Status learn(const NamedLog& log) {
    const Result<Measurements> measurements = collect({log}, hints_);
    if (!measurements) return measurements.error();
    if (measurements->forced.empty())
      return make_error(Fault::usage, "{} is not a log of this sweep. Give another --dir", printable(log.file));
    best_.add(log.log);
    if (timed_) return {};
    timed_ = measurements->forced[0];
    std::erase_if(trials_, [&](const Trial& one) {
      return !implements(one.candidate, timed_->collective) || !suits(one.candidate, timed_->job);
    });
    const Run& run = log.log.runs[0];
    if (!run.rows[0].is_checked) warnings_.emplace_back("the command does not check its results. Give it -c 1");
    if (!run.lists_variables()) {
      warnings_.emplace_back(
          "the logs have none of NCCL's messages, so nothing confirms the network, algorithm and protocol. Make the "
          "command pass on NCCL_DEBUG and NCCL_DEBUG_SUBSYS, and unset NCCL_DEBUG_FILE");
    }
    needs_collective_ = run.program.empty() && run.rows.back().looks_like != timed_->collective;
    return {};
  }

  std::string fail(const std::string& log, const std::string& cause) {
    note(log, cause, Stop::none);
    ++failures_;
    return fmt::format("failed: {}{}", cause, log.empty() ? "" : ". See " + printable(log));
  }

  // The sweep goes on, to show which others are wrong, and fails at its end.
  std::string fail_with_wrong_results(const NamedLog& log) {
    if (status_) status_ = check_results(log);
    return fail(log.file, "WRONG RESULTS");
  }

  static std::string stop_name(Stop stop) { return std::string(kStopNames[static_cast<std::size_t>(stop)]); }

  void note(const std::string& log, const std::string& failure, Stop stop) {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    runs_.push_back({{"name", trial().stem()},
                     {"log", or_null(log)},
                     {"error", or_null(failure)},
                     {"stopped", or_null(stop_name(stop))}});
    is_cut_short_ |= stop == Stop::budget;
  }

  void print_report() const {
    Json report{{"ok", static_cast<bool>(status_)},
                {"dir", options_.folder},
                {"collective", name(timed_->collective)},
                {"runs", runs_},
                {"seconds", total_.seconds()},
                {"warnings", warnings_}};
    if (!status_) report["error"] = status_.error().text;
    print(report);
  }

  void print_summary() const {
    for (const std::string& warning : warnings_) print_warning(warning);
    if (failures_ != 0) {
      fmt::print(
          "{} failed, which is normal for those that this cluster does not support. Running this again retries "
          "them.\n",
          failures_);
    }
    if (is_cut_short_ || seconds_left() <= 0)
      fmt::print("The time was too short for all sizes. To finish, run this again with no --budget.\n");
    std::string hints;
    if (needs_collective_) hints += fmt::format(" --collective {}", name(timed_->collective));
    if (hints_.nodes != 0) hints += fmt::format(" --nodes {}", hints_.nodes);
    if (hints_.ranks_per_node != 0) hints += fmt::format(" --ranks-per-node {}", hints_.ranks_per_node);
    if (!hints_.network.empty()) hints += " --network " + printable(hints_.network);
    fmt::print("That took {:.0f} s. Next: railyard tune fit {}{} -o profile.toml\n", total_.seconds(),
               printable(options_.folder), hints);
  }

  static constexpr const char* kRefused = "the plugin refused to start";

  const SweepOptions& options_;
  Hints hints_;
  std::vector<Trial> trials_;
  std::size_t number_ = 0;
  const Stopwatch total_;
  std::optional<tuner::Series> timed_;  // The first run's.
  bool needs_collective_ = false;
  BestTimes best_;
  std::set<tuner::Protocol> refused_;
  Json runs_ = Json::array();
  std::vector<std::string> warnings_;
  std::size_t failures_ = 0;
  bool is_cut_short_ = false;
  Status status_;
};

}  // namespace

Status run_sweep(const SweepOptions& options) { return Sweep(options).run(); }

}  // namespace railyard::cli::tune
