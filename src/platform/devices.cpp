#include "platform/devices.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "platform/grouping.hpp"

namespace railyard::platform {
namespace {

constexpr int kAssumedMbps = 10000;  // As NCCL assumes.

std::vector<std::string> names_of(const std::vector<Nic>& nics) {
  std::vector<std::string> names;
  std::ranges::transform(nics, std::back_inserter(names), &Nic::name);
  return names;
}

Result<std::vector<Group>> named_groups(const std::vector<Nic>& nics, const std::string& list) {
  const auto refuse = [&](const std::string& why) {
    return make_error(Fault::usage, "OFI_NCCL_DEVICES=\"{}\" {}", printable(list), why);
  };
  std::vector<Group> groups;
  for (const std::string& device : split(list, ',')) {
    Group& group = groups.emplace_back();
    for (const std::string& name : split(device, '+')) {
      if (name.empty()) return refuse("has an empty name. Write it like a0+a1,b0+b1");
      auto nic = std::ranges::find(nics, name, &Nic::name);
      if (nic == nics.end())
        nic = std::ranges::find_if(
            nics, [&](const Nic& one) { return is_one_of(name, fmt::format("{},{}-rdm", one.name, one.name)); });
      if (nic == nics.end()) {
        return refuse(fmt::format("names the unknown device \"{}\". The provider offers: {}", printable(name),
                                  join(names_of(nics), ", ")));
      }
      group.push_back(static_cast<std::size_t>(nic - nics.begin()));
    }
    if (group.size() > kMostRails) {
      return refuse(
          fmt::format("gives a device {} rails. The most is {}: part them with a comma", group.size(), kMostRails));
    }
  }
  return groups;
}

Result<std::vector<Group>> default_groups(const std::vector<Nic>& nics, const std::string& exclusions) {
  const std::vector<std::string> excluded = split(upper(exclusions), ',');
  std::vector<Group> groups;
  for (std::size_t i = 0; i < nics.size(); ++i) {
    if (!nics[i].is_interface || std::ranges::count(excluded, upper(nics[i].name)) == 0) groups.push_back({i});
  }
  if (!groups.empty()) return groups;
  const auto loopback = std::ranges::find_if(nics, &Nic::is_loopback);
  if (loopback != nics.end()) return std::vector<Group>{{static_cast<std::size_t>(loopback - nics.begin())}};
  return make_error(
      Fault::usage,
      "OFI_NCCL_EXCLUDE_TCP_IF=\"{}\" leaves none of {}. Shorten it, or name an interface in OFI_NCCL_DEVICES",
      printable(exclusions), join(names_of(nics), ", "));
}

Status force_rails(Group& group, std::size_t rails) {
  const std::size_t have = group.size();
  if (rails > have && rails % have != 0) {
    return make_error(
        Fault::usage,
        "OFI_NCCL_FORCE_NUM_RAILS={} is not a multiple of a device's {} rails. Give a multiple, or at most {}", rails,
        have, have);
  }
  group.resize(rails);
  for (std::size_t rail = have; rail < rails; ++rail) group[rail] = group[rail % have];
  return {};
}

// From this generation on, two NICs can share the bandwidth of one card.
std::optional<std::uint64_t> card_of(const Nic& nic) {
  constexpr int kFirstToShare = 3;
  return nic.efa_generation >= kFirstToShare && nic.node_guid != 0
             ? std::optional(1U << 24 | (nic.node_guid >> 8 & 0xffffff))
             : std::nullopt;
}

// Drivers before 2.13 say 100 Gb/s for every generation.
int speed_of(const Nic& nic) {
  constexpr int kTwoHundred = 2;
  return std::max(nic.speed_mbps > 0 ? nic.speed_mbps : kAssumedMbps, nic.efa_generation == kTwoHundred ? 200000 : 0);
}

DevicePlan describe(const Group& group, const std::vector<Nic>& nics) {
  DevicePlan plan{"", group, nics[group[0]].pci_path, 0};
  for (const std::size_t nic : group) plan.name += (plan.name.empty() ? "" : "+") + nics[nic].name;
  for (const std::size_t nic : std::set(group.begin(), group.end())) {
    plan.speed_mbps += speed_of(nics[nic]);
  }
  return plan;
}

}  // namespace

Result<std::vector<DevicePlan>> plan_devices(const std::vector<Nic>& nics, const Settings& settings, const Site& site) {
  const bool is_efa = nics[0].efa_generation >= 0;
  auto groups = !settings.devices.empty() ? named_groups(nics, settings.devices)
                : is_efa                  ? group_by_gpu(nics, site)
                                          : default_groups(nics, settings.exclude_tcp_if);
  const std::int64_t copies = settings.nic_dup_conns >= 0 ? std::max<std::int64_t>(settings.nic_dup_conns, 1)
                              : is_efa                    ? site.instance.copies
                                                          : 1;
  if (!groups) return groups.error();

  std::vector<DevicePlan> plans;
  std::map<std::string, int> uses;
  for (Group& group : *groups) {
    if (settings.force_num_rails > 0) {
      if (Status forced = force_rails(group, settings.force_num_rails); !forced) return forced.error();
    }
    for (std::int64_t copy = 0; copy < copies; ++copy) {
      DevicePlan& plan = plans.emplace_back(describe(group, nics));
      if (const int use = ++uses[plan.name]; use > 1) plan.name += fmt::format(".{}", use);
      plan.guid = std::uint64_t{site.host_id} << 32 | card_of(nics[group[0]]).value_or(plans.size() - 1);
    }
  }
  return plans;
}

}  // namespace railyard::platform
