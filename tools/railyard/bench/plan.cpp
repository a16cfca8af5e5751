// Which rails `railyard bench` measures, and what is wrong with the hosts before it starts.
#include <algorithm>
#include <map>

#include "railyard/bench/bench.hpp"

namespace railyard::cli::bench {
namespace {

using Verdict = probe::Finding::Verdict;
using Rail = probe::Gauge::Rail;

// The first of the hosts whose key is the commonest.
template <class Key>
const Host& typical(const Outcome& outcome, const std::vector<std::size_t>& hosts, Key key) {
  std::map<decltype(key(Host{})), std::size_t> counts;
  for (const std::size_t host : hosts) ++counts[key(outcome.hosts[host])];
  return outcome.hosts[std::ranges::max(hosts, {}, [&](std::size_t host) { return counts[key(outcome.hosts[host])]; })];
}

std::string software_of(const Host& host) {
  return fmt::format("Railyard {} on libfabric {}", host.version, host.nics.libfabric);
}

bool has_rail(const Host& host, const std::string& name) {
  return std::ranges::count(host.nics.rails, name, &Rail::name) > 0;
}

void compare_hosts(Outcome& outcome, const std::vector<std::size_t>& ring) {
  const Host& usual = typical(outcome, ring, software_of);
  const Host& fullest =
      outcome
          .hosts[std::ranges::max(ring, {}, [&](std::size_t host) { return outcome.hosts[host].nics.rails.size(); })];
  for (const std::size_t number : ring) {
    const Host& host = outcome.hosts[number];
    if (software_of(host) != software_of(usual)) {
      outcome.findings.push_back(
          {"host", Verdict::warning,
           fmt::format("{} has {}, and {} has {}", host.name, software_of(host), usual.name, software_of(usual))});
    }
    if (host.nics.rails.size() == fullest.nics.rails.size()) continue;
    std::vector<std::string> lacking;
    for (const Rail& rail : fullest.nics.rails) {
      if (!has_rail(host, rail.name)) lacking.push_back(rail.name);
    }
    outcome.blame_host(
        host.name, fmt::format(" has {} of the {} rails that {} has: it lacks {}. Run `railyard doctor` there",
                               host.nics.rails.size(), fullest.nics.rails.size(), fullest.name, join(lacking, ", ")));
  }
  if (!usual.nics.provider.starts_with("efa"))
    outcome.findings.push_back(
        {"start", Verdict::warning, fmt::format("the provider is {}, not EFA", usual.nics.provider)});
}

// By position, as the plugin does. Where a NIC is missing that would shift the rest, so names come first there.
void link_hosts(Outcome& outcome, std::size_t one, std::size_t other) {
  const auto& ours = outcome.hosts[one].nics.rails;
  const auto& theirs = outcome.hosts[other].nics.rails;
  const bool by_name = ours.size() != theirs.size();
  std::size_t next = 0;
  for (std::size_t rail = 0; rail < ours.size(); ++rail) {
    std::size_t match = by_name ? std::ranges::find(theirs, ours[rail].name, &Rail::name) - theirs.begin() : rail;
    if (match == theirs.size()) {
      while (next < theirs.size() && has_rail(outcome.hosts[one], theirs[next].name)) ++next;
      match = next++;
    }
    if (match < theirs.size()) outcome.links.push_back({{End{one, rail}, End{other, match}}});
  }
}

}  // namespace

void plan(Outcome& outcome) {
  std::vector<std::size_t> ring;
  for (std::size_t host = 0; host < outcome.hosts.size(); ++host) {
    if (!outcome.hosts[host].nics.rails.empty()) ring.push_back(host);
  }
  if (ring.empty()) return;
  const Host& usual = typical(outcome, ring, [](const Host& host) { return host.nics.fabric_id; });
  std::erase_if(ring, [&](std::size_t number) {
    const Host& host = outcome.hosts[number];
    if (host.nics.fabric_id == usual.nics.fabric_id) return false;
    outcome.blame_host(host.name, fmt::format(" cannot talk to {}: it has {} of libfabric {}, against {} of {}. Give "
                                              "both the same libfabric, FI_ variables and OFI_NCCL_FAILOVER",
                                              usual.name, host.nics.provider, host.nics.libfabric, usual.nics.provider,
                                              usual.nics.libfabric));
    return true;
  });
  compare_hosts(outcome, ring);
  // With two partners for each host, a fault can be laid at one end.
  const std::size_t pairs = ring.size() > 2 ? ring.size() : ring.size() - 1;
  for (std::size_t at = 0; at < pairs; ++at) link_hosts(outcome, ring[at], ring[(at + 1) % ring.size()]);
  std::ranges::sort(outcome.links, {},
                    [](const Link& link) { return std::pair(link.ends[0].rail, link.ends[0].host); });
}

}  // namespace railyard::cli::bench
