#include "platform/protocols.hpp"

#include <algorithm>
#include <cstdlib>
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
  std::string text() const {
    return concat(collective, collective.empty() ? "" : ":", negated ? "^" : "", join(protocols, ","));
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

}  // namespace

bool names_a_provider(const std::optional<std::string>& fi_provider) {
  return fi_provider && !fi_provider->empty() && !fi_provider->starts_with('^');
}

bool may_be_efa(const std::optional<std::string>& fi_provider) {
  const std::string value = upper(fi_provider.value_or(""));
  const bool excludes = value.starts_with('^');
  const bool is_listed = concat(",", value.substr(excludes ? 1 : 0), ",").find(",EFA,") != std::string::npos;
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

Result<std::optional<std::string>> safe_protocols(const ProtocolSettings& user, Ordering ordering,
                                                  const std::string& provider) {
  if (ordering == Ordering::lines) return std::optional<std::string>();
  const bool ll_is_safe = ordering == Ordering::words;
  const auto unsafe = ll_is_safe ? std::vector<std::string>{"LL128"} : std::vector<std::string>{"LL", "LL128"};
  const auto refuse = [&](const char* variable, const std::string& value, const std::string& protocol) {
    return make_error(Fault::usage, variable, "=\"", printable(value), "\" asks for ", protocol, ", but the ", provider,
                      " provider does not keep the order of bytes that it needs, and results would be wrong. Unset ",
                      variable, ", or use only ", ll_is_safe ? "LL and Simple" : "Simple");
  };
  if (!ll_is_safe && user.p2p_ll && std::strtoll(user.p2p_ll->c_str(), nullptr, 0) == 1) {
    return refuse("NCCL_ALLOC_P2P_NET_LL_BUFFERS", *user.p2p_ll, "LL");
  }

  std::vector<Entry> entries = parse(user.protocols.value_or(""));
  if (entries.empty() || !entries[0].collective.empty()) entries.insert(entries.begin(), Entry{"", true, {}});
  bool changed = false;
  std::vector<std::string> texts;
  for (Entry& entry : entries) {
    for (const std::string& protocol : unsafe) {
      if (entry.lists(protocol) == entry.negated) continue;
      if (!entry.negated) return refuse("NCCL_PROTO", *user.protocols, protocol);
      entry.protocols.push_back(protocol);
      changed = true;
    }
    if (entry.negated && entry.lists("LL") && entry.lists("Simple")) {
      return refuse("NCCL_PROTO", *user.protocols, join(unsafe, " or "));
    }
    texts.push_back(entry.text());
  }
  return changed ? std::optional(join(texts, ";")) : std::nullopt;
}

}  // namespace railyard::platform
