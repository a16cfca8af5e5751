#include "railyard/bench/report.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "railyard/bench/analysis.hpp"

namespace railyard::cli::bench {
namespace {

const char* state_of(const Link& link, bool is_slow) {
  if (!link.is_tested) return "skipped";
  if (!link.error.empty()) return "failed";
  return is_slow ? "slow" : "ok";
}

Json as_json(const Results& results, const std::vector<bool>& slow) {
  Json hosts = Json::array();
  for (const Host& host : results.hosts) {
    Json rails = Json::array();
    for (const auto& rail : host.nics.rails) rails.push_back(rail.name);
    hosts.push_back({{"name", host.name},
                     {"version", host.version},
                     {"libfabric", host.nics.libfabric},
                     {"provider", host.nics.provider},
                     {"rails", rails}});
  }
  Json links = Json::array();
  for (std::size_t at = 0; at < slow.size(); ++at) {
    const Link& link = results.links[at];
    const auto if_measured = [&](double value) { return link.is_measured() ? Json(value) : Json(); };
    Json ends = Json::array();
    for (const std::size_t side : {0, 1}) {
      ends.push_back({{"host", results.host_at(link.ends[side])},
                      {"rail", results.rail_at(link.ends[side]).name},
                      {"sent_gbps", if_measured(link.from[side].gbps)}});
    }
    links.push_back({{"ends", ends},
                     {"latency_us", if_measured(link.latency_us())},
                     {"puts_per_second", link.has_one_sided() ? Json(link.puts_per_second()) : Json()},
                     {"get_us", link.has_one_sided() ? Json(link.get_us()) : Json()},
                     {"state", state_of(link, slow[at])},
                     {"error", link.error.empty() ? Json() : Json(link.error)}});
  }
  Json suspects = Json::array();
  for (const auto& [host, rail] : std::set(results.suspects.begin(), results.suspects.end()))
    suspects.push_back({{"host", host}, {"rail", rail.empty() ? Json() : Json(rail)}});
  Json all = json_of(results.findings);
  all.update({{"suspects", suspects}, {"hosts", hosts}, {"links", links}});
  return all;
}

std::string as_text(const Results& results, const std::vector<bool>& slow) {
  constexpr std::size_t kMostRows = 128;
  const bool lists_all = slow.size() <= kMostRows;
  std::vector<std::vector<std::string>> rows{
      {"HOST", "RAIL", "PEER", "RAIL", "LATENCY us", "OUT Gb/s", "BACK Gb/s", "STATE"}};
  const bool has_one_sided = std::ranges::any_of(results.links, &Link::has_one_sided);
  if (has_one_sided) rows[0].insert(rows[0].end() - 1, {"PUTS/s", "GET us"});
  for (std::size_t at = 0; at < slow.size(); ++at) {
    const Link& link = results.links[at];
    if (!lists_all && link.is_measured() && !slow[at]) continue;
    const auto if_measured = [&](const std::string& text) { return link.is_measured() ? text : "-"; };
    const auto [one, other] = link.ends;
    rows.push_back({results.host_at(one), results.rail_at(one).name, results.host_at(other),
                    results.rail_at(other).name, if_measured(fmt::format("{:.1f}", link.latency_us())),
                    if_measured(rate_text(link.from[0].gbps)), if_measured(rate_text(link.from[1].gbps)),
                    state_of(link, slow[at])});
    if (has_one_sided) {
      rows.back().insert(rows.back().end() - 1, {if_measured(fmt::format("{:.0f}", link.puts_per_second())),
                                                 if_measured(fmt::format("{:.1f}", link.get_us()))});
    }
  }
  return fmt::format("{}{}{}", rows.size() > 1 ? table(has_one_sided ? "llllrrrrrl" : "llllrrrl", rows) + "\n" : "",
                     lists_all ? "" : "Only --json lists the links that are healthy.\n",
                     report_of(results.findings, false));
}

}  // namespace

std::string report(const Results& results, const Options& options, bool json) {
  const std::vector<bool> slow = slow_links(results, options);
  return json ? text_of(as_json(results, slow)) : as_text(results, slow);
}

}  // namespace railyard::cli::bench
