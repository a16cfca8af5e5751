#include "railyard/tune/measurements.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <map>

#include "platform/protocols.hpp"

namespace railyard::cli::tune {
namespace {

using tuner::Algorithm;
using tuner::Collective;
using tuner::Job;
using tuner::Protocol;
using tuner::Series;

// The words of a file's name, and each two that are neighbours, as in all_reduce.ring-ll.log.
std::vector<std::string> terms_in(const std::string& file) {
  std::string name = std::filesystem::path(file).filename();
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, ' ');
  const std::vector<std::string> words = split(name, ' ');
  std::vector<std::string> terms;
  for (std::size_t at = 0; at + 1 < words.size(); ++at) terms.push_back(words[at] + words[at + 1]);
  terms.insert(terms.end(), words.begin(), words.end());
  return terms;
}

template <class Term>
std::optional<Term> named_in(const std::string& file) {
  for (const std::string& word : terms_in(file)) {
    if (const auto term = tuner::parse<Term>(word)) return term;
  }
  return std::nullopt;
}

// The one that a value of NCCL_ALGO or NCCL_PROTO leaves, if it leaves only one.
template <class Term>
std::optional<Term> forced_by(const std::string& value, Collective collective) {
  std::vector<Term> left;
  for (const char* term : tuner::kNames<Term>) {
    if (platform::enables(value, name(collective), term).value_or(true)) left.push_back(*tuner::parse<Term>(term));
  }
  return left.size() == 1 ? std::optional(left[0]) : std::nullopt;
}

std::optional<tuner::Candidate> candidate_of(const Run& run, Collective collective, const std::string& file,
                                             const Hints& hints) {
  auto algorithm = forced_by<Algorithm>(run.algorithms, collective);
  auto protocol = forced_by<Protocol>(run.protocols, collective);
  if (!run.is_from_sweep) {
    if (!algorithm) algorithm = hints.algorithm ? hints.algorithm : named_in<Algorithm>(file);
    if (!protocol) protocol = hints.protocol ? hints.protocol : named_in<Protocol>(file);
  }
  if (algorithm == Algorithm::nvls_tree || algorithm == Algorithm::pat) protocol = protocol.value_or(Protocol::simple);
  if (collective == Collective::broadcast || collective == Collective::reduce)
    algorithm = algorithm.value_or(Algorithm::ring);
  return algorithm && protocol ? std::optional(tuner::Candidate{*algorithm, *protocol}) : std::nullopt;
}

// The bus bandwidth is the algorithm's times a factor of the number of ranks. Both are printed with two decimals.
std::pair<double, double> ranks_shown(const Run& run, Collective collective) {
  const Row& row =
      *std::ranges::max_element(run.rows, {}, [](const Row& one) { return static_cast<double>(one.bytes) / one.us; });
  if (row.bus_ratio == 0 || collective == Collective::broadcast || collective == Collective::reduce)
    return {1, HUGE_VAL};
  const double share = row.bus_ratio / (collective == Collective::all_reduce ? 2 : 1);
  const double slack = 0.011 / (static_cast<double>(row.bytes) / row.us / 1e3);
  return {std::ceil(1 / (1 - share + slack)), share + slack >= 1 ? HUGE_VAL : std::floor(1 / (1 - share - slack))};
}

Result<Job> job_of(const Run& run, Collective collective, const Hints& hints) {
  const auto [least, most] = ranks_shown(run, collective);
  Job job{run.hosts.size(), run.ranks.size()};
  if (hints.nodes != 0 && hints.ranks_per_node != 0 && job.nodes < 2) job.ranks = hints.nodes * hints.ranks_per_node;
  if (job.ranks == 0 && least == most) job.ranks = static_cast<std::size_t>(least);
  if (job.nodes < 2 && hints.nodes != 0) job.nodes = hints.nodes;
  if (job.nodes == 0 && hints.ranks_per_node != 0) job.nodes = job.ranks / hints.ranks_per_node;

  const std::string shown =
      least == most ? fmt::format("{:g} ranks", least) : fmt::format("at least {:g} ranks", least);
  if (job.ranks == 0) return make_error(Fault::usage, "it does not list its ranks. Give --nodes and --ranks-per-node");
  if (job.nodes == 0)
    return make_error(Fault::usage, "its bandwidths show {}, but it does not list their hosts. Give --nodes", shown);
  if (static_cast<double>(job.ranks) < least || static_cast<double>(job.ranks) > most || job.ranks < job.nodes) {
    return make_error(Fault::usage,
                      "its bandwidths show {}, which does not fit {}. Check --nodes, --ranks-per-node and "
                      "--collective, and that no Rank line is missing",
                      shown, job.text());
  }
  if (job.nodes == 1) {
    return make_error(Fault::usage,
                      "it ran on one node, where every choice is left to NCCL. Run it on two or more; "
                      "if they share a host name, give --nodes");
  }
  return job;
}

bool is_wrong(const Row& row, Job job) {
  return row.error >= 1 || row.error > row.tolerance * static_cast<double>(job.ranks - 1);
}

class Collector {
 public:
  Status add(const Run& run, const std::string& file, const Hints& hints) {
    if (run.fallback_line != 0) {
      return make_error(Fault::usage,
                        "line {}: the plugin did not start, so these are another transport's times. Leave this log out",
                        run.fallback_line);
    }
    const auto found = collective_of(run, file);
    if (!found) return found.error();
    const auto collective = run.program.empty() && hints.collective ? hints.collective : *found;
    if (!collective) return make_error(Fault::usage, "it does not say which collective it timed. Give --collective");
    const Result<Job> job = job_of(run, *collective, hints);
    if (!job) return job.error();
    const auto candidate = candidate_of(run, *collective, file, hints);
    if (candidate && !implements(*candidate, *collective)) {
      return make_error(Fault::usage, "across nodes NCCL has no {} for {}. Leave this log out", candidate->text(),
                        name(*collective));
    }
    const int channels = candidate && run.channels > 0 && run.channels <= tuner::kMostChannels ? run.channels : 0;
    add_rows(run, file, {*collective, candidate.value_or(tuner::Candidate{}), *job, channels, {}},
             candidate.has_value());
    return {};
  }

  Measurements finish() {
    for (auto& [key, sizes] : times_) {
      const auto& [forced, what] = key;
      const auto& [collective, job, candidate, channels] = what;
      Series series{collective, candidate, job, channels, {}};
      if (forced && has_failed(series)) continue;
      for (auto& [bytes, times] : sizes) {
        std::ranges::sort(times);
        series.points.push_back({bytes, times[(times.size() - 1) / 2]});
      }
      (forced ? measurements.forced : measurements.unforced).push_back(std::move(series));
    }
    return std::move(measurements);
  }

  Measurements measurements;

 private:
  bool has_failed(const Series& series) const {
    return std::ranges::any_of(measurements.wrong, [&](const Series& wrong) {
      return wrong.collective == series.collective && wrong.candidate == series.candidate;
    });
  }

  void add_rows(const Run& run, const std::string& file, const Series& series, bool forced) {
    const bool names_rows = std::ranges::any_of(run.rows, [&](const Row& row) { return is_wrong(row, series.job); });
    const bool all_in_doubt = run.failure_line != 0 && !names_rows;
    if (all_in_doubt) warn(file, "line {}: the run had wrong results, and all its rows are refused", run.failure_line);
    for (const Row& row : run.rows) {
      if (is_wrong(row, series.job)) {
        warn(file, "line {}: the row for {} B has wrong results ({:g}), and is refused", row.line, row.bytes,
             row.error);
      } else if (!all_in_doubt) {
        times_[{forced, series.key()}][row.bytes].push_back(row.us);
      }
    }
    if (!forced || !(names_rows || all_in_doubt) || has_failed(series)) return;
    measurements.wrong.push_back(series);
    warn(file,
         "{} is left out of the profile for {}. NCCL may still choose it, unless NCCL_ALGO or NCCL_PROTO rules it out",
         series.candidate.text(), name(series.collective));
  }

  template <class... Values>
  void warn(const std::string& file, fmt::format_string<const Values&...> text, const Values&... values) {
    measurements.warnings.push_back(printable(file) + ": " + fmt::format(text, values...));
  }

  using Key = std::pair<bool, decltype(Series().key())>;
  std::map<Key, std::map<std::uint64_t, std::vector<double>>> times_;
};

}  // namespace

Result<std::optional<Collective>> collective_of(const Run& run, const std::string& file) {
  if (run.program.empty()) {
    const std::optional<Collective> looks = run.rows.back().looks_like;
    return looks ? looks : named_in<Collective>(file);
  }
  if (const auto named = named_in<Collective>(run.program)) return named;
  return make_error(Fault::usage, "NCCL asks no tuner about what {} times, only about {}", printable(run.program),
                    tuner::names_of<Collective>());
}

Result<Measurements> collect(const std::vector<NamedLog>& logs, const Hints& hints) {
  Collector collector;
  for (const auto& [file, log] : logs) {
    for (const std::string& note : log.notes)
      collector.measurements.warnings.push_back(fmt::format("{}: {}", printable(file), note));
    for (const Run& run : log.runs) {
      const Status added = collector.add(run, file, hints);
      if (!added) return make_error(Fault::usage, "{}: {}", printable(file), added.error().text);
    }
  }
  return collector.finish();
}

}  // namespace railyard::cli::tune
