// What the figures of `railyard bench` say, and its report.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "railyard/bench/bench.hpp"
#include "railyard/common/findings.hpp"

namespace railyard::cli::bench {
namespace {

using Verdict = probe::Finding::Verdict;

const std::string& host_at(const Outcome& outcome, End end) { return outcome.hosts[end.host].name; }
const probe::Gauge::Rail& rail_at(const Outcome& outcome, End end) {
  return outcome.hosts[end.host].nics.rails[end.rail];
}
std::string place_of(const Outcome& outcome, End end) {
  return fmt::format("{} on {}", rail_at(outcome, end).name, host_at(outcome, end));
}

std::string rate_text(double gbps) { return decimal(gbps, gbps < 1 ? 3 : gbps < 100 ? 2 : 1); }

// What sound links do: the best but for a tenth. A median would hide a slow host among three. Only NICs that claim the
// same speed are compared, and a link counts as its faster NIC, so that one which came up slow stands out.
class Standard {
 public:
  explicit Standard(const Outcome& outcome) : outcome_(outcome) {
    for (const Link& link : outcome.links) {
      if (!link.is_measured()) continue;
      rates_[kind_of(link)].push_back(link.gbps());
      latencies_.push_back(link.latency_us());
    }
    for (auto& [kind, rates] : rates_) std::ranges::sort(rates, std::greater());
    std::ranges::sort(latencies_);
  }

  double gbps(const Link& link) const { return near_best(rates_.at(kind_of(link))); }
  double latency_us() const { return near_best(latencies_); }

 private:
  static double near_best(const std::vector<double>& sorted) { return sorted[sorted.size() / 10]; }
  int kind_of(const Link& link) const {
    return std::max(rail_at(outcome_, link.ends[0]).speed_mbps, rail_at(outcome_, link.ends[1]).speed_mbps);
  }

  const Outcome& outcome_;
  std::map<int, std::vector<double>> rates_;
  std::vector<double> latencies_;
};

class Judge {
 public:
  Judge(Outcome& outcome, const BenchOptions& options) : outcome_(outcome), options_(options), standard_(outcome) {
    const std::vector<bool> slow = slow_links(outcome, options);
    for (std::size_t at = 0; at < slow.size(); ++at) {
      const Link& link = outcome.links[at];
      if (!link.is_tried) continue;
      const bool is_bad = slow[at] || !link.error.empty();
      for (const End end : link.ends) is_bad ? bad_[end].push_back(&link) : static_cast<void>(sound_.insert(end));
      if (is_bad) unexplained_.insert(&link);
    }
  }

  void blame_ends() {
    std::map<std::size_t, std::vector<End>> guilty;
    for (const auto& [end, links] : bad_) {
      if (is_guilty(end)) guilty[end.host].push_back(end);
    }
    for (const auto& [host, ends] : guilty) {
      const std::size_t rails = outcome_.hosts[host].nics.rails.size();
      if (ends.size() == rails) {
        outcome_.blame_host(outcome_.hosts[host].name,
                            fmt::format(" is at fault on every rail. {} {}", rail_at(outcome_, ends[0]).name,
                                        symptom(*bad_[ends[0]][0])));
      }
      for (const End end : ends) {
        for (const Link* link : bad_[end]) unexplained_.erase(link);
        if (ends.size() < rails)
          blame_rail(fmt::format("{} {}", place_of(outcome_, end), symptom(*bad_[end][0])), {end});
      }
    }
  }

  void blame_links() {
    if (sound_.empty() && unexplained_.size() > 1 &&
        std::ranges::none_of(unexplained_, [](const Link* link) { return link->is_measured(); })) {
      outcome_.findings.push_back({"rail", Verdict::failure,
                                   fmt::format("no rail works. {}. On EC2 the hosts must share a zone, and a security "
                                               "group that allows all traffic to and from itself",
                                               (*unexplained_.begin())->error)});
      return;
    }
    for (const Link* link : unexplained_) {
      const auto [one, other] = link->ends;
      blame_rail(fmt::format("the link between {} and {} {}{}", place_of(outcome_, one), place_of(outcome_, other),
                             symptom(*link),
                             outcome_.hosts.size() == 2 ? ". A third host would show which end is at fault" : ""),
                 {one, other});
    }
  }

  // Hosts may rightly lie at different distances, so this is only a warning.
  void warn_of_latency() {
    constexpr double kLate = 3;
    for (const Link& link : outcome_.links) {
      if (!link.is_measured() || link.latency_us() < kLate * standard_.latency_us()) continue;
      outcome_.findings.push_back({"latency", Verdict::warning,
                                   fmt::format("{} us between {} and {}, against {} us elsewhere",
                                               decimal(link.latency_us(), 1), place_of(outcome_, link.ends[0]),
                                               place_of(outcome_, link.ends[1]), decimal(standard_.latency_us(), 1))});
    }
  }

 private:
  // It is bad with both its partners, of which one at least does well with another.
  bool is_guilty(End end) const {
    const std::vector<const Link*>& links = bad_.at(end);
    const auto is_culprit = [&](const Link* link) { return link->culprit && link->ends[*link->culprit] == end; };
    const auto has_sound_partner = [&](const Link* link) {
      return sound_.contains(link->ends[link->ends[0] == end ? 1 : 0]);
    };
    return std::ranges::any_of(links, is_culprit) ||
           (links.size() > 1 && std::ranges::any_of(links, has_sound_partner));
  }

  std::string symptom(const Link& link) const {
    if (!link.error.empty()) return "does not work. " + link.error;
    const std::size_t side = link.from[0].gbps <= link.from[1].gbps ? 0 : 1;
    return fmt::format("is slow: {} Gb/s from {} to {}, against {}", rate_text(link.gbps()),
                       host_at(outcome_, link.ends[side]), host_at(outcome_, link.ends[1 - side]),
                       link.gbps() < options_.least_gbps ? fmt::format("{:g} (--min-gbps)", options_.least_gbps)
                                                         : rate_text(standard_.gbps(link)) + " elsewhere");
  }

  void blame_rail(const std::string& text, std::initializer_list<End> ends) {
    outcome_.findings.push_back({"rail", Verdict::failure, text});
    for (const End end : ends) outcome_.suspects.push_back({host_at(outcome_, end), rail_at(outcome_, end).name});
  }

  Outcome& outcome_;
  const BenchOptions& options_;
  Standard standard_;
  std::map<End, std::vector<const Link*>> bad_;
  std::set<End> sound_;  // With one partner at least.
  std::set<const Link*> unexplained_;
};

const char* state_of(const Link& link, bool is_slow) {
  if (!link.is_tried) return "skipped";
  if (!link.error.empty()) return "failed";
  return is_slow ? "slow" : "ok";
}

Json as_json(const Outcome& outcome, const std::vector<bool>& slow) {
  Json::Array hosts;
  for (const Host& host : outcome.hosts) {
    Json::Array rails;
    for (const auto& rail : host.nics.rails) rails.emplace_back(rail.name);
    hosts.emplace_back(Json::Object{{"name", host.name},
                                    {"version", host.version},
                                    {"libfabric", host.nics.libfabric},
                                    {"provider", host.nics.provider},
                                    {"rails", rails}});
  }
  Json::Array links;
  for (std::size_t at = 0; at < slow.size(); ++at) {
    const Link& link = outcome.links[at];
    const auto figure = [&](double value) { return link.is_measured() ? Json(value) : Json(); };
    Json::Array ends;
    for (const std::size_t side : {0, 1}) {
      ends.emplace_back(Json::Object{{"host", host_at(outcome, link.ends[side])},
                                     {"rail", rail_at(outcome, link.ends[side]).name},
                                     {"sent_gbps", figure(link.from[side].gbps)}});
    }
    links.emplace_back(Json::Object{{"ends", ends},
                                    {"latency_us", figure(link.latency_us())},
                                    {"state", state_of(link, slow[at])},
                                    {"error", link.error.empty() ? Json() : Json(link.error)}});
  }
  Json::Array suspects;
  for (const auto& [host, rail] : std::set(outcome.suspects.begin(), outcome.suspects.end()))
    suspects.emplace_back(Json::Object{{"host", host}, {"rail", rail.empty() ? Json() : Json(rail)}});
  Json::Object all = json_of(outcome.findings);
  all.insert(all.end(), {{"suspects", suspects}, {"hosts", hosts}, {"links", links}});
  return all;
}

std::string as_text(const Outcome& outcome, const std::vector<bool>& slow) {
  constexpr std::size_t kMostRows = 128;
  const bool is_whole = slow.size() <= kMostRows;
  std::vector<std::vector<std::string>> rows{
      {"HOST", "RAIL", "PEER", "RAIL", "LATENCY us", "OUT Gb/s", "BACK Gb/s", "STATE"}};
  for (std::size_t at = 0; at < slow.size(); ++at) {
    const Link& link = outcome.links[at];
    if (!is_whole && link.is_measured() && !slow[at]) continue;
    const auto figure = [&](const std::string& text) { return link.is_measured() ? text : "-"; };
    const auto [one, other] = link.ends;
    rows.push_back({host_at(outcome, one), rail_at(outcome, one).name, host_at(outcome, other),
                    rail_at(outcome, other).name, figure(decimal(link.latency_us(), 1)),
                    figure(rate_text(link.from[0].gbps)), figure(rate_text(link.from[1].gbps)),
                    state_of(link, slow[at])});
  }
  return fmt::format("{}{}{}", rows.size() > 1 ? table("llllrrrl", rows) + "\n" : "",
                     is_whole ? "" : "Only --json lists the links that are sound.\n", text_of(outcome.findings));
}

}  // namespace

std::vector<bool> slow_links(const Outcome& outcome, const BenchOptions& options) {
  const Standard standard(outcome);
  std::vector<bool> slow;
  slow.reserve(outcome.links.size());
  for (const Link& link : outcome.links) {
    slow.push_back(link.is_measured() &&
                   link.gbps() < std::max(options.least_gbps, options.slow_below * standard.gbps(link)));
  }
  return slow;
}

void judge(Outcome& outcome, const BenchOptions& options) {
  Judge judge(outcome, options);
  judge.blame_ends();
  judge.blame_links();
  judge.warn_of_latency();
  if (has_failure(outcome.findings)) return;
  if (outcome.links.empty()) return outcome.findings.push_back({"rail", Verdict::failure, "no two hosts have a rail"});
  const auto [least, most] = std::ranges::minmax(outcome.links, {}, &Link::gbps);
  outcome.findings.push_back(
      {"rail", Verdict::ok,
       outcome.links.size() == 1
           ? fmt::format("the one link carries {} Gb/s. Only --min-gbps can call it slow", rate_text(least.gbps()))
           : fmt::format("all {} links between {} hosts carry {} to {} Gb/s", outcome.links.size(),
                         outcome.hosts.size(), rate_text(least.gbps()), rate_text(most.gbps()))});
}

std::string report(const Outcome& outcome, const BenchOptions& options, bool json) {
  const std::vector<bool> slow = slow_links(outcome, options);
  return json ? text_of(as_json(outcome, slow)) : as_text(outcome, slow);
}

}  // namespace railyard::cli::bench
