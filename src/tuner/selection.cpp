#include "tuner/selection.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "tuner/builtin.hpp"
#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"

namespace railyard::tuner {
namespace {

using platform::Ordering;

// NCCL and libfabric ignore letter case, but not spaces.
std::string value_of(const std::vector<std::string>& environment, std::string_view prefix) {
  const auto entry = std::ranges::find_if(environment, [&](const std::string& one) { return one.starts_with(prefix); });
  return entry == environment.end() ? "" : upper(entry->substr(prefix.size()));
}

bool names_tcp(const std::string& provider) {
  const std::string core = split(provider, ';')[0];
  return core == "TCP" || core == "NET";
}

bool is_tcp(const std::vector<std::string>& environment) {
  return !is_one_of(value_of(environment, "NCCL_NET="), "SOCKET,IB") &&
         names_tcp(value_of(environment, "FI_PROVIDER="));
}

std::optional<Ordering> other_network(const std::vector<std::string>& environment) {
  const std::string net = value_of(environment, "NCCL_NET=");
  if (net == "SOCKET") return Ordering::words;
  if (net == "IB") return Ordering::lines;
  const std::string provider = value_of(environment, "FI_PROVIDER=");
  if (platform::may_be_efa(provider)) return std::nullopt;
  if (!platform::names_a_provider(provider)) return Ordering::words;  // The plugin declines, and NCCL takes sockets.
  return names_tcp(provider) ? Ordering::words : Ordering::none;
}

}  // namespace

Result<Inputs> read_inputs(const std::vector<std::string>& environment, const std::string& machine) {
  std::vector<std::string> ours;
  std::ranges::copy_if(environment, std::back_inserter(ours), [](const std::string& entry) {
    const std::string name = upper(trim(entry.substr(0, entry.find('='))));
    return name == "OFI_NCCL_TUNER_PROFILE" || name == "OFI_NCCL_TUNER_TYPE" || name == "OFI_NCCL_FORCE_PRODUCT_NAME";
  });
  const LoadedSettings loaded = load_settings(ours);
  if (!loaded.status) return loaded.status.error();
  const Settings& settings = loaded.values;
  const bool forced = !settings.force_product_name.empty();
  return Inputs{settings.tuner_type == "INTERNAL" || value_of(environment, "NCCL_TUNER_PLUGIN=") == "NONE",
                settings.tuner_profile,
                forced ? settings.force_product_name : machine,
                forced,
                other_network(environment),
                is_tcp(environment)};
}

Result<Selection> select_profile(const Inputs& inputs) {
  Selection selection;
  const bool unordered_writes =
      platform::describe_instance(inputs.product, -1).has(platform::Instance::unordered_writes);
  selection.ordering = inputs.other_network.value_or(unordered_writes ? Ordering::none : Ordering::lines);
  const std::string product = fmt::format("\"{}\"", printable(inputs.product));

  if (inputs.turned_off) {
    selection.source = "the tuner is turned off";
  } else if (!inputs.file.empty()) {
    Result<Profile> profile = read_profile(inputs.file);
    if (!profile) return profile.error();
    selection.profile = std::move(*profile);
    selection.source = printable(inputs.file);
  } else if (inputs.is_tcp && !inputs.product_is_forced) {
    selection.profile = tcp_profile();
    selection.source = "built in for tcp";
  } else if (inputs.other_network && !inputs.product_is_forced) {
    selection.source = "the network is not EFA, and OFI_NCCL_TUNER_PROFILE is not set";
  } else {
    selection.profile = builtin_profile(inputs.product);
    selection.source = selection.profile
                           ? "built in for " + product
                           : fmt::format("none is built in for {}, only for {}", product, builtin_families());
  }
  if (selection.profile) selection.hash = profile_hash(*selection.profile);
  return selection;
}

}  // namespace railyard::tuner
