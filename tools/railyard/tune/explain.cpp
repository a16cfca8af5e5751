// `railyard tune explain`.
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "platform/sysfs.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/tune.hpp"
#include "railyard/tune/winner_map.hpp"
#include "tuner/selection.hpp"

namespace railyard::cli::tune {
namespace {

using tuner::kCandidates;
using Reason = tuner::Decision::Reason;

// Only an earlier picture is replaced. Any other file, such as the profile, may be the user's only copy.
Status write_picture(const std::string& file, const std::string& svg) {
  constexpr std::size_t kLargestPicture = 16 << 20;
  std::error_code ignored;
  if (std::filesystem::is_regular_file(file, ignored) && !std::filesystem::is_empty(file, ignored)) {
    const auto earlier = read_file(file, kLargestPicture);
    if (!earlier || !earlier->starts_with("<svg xmlns='")) {
      return make_error(Fault::usage,
                        "{} is no picture of this command's, so it is not overwritten. Give --svg another name",
                        printable(file));
    }
  }
  return replace_file(file, svg);
}

Result<tuner::Selection> select(const ExplainOptions& options) {
  auto inputs = tuner::read_inputs(environment::entries(), platform::product_name());
  if (!inputs) return inputs.error();
  if (!options.product.empty()) {
    *inputs = {};
    inputs->product = options.product;
    inputs->product_is_forced = true;
  }
  if (!options.profile.empty()) {
    inputs->file = options.profile;
    inputs->turned_off = false;
    inputs->stated_hash.clear();
  }
  auto selection = tuner::select_profile(*inputs);
  if (!selection || selection->hash != 0) return selection;
  return make_error(Fault::usage, "a job here has no profile ({}). Give --profile or --product", selection->source);
}

tuner::Job job_for(const ExplainOptions& options, const tuner::Profile& profile) {
  const auto measured = std::ranges::find(profile.measured, options.collective, &tuner::Series::collective);
  const tuner::Job usual = measured != profile.measured.end() ? measured->job : tuner::Job{2, 16};
  if (options.nodes == 0 && options.ranks_per_node == 0) return usual;
  const std::size_t nodes = options.nodes != 0 ? options.nodes : usual.nodes;
  return {nodes, nodes * (options.ranks_per_node != 0 ? options.ranks_per_node : usual.ranks / usual.nodes)};
}

std::string evidence_of(const tuner::Tuner& tuner, tuner::Collective collective, Reason reason) {
  switch (reason) {
    case Reason::pinned: return "pin";
    case Reason::measured: return "measured";
    case Reason::recorded: return tuner.explanation(collective, reason);
    case Reason::modelled: return "model";
    default: return "NCCL's choice";
  }
}

std::string outcome(const tuner::Tuner& tuner, tuner::Job job, const tuner::Query& query) {
  const tuner::Decision best = best_of_all(tuner, job, query);
  return fmt::format("{}{}{}", best.overrides() ? kCandidates[best.choice].text() + ", " : "",
                     best.reason == Reason::pinned ? "pinned" : evidence_of(tuner, query.collective, best.reason),
                     best.channels == 0 ? "" : fmt::format(", channel limit {}", best.channels));
}

void print_one_size(const tuner::Tuner& tuner, tuner::Job job, const tuner::Query& query) {
  const tuner::Costs costs = tuner.costs(query);
  fmt::print("\n{}\n", size_text(query.bytes));
  for (std::size_t at = 0; at < kCandidates.size(); ++at) {
    if (!implements(kCandidates[at], query.collective)) continue;
    fmt::print("  {:<16}", kCandidates[at].text());
    const char* why_unused = !suits(kCandidates[at], job)      ? "not for this number of ranks on a node"
                             : !tuner.is_safe(kCandidates[at]) ? "unsafe on this network"
                             : !tuner::has(costs.known, at)    ? "no evidence"
                                                               : nullptr;
    if (why_unused != nullptr) {
      fmt::print("{:>15}  {}\n", "", why_unused);
    } else if (tuner::has(costs.measured, at)) {
      fmt::print("{:12.1f} us  from measurements\n", costs.us[at]);
    } else {
      const tuner::Timing timing = tuner.timing(query.collective, at);
      const auto bytes = static_cast<double>(query.bytes);
      const double latency = timing.latency_us * tuner::latencies_paid(kCandidates[at].algorithm, query.pipelined);
      fmt::print("{:12.1f} us  modelled: {:.1f} of latency, {:.1f} to fill the pipeline, {:.1f} of transfer\n",
                 costs.us[at], latency, timing.fill_us * std::sqrt(bytes), timing.byte_us * bytes);
    }
  }
  fmt::print("  Best: {}\n", outcome(tuner, job, query));
}

std::vector<std::uint64_t> many_sizes() {
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t bytes = 16; bytes <= 16ULL << 30; bytes *= 4) sizes.push_back(bytes);
  return sizes;
}

// The candidates that the job can run and that are safe.
std::vector<std::size_t> candidates_for(const tuner::Tuner& tuner, tuner::Job job, tuner::Collective collective) {
  std::vector<std::size_t> usable;
  for (std::size_t at = 0; at < kCandidates.size(); ++at) {
    if (implements(kCandidates[at], collective) && suits(kCandidates[at], job) && tuner.is_safe(kCandidates[at]))
      usable.push_back(at);
  }
  return usable;
}

Json size_as_json(const tuner::Tuner& tuner, tuner::Job job, const tuner::Query& query) {
  const auto with_names = [](std::size_t at, const Json& fields) {
    Json named = {{"algorithm", name(kCandidates[at].algorithm)}, {"protocol", name(kCandidates[at].protocol)}};
    named.update(fields);
    return named;
  };
  const tuner::Costs costs = tuner.costs(query);
  Json candidates = Json::array();
  for (const std::size_t at : candidates_for(tuner, job, query.collective)) {
    if (tuner::has(costs.known, at))
      candidates.push_back(
          with_names(at, {{"us", double{costs.us[at]}}, {"measured", tuner::has(costs.measured, at)}}));
  }
  const tuner::Decision best = best_of_all(tuner, job, query);
  const Json how{{"pinned", best.reason == Reason::pinned},
                 {"channels", best.channels == 0 ? Json() : Json(best.channels)}};
  return {{"bytes", query.bytes},
          {"candidates", candidates},
          {"evidence", evidence_of(tuner, query.collective, best.reason)},
          {"best", best.choice < kCandidates.size() ? with_names(best.choice, how) : Json()}};
}

void print_many_sizes(const tuner::Tuner& tuner, tuner::Job job, tuner::Query query) {
  const std::vector<std::size_t> columns = candidates_for(tuner, job, query.collective);
  fmt::print("\nTimes in us; * is from measurements.\n{:>9}", "size");
  for (const std::size_t at : columns) fmt::print(" {:>12} ", kCandidates[at].text());
  fmt::print(" best\n");
  for (const std::uint64_t bytes : many_sizes()) {
    query.bytes = bytes;
    const tuner::Costs costs = tuner.costs(query);
    fmt::print("{:>9}", size_text(query.bytes));
    for (const std::size_t at : columns) {
      const std::size_t width = std::max<std::size_t>(12, kCandidates[at].text().size());
      if (!tuner::has(costs.known, at)) {
        fmt::print(" {:>{}} ", "-", width);
      } else {
        fmt::print(" {:{}.1f}{}", costs.us[at], width, tuner::has(costs.measured, at) ? '*' : ' ');
      }
    }
    fmt::print(" {}\n", outcome(tuner, job, query));
  }
}

}  // namespace

Status run_explain(const ExplainOptions& options) {
  const auto selection = select(options);
  if (!selection) return selection.error();
  const tuner::Job job = job_for(options, selection->layers.own);
  const tuner::Tuner tuner(selection->layers, job, selection->ordering);
  const std::string source = fmt::format("{} ({})", hash_text(selection->hash), selection->source);
  if (!options.svg.empty()) {
    const WinnerMap map{selection->layers, selection->ordering, source, job, options.collective, options.pipelined};
    if (Status written = write_picture(options.svg, map.svg()); !written) return written;
  }
  if (options.json) {
    Json sizes = Json::array();
    for (const std::uint64_t bytes : options.sizes.empty() ? many_sizes() : options.sizes)
      sizes.push_back(size_as_json(tuner, job, {options.collective, bytes, options.pipelined}));
    print({{"ok", true},
           {"profile", hash_text(selection->hash)},
           {"source", selection->source},
           {"collective", name(options.collective)},
           {"nodes", job.nodes},
           {"ranks", job.ranks},
           {"sizes", sizes}});
    return {};
  }
  fmt::print("{}, {}, profile {}\n", name(options.collective), job.text(), source);

  if (job.nodes == 1) {
    fmt::print("On one node every choice is left to NCCL.\n");
  } else {
    if (options.sizes.empty()) print_many_sizes(tuner, job, {options.collective, 0, options.pipelined});
    for (const std::uint64_t bytes : options.sizes)
      print_one_size(tuner, job, {options.collective, bytes, options.pipelined});
    fmt::print(
        "\nA measured best replaces NCCL's own choice only if it is {:.2f} times as fast, and the model's only if it "
        "is\n"
        "{:.1f} to {:.1f} times and no recorded choice nearby is NCCL's. NCCL may also have ruled the best out.\n",
        tuner::kMeasuredMargin, tuner::kSupportedMargin, tuner::kEstimatedMargin);
  }
  return {};
}

}  // namespace railyard::cli::tune
