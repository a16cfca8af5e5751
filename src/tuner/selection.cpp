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

Result<Selection> find_layers(const Inputs& inputs) {
  Selection selection;
  Profile& own = selection.layers.own;
  if (!inputs.file.empty()) {
    Result<Profile> profile = read_profile(inputs.file);
    if (!profile) return profile.error();
    own = std::move(*profile);
  }

  const Builtin* built_in = nullptr;
  if (own.product.empty() && inputs.is_tcp && !inputs.product_is_forced) {
    built_in = &tcp_builtin();
    selection.source = "built in for tcp";
  } else if (own.product.empty() && inputs.other_network && !inputs.product_is_forced) {
    selection.source = "the network is not EFA, and OFI_NCCL_TUNER_PROFILE is not set";
  } else {
    const std::string& product = own.product.empty() ? inputs.product : own.product;
    built_in = find_builtin(product);
    selection.source = built_in != nullptr ? fmt::format("built in for \"{}\"", printable(product))
                                           : fmt::format("none is built in for \"{}\", only for {}", printable(product),
                                                         builtin_families());
  }
  if (built_in != nullptr) {
    selection.layers.built_in = &built_in->profile;
    selection.hash = built_in->hash;
  }
  if (!inputs.file.empty()) {
    selection.source = printable(inputs.file) + (built_in != nullptr ? ", over the one " + selection.source : "");
    selection.hash = profile_hash(own, selection.hash);
  }
  return selection;
}

// Files and machines differ between hosts, but a launcher gives all ranks the same variables, as NCCL itself assumes.
// So where nothing compares the ranks' profiles, only one that the variables identify is safe.
Result<Selection> find_safe_layers(const Inputs& inputs) {
  Result<Selection> found = find_layers(inputs);
  if (!found) return found;
  const std::string hash = hash_text(found->hash);
  if (!inputs.stated_hash.empty() && !same_ignoring_case(inputs.stated_hash, hash)) {
    return make_error(
        Fault::usage,
        "OFI_NCCL_TUNER_PROFILE_HASH is \"{}\", but this host has the tuner profile {} ({}). Give all hosts "
        "the same profile and release, or correct the variable",
        printable(inputs.stated_hash), hash, found->source);
  }
  if (inputs.is_compared || !inputs.stated_hash.empty() || found->hash == 0) return found;

  Inputs by_variables;
  by_variables.product = inputs.product;
  by_variables.product_is_forced = true;
  Selection safe = inputs.product_is_forced ? *find_layers(by_variables) : Selection{};
  if (safe.hash == found->hash) return found;
  if (safe.hash == 0) safe.source = "another network carries the traffic, and OFI_NCCL_TUNER_PROFILE_HASH is not set";
  safe.warning = fmt::format(
      "the tuner does not use its profile ({}), as another network carries the traffic and does not check that all "
      "ranks have the same. To use it, set OFI_NCCL_TUNER_PROFILE_HASH={} for the whole job",
      found->source, hash);
  return safe;
}

}  // namespace

Result<Inputs> read_inputs(const std::vector<std::string>& environment, const std::string& machine) {
  std::vector<std::string> ours;
  std::ranges::copy_if(environment, std::back_inserter(ours), [](const std::string& entry) {
    const std::string name = upper(trim(entry.substr(0, entry.find('='))));
    return name == "OFI_NCCL_TUNER_PROFILE" || name == "OFI_NCCL_TUNER_PROFILE_HASH" || name == "OFI_NCCL_TUNER_TYPE" ||
           name == "OFI_NCCL_FORCE_PRODUCT_NAME";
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
                is_tcp(environment),
                settings.tuner_profile_hash};
}

Result<Selection> select_profile(const Inputs& inputs) {
  Result<Selection> selection =
      inputs.turned_off ? Selection{{}, "the tuner is turned off", 0, ""} : find_safe_layers(inputs);
  if (!selection) return selection;
  const bool unordered_writes =
      platform::describe_instance(inputs.product, -1).has(platform::Instance::unordered_writes);
  selection->ordering = inputs.other_network.value_or(unordered_writes ? Ordering::none : Ordering::lines);
  return selection;
}

}  // namespace railyard::tuner
