#include "platform/protocols.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace railyard::platform {
namespace {

// NCCL_PROTO is entries parted by semicolons. Each is an optional "collective:", then the protocols to enable, or ^ and
// the protocols to disable. An entry resets all that it covers. Only the first may, and need not, cover all
// collectives.
struct Entry {
  std::string collective;
  bool negated = false;
  std::vector<std::string> protocols;

  bool lists(const std::string& protocol) const {
    return std::ranges::any_of(protocols, [&](const auto& listed) { return same_ignoring_case(listed, protocol); });
  }
  void list_the_enabled() {
    if (!std::exchange(negated, false)) return;
    std::vector<std::string> enabled{"LL", "LL128", "Simple"};
    std::erase_if(enabled, [&](const std::string& protocol) { return lists(protocol); });
    protocols = enabled;
  }
  std::string text() const {
    // Without the comma such a list would read as another.
    const bool needs_comma = protocols.empty() || protocols[0].starts_with('^');
    const char* start = negated ? "^" : needs_comma ? "," : "";
    return fmt::format("{}{}{}{}", collective, collective.empty() ? "" : ":", start, join(protocols, ","));
  }
};

std::vector<Entry> parse(const std::string& value) {
  std::vector<Entry> entries;
  for (const std::string& text : split(value, ';')) {
    std::vector<std::string> halves = split(text, ':');
    std::erase(halves, "");
    if (halves.empty()) continue;
    Entry& entry = entries.emplace_back();
    if (halves.size() > 1) entry.collective = halves[0];
    const std::string& list = halves[halves.size() > 1 ? 1 : 0];
    entry.negated = list.starts_with('^');
    entry.protocols = split(list.substr(entry.negated ? 1 : 0), ',');
    std::erase(entry.protocols, "");
  }
  return entries;
}

Error asks_for(const std::string& protocol, const char* variable, const std::string& value, const std::string& provider,
               const std::string& remedy) {
  return make_error(Fault::usage,
                    "{}=\"{}\" asks for {}, but the {} provider does not keep the order of bytes that it needs, and "
                    "results would be wrong. Unset {}{}",
                    variable, printable(value), protocol, provider, variable, remedy);
}

}  // namespace

bool names_a_provider(const std::optional<std::string>& fi_provider) {
  return fi_provider && !fi_provider->empty() && !fi_provider->starts_with('^');
}

bool may_be_efa(const std::optional<std::string>& fi_provider) {
  const std::string value = upper(fi_provider.value_or(""));
  const bool excludes = value.starts_with('^');
  const bool is_listed = fmt::format(",{},", value.substr(excludes ? 1 : 0)).find(",EFA,") != std::string::npos;
  return value.empty() || is_listed != excludes;
}

std::optional<bool> enables(const std::optional<std::string>& value, const std::string& collective,
                            const std::string& name) {
  std::optional<bool> enabled;
  for (const Entry& entry : parse(value.value_or(""))) {
    if (entry.collective.empty() || same_ignoring_case(entry.collective, collective)) {
      enabled = entry.lists(name) != entry.negated;
    }
  }
  return enabled;
}

Result<std::optional<std::string>> safe_protocols(const std::optional<std::string>& given, Ordering ordering,
                                                  const std::string& provider) {
  if (ordering == Ordering::lines) return std::optional<std::string>();
  const bool ll_is_safe = ordering == Ordering::words;
  const auto unsafe = ll_is_safe ? std::vector<std::string>{"LL128"} : std::vector<std::string>{"LL", "LL128"};
  const auto refuse = [&](const std::string& protocol) {
    return asks_for(protocol, "NCCL_PROTO", *given, provider,
                    ll_is_safe ? ", or use only LL and Simple" : ", or use only Simple");
  };

  std::vector<Entry> entries = parse(given.value_or(""));
  if (entries.empty() || !entries[0].collective.empty()) entries.insert(entries.begin(), Entry{"", true, {}});
  std::vector<std::string> texts;
  for (Entry& entry : entries) {
    for (const std::string& protocol : unsafe) {
      if (is_one_of(protocol, entry.collective) || (!entry.negated && entry.lists(protocol))) return refuse(protocol);
      if (entry.negated && !entry.lists(protocol)) entry.protocols.push_back(protocol);
    }
    if (entry.negated && entry.lists("LL") && entry.lists("Simple")) return refuse(join(unsafe, " or "));
    // Before 2.24 NCCL splits at commas alone and skips what it does not know, so there "^LL128;x:y" disables nothing.
    if (entries.size() > 1) entry.list_the_enabled();
    texts.push_back(entry.text());
  }
  // This has no blanks, which NCCL takes for part of a name.
  const std::string safe = join(texts, ";");
  return safe != given ? std::optional(safe) : std::nullopt;
}

Status check_sends_avoid_ll(const Lookup& variable, const std::string& provider) {
  for (const auto& [name, gives_buffers] :
       {std::pair{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", 1}, {"NCCL_NET_SHARED_BUFFERS", 0}}) {
    const auto value = variable(name);
    const auto number = nccl_number(value);
    if (number && static_cast<int>(*number) == gives_buffers) return asks_for("LL", name, *value, provider, "");
  }
  return {};
}

Status check_ring_is_enabled(const Lookup& variable) {
  const auto has = [&](const char* name, const char* term) {
    const std::string list = upper(variable(name).value_or("^"));
    const bool negated = list.starts_with('^');
    return (fmt::format(",{},", list.substr(negated ? 1 : 0)).find(fmt::format(",{},", term)) != std::string::npos) !=
           negated;
  };
  const bool has_ring = has("NCCL_ALGO", "RING");
  if (has_ring && (has("NCCL_PROTO", "SIMPLE") || has("NCCL_PROTO", "LL"))) return {};
  const char* name = has_ring ? "NCCL_PROTO" : "NCCL_ALGO";
  return make_error(
      Fault::usage,
      "{}=\"{}\" leaves some collectives nothing to run. NCCL before 2.22 then falls back on Ring with any protocol, "
      "and results would be wrong on this network. Unset it, or list {} between plain commas",
      name, printable(*variable(name)), has_ring ? "Simple" : "Ring");
}

}  // namespace railyard::platform
