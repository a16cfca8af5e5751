#include "railyard/bench/plan.hpp"

#include <algorithm>
#include <map>

namespace railyard::cli::bench {
namespace {

using Rail = WriteTest::Rail;

// The first of the hosts whose key is the commonest.
template <class Key>
const Host& most_common(const Results& results, const std::vector<std::size_t>& hosts, Key key) {
  std::map<decltype(key(Host{})), std::size_t> counts;
  for (const std::size_t host : hosts) ++counts[key(results.hosts[host])];
  return results.hosts[std::ranges::max(hosts, {}, [&](std::size_t host) { return counts[key(results.hosts[host])]; })];
}

std::string software_of(const Host& host) {
  return fmt::format("Railyard {} on libfabric {}", host.version, host.nics.libfabric);
}

bool has_rail(const Host& host, const std::string& name) {
  return std::ranges::count(host.nics.rails, name, &Rail::name) > 0;
}

void compare_hosts(Results& results, const std::vector<std::size_t>& ring) {
  const Host& usual = most_common(results, ring, software_of);
  const Host& most_rails =
      results
          .hosts[std::ranges::max(ring, {}, [&](std::size_t host) { return results.hosts[host].nics.rails.size(); })];
  for (const std::size_t number : ring) {
    const Host& host = results.hosts[number];
    if (software_of(host) != software_of(usual)) {
      results.findings.push_back(
          {"host", Verdict::warning,
           fmt::format("{} has {}, and {} has {}", host.name, software_of(host), usual.name, software_of(usual))});
    }
    if (host.nics.rails.size() == most_rails.nics.rails.size()) continue;
    std::vector<std::string> lacking;
    for (const Rail& rail : most_rails.nics.rails) {
      if (!has_rail(host, rail.name)) lacking.push_back(rail.name);
    }
    results.fail_host(
        host.name,
        fmt::format("has {} of the {} rails that {} has: it lacks {}. Run `railyard doctor` there",
                    host.nics.rails.size(), most_rails.nics.rails.size(), most_rails.name, join(lacking, ", ")));
  }
  if (!usual.nics.provider.starts_with("efa"))
    results.findings.push_back(
        {"start", Verdict::warning, fmt::format("the provider is {}, not EFA", usual.nics.provider)});
}

// By position, as the plugin does. Where a NIC is missing that would shift the rest, so names come first there.
void link_hosts(Results& results, std::size_t one, std::size_t other) {
  const auto& ours = results.hosts[one].nics.rails;
  const auto& theirs = results.hosts[other].nics.rails;
  const bool by_name = ours.size() != theirs.size();
  std::size_t next = 0;
  for (std::size_t rail = 0; rail < ours.size(); ++rail) {
    std::size_t match = by_name ? std::ranges::find(theirs, ours[rail].name, &Rail::name) - theirs.begin() : rail;
    if (match == theirs.size()) {
      while (next < theirs.size() && has_rail(results.hosts[one], theirs[next].name)) ++next;
      match = next++;
    }
    if (match < theirs.size()) results.links.push_back({{End{one, rail}, End{other, match}}});
  }
}

}  // namespace

void plan(Results& results) {
  std::vector<std::size_t> ring;
  for (std::size_t host = 0; host < results.hosts.size(); ++host) {
    if (!results.hosts[host].nics.rails.empty()) ring.push_back(host);
  }
  if (ring.empty()) return;
  const Host& usual = most_common(results, ring, [](const Host& host) { return host.nics.fabric_id; });
  std::erase_if(ring, [&](std::size_t number) {
    const Host& host = results.hosts[number];
    if (host.nics.fabric_id == usual.nics.fabric_id) return false;
    results.fail_host(host.name, fmt::format("cannot talk to {}: it has {} of libfabric {}, against {} of {}. Give "
                                             "both the same libfabric, FI_ variables and OFI_NCCL_FAILOVER",
                                             usual.name, host.nics.provider, host.nics.libfabric, usual.nics.provider,
                                             usual.nics.libfabric));
    return true;
  });
  compare_hosts(results, ring);
  // With two partners for each host, a fault can be traced to one end.
  const std::size_t pairs = ring.size() > 2 ? ring.size() : ring.size() - 1;
  for (std::size_t at = 0; at < pairs; ++at) link_hosts(results, ring[at], ring[(at + 1) % ring.size()]);
  std::ranges::sort(results.links, {},
                    [](const Link& link) { return std::pair(link.ends[0].rail, link.ends[0].host); });
}

}  // namespace railyard::cli::bench
