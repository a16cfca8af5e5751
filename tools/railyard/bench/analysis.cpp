#include "railyard/bench/analysis.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace railyard::cli::bench {
namespace {

std::string place_of(const Results& results, End end) {
  return fmt::format("{} on {}", results.rail_at(end).name, results.host_at(end));
}

// What a healthy link achieves: the 90th percentile, since a median would hide one slow host among three. Only NICs
// that report the same speed are compared, and a link counts as its faster NIC, so that one which came up slow stands
// out.
class Baseline {
 public:
  explicit Baseline(const Results& results) : results_(results) {
    for (const Link& link : results.links) {
      if (!link.is_measured()) continue;
      rates_[speed_of(link)].push_back(link.gbps());
      latencies_.push_back(link.latency_us());
    }
    for (auto& [speed, rates] : rates_) std::ranges::sort(rates, std::greater());
    std::ranges::sort(latencies_);
  }

  double gbps(const Link& link) const { return best_decile(rates_.at(speed_of(link))); }
  double latency_us() const { return best_decile(latencies_); }

 private:
  static double best_decile(const std::vector<double>& sorted) { return sorted[sorted.size() / 10]; }
  int speed_of(const Link& link) const {
    return std::max(results_.rail_at(link.ends[0]).speed_mbps, results_.rail_at(link.ends[1]).speed_mbps);
  }

  const Results& results_;
  std::map<int, std::vector<double>> rates_;
  std::vector<double> latencies_;
};

class Diagnosis {
 public:
  Diagnosis(Results& results, const Options& options) : results_(results), options_(options), baseline_(results) {
    const std::vector<bool> slow = slow_links(results, options);
    for (std::size_t at = 0; at < slow.size(); ++at) {
      const Link& link = results.links[at];
      if (!link.is_tested) continue;
      const bool is_bad = slow[at] || !link.error.empty();
      for (const End end : link.ends) is_bad ? bad_[end].push_back(&link) : static_cast<void>(healthy_.insert(end));
      if (is_bad) unexplained_.insert(&link);
    }
  }

  void report_faulty_ends() {
    std::map<std::size_t, std::vector<End>> faulty;
    for (const auto& [end, links] : bad_) {
      if (is_faulty(end)) faulty[end.host].push_back(end);
    }
    for (const auto& [host, ends] : faulty) {
      const std::size_t rails = results_.hosts[host].nics.rails.size();
      if (ends.size() == rails) {
        results_.fail_host(results_.hosts[host].name,
                           fmt::format("is at fault on every rail. {} {}", results_.rail_at(ends[0]).name,
                                       symptom(*bad_[ends[0]][0])));
      }
      for (const End end : ends) {
        for (const Link* link : bad_[end]) unexplained_.erase(link);
        if (ends.size() < rails)
          fail_rail(fmt::format("{} {}", place_of(results_, end), symptom(*bad_[end][0])), {end});
      }
    }
  }

  void report_faulty_links() {
    if (healthy_.empty() && unexplained_.size() > 1 &&
        std::ranges::none_of(unexplained_, [](const Link* link) { return link->is_measured(); })) {
      results_.findings.push_back({"rail", Verdict::failure,
                                   fmt::format("no rail works. {}. On EC2 the hosts must share a zone, and a security "
                                               "group that allows all traffic to and from itself",
                                               (*unexplained_.begin())->error)});
      return;
    }
    for (const Link* link : unexplained_) {
      const auto [one, other] = link->ends;
      fail_rail(fmt::format("the link between {} and {} {}{}", place_of(results_, one), place_of(results_, other),
                            symptom(*link),
                            results_.hosts.size() == 2 ? ". A third host would show which end is at fault" : ""),
                {one, other});
    }
  }

  // Hosts may rightly lie at different distances, so this is only a warning.
  void warn_of_latency() {
    constexpr double kFactor = 3;
    for (const Link& link : results_.links) {
      if (!link.is_measured() || link.latency_us() < kFactor * baseline_.latency_us()) continue;
      results_.findings.push_back(
          {"latency", Verdict::warning,
           fmt::format("{:.1f} us between {} and {}, against {:.1f} us elsewhere", link.latency_us(),
                       place_of(results_, link.ends[0]), place_of(results_, link.ends[1]), baseline_.latency_us())});
    }
  }

 private:
  // It is bad with both its partners, of which one at least does well with another.
  bool is_faulty(End end) const {
    const std::vector<const Link*>& links = bad_.at(end);
    const auto failed_to_open = [&](const Link* link) {
      return link->unopened_side && link->ends[*link->unopened_side] == end;
    };
    const auto has_healthy_partner = [&](const Link* link) {
      return healthy_.contains(link->ends[link->ends[0] == end ? 1 : 0]);
    };
    return std::ranges::any_of(links, failed_to_open) ||
           (links.size() > 1 && std::ranges::any_of(links, has_healthy_partner));
  }

  std::string symptom(const Link& link) const {
    if (!link.error.empty()) return "does not work. " + link.error;
    const std::size_t side = link.from[0].gbps <= link.from[1].gbps ? 0 : 1;
    return fmt::format("is slow: {} Gb/s from {} to {}, against {}", rate_text(link.gbps()),
                       results_.host_at(link.ends[side]), results_.host_at(link.ends[1 - side]),
                       link.gbps() < options_.least_gbps ? fmt::format("{:g} (--min-gbps)", options_.least_gbps)
                                                         : rate_text(baseline_.gbps(link)) + " elsewhere");
  }

  void fail_rail(const std::string& text, std::initializer_list<End> ends) {
    results_.findings.push_back({"rail", Verdict::failure, text});
    for (const End end : ends) results_.suspects.push_back({results_.host_at(end), results_.rail_at(end).name});
  }

  Results& results_;
  const Options& options_;
  Baseline baseline_;
  std::map<End, std::vector<const Link*>> bad_;
  std::set<End> healthy_;  // With one partner at least.
  std::set<const Link*> unexplained_;
};

}  // namespace

std::vector<bool> slow_links(const Results& results, const Options& options) {
  const Baseline baseline(results);
  std::vector<bool> slow;
  slow.reserve(results.links.size());
  for (const Link& link : results.links) {
    slow.push_back(link.is_measured() &&
                   link.gbps() < std::max(options.least_gbps, options.slow_below * baseline.gbps(link)));
  }
  return slow;
}

void analyse(Results& results, const Options& options) {
  Diagnosis diagnosis(results, options);
  diagnosis.report_faulty_ends();
  diagnosis.report_faulty_links();
  diagnosis.warn_of_latency();
  if (has_failure(results.findings)) return;
  if (results.links.empty()) return results.findings.push_back({"rail", Verdict::failure, "no two hosts have a rail"});
  const auto [least, most] = std::ranges::minmax(results.links, {}, &Link::gbps);
  results.findings.push_back(
      {"rail", Verdict::ok,
       results.links.size() == 1
           ? fmt::format("the one link carries {} Gb/s. Only --min-gbps can call it slow", rate_text(least.gbps()))
           : fmt::format("all {} links between {} hosts carry {} to {} Gb/s", results.links.size(),
                         results.hosts.size(), rate_text(least.gbps()), rate_text(most.gbps()))});
}

}  // namespace railyard::cli::bench
