#include "tuner/profile_file.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <optional>

#include "base/files.hpp"
#include "tuner/builtin.hpp"

namespace railyard::tuner {
namespace {

constexpr std::size_t kMostFileBytes = 4 << 20;
constexpr std::size_t kMostPins = 256;
constexpr double kLargest = 1e12;  // Of any real number, so that no cost overflows.
constexpr double kSmallest = 1e-9;

// Ends the reading, as the library's own errors do.
template <class... Values>
[[noreturn]] void refuse(const toml::source_region& where, fmt::format_string<const Values&...> why,
                         const Values&... values) {
  throw toml::parse_error(fmt::format(why, values...).c_str(), where);
}

double real_of(const toml::node& node, std::string_view key, double least) {
  const std::optional<double> value = node.is_number() ? node.value<double>() : std::nullopt;
  if (value && *value >= least && *value <= kLargest) return *value;
  refuse(node.source(), "{} must be a number from {:g} to {:g}", key, least, kLargest);
}

std::uint64_t count_of(const toml::node& node, std::string_view key, std::uint64_t least, std::uint64_t most) {
  const auto text = node.value_exact<std::string>();
  const auto value = text ? parse_size(*text) : node.is_number() ? node.value<std::int64_t>() : std::nullopt;
  if (value && *value >= static_cast<std::int64_t>(least) && *value <= static_cast<std::int64_t>(most)) return *value;
  refuse(node.source(), "{} must be a whole number from {}{}, or one with a unit in quotes, such as \"64k\"", key,
         least, most == kNoLimit ? " up" : fmt::format(" to {}", most));
}

// One table. Keys may have any letter case. One that nobody has asked for by the end is an error.
class Fields {
 public:
  explicit Fields(const toml::node& node) : table_(node.as_table()) {
    if (table_ == nullptr) refuse(node.source(), "a table is expected here");
  }

  const toml::node* find(const char* key) {
    known_.emplace_back(key);
    const toml::node* found = nullptr;
    for (const auto& [name, node] : *table_) {
      if (!same_ignoring_case(name.str(), key)) continue;
      if (found != nullptr) refuse(name.source(), "{} is given twice", key);
      found = &node;
    }
    return found;
  }

  const toml::node& get(const char* key) {
    if (const toml::node* node = find(key)) return *node;
    refuse(table_->source(), "{} is missing from the table that starts here", key);
  }

  double real(const char* key, double least) { return real_of(get(key), key, least); }

  template <class Number>
  void count(const char* key, Number& out, std::uint64_t least = 0, std::uint64_t most = kNoLimit) {
    if (const toml::node* node = find(key)) out = static_cast<Number>(count_of(*node, key, least, most));
  }

  template <class Term>
  std::optional<Term> term(const char* key, bool needed = false) {
    const toml::node* node = needed ? &get(key) : find(key);
    if (node == nullptr) return std::nullopt;
    if (const auto term = parse<Term>(node->value_or(std::string()))) return term;
    refuse(node->source(), "{} must be one of {}", key, names_of<Term>());
  }

  // The tables of each [[key]].
  template <class Read>
  void each(const char* key, Read read) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    if (!node->is_array()) refuse(node->source(), "write [[{}]], with two pairs of brackets", key);
    for (const toml::node& element : *node->as_array()) {
      Fields fields(element);
      read(fields);
      fields.finish();
    }
  }

  void finish() const {
    for (const auto& [name, node] : *table_) {
      const std::string_view key = name.str();
      if (std::ranges::any_of(known_, [&](const std::string& known) { return same_ignoring_case(known, key); }))
        continue;
      refuse(name.source(), "\"{}\" is not a key here. The nearest one is {}", key, nearest(key, known_));
    }
  }

  template <class... Values>
  void require(bool holds, fmt::format_string<const Values&...> why, const Values&... values) const {
    if (!holds) refuse(table_->source(), why, values...);
  }

 private:
  const toml::table* table_;
  std::vector<std::string> known_;
};

void read_choice(Fields& fields, Collective& collective, Candidate& candidate) {
  collective = *fields.term<Collective>("collective", true);
  candidate = {*fields.term<Algorithm>("algorithm", true), *fields.term<Protocol>("protocol", true)};
  fields.require(implements(candidate, collective), "NCCL has no {} for {}", candidate.text(), name(collective));
}

Curve read_curve(Fields& fields) {
  Curve curve;
  read_choice(fields, curve.collective, curve.candidate);
  curve.base_us = fields.real("base_us", 0);
  curve.hop_us = fields.real("hop_us", kSmallest);
  curve.local_hop_us = fields.real("local_hop_us", 0);
  curve.ramp = fields.real("ramp", 0);
  curve.efficiency = fields.real("efficiency", kSmallest);
  curve.most_gbytes = fields.real("most_gbytes", kSmallest);
  return curve;
}

Series read_series(Fields& fields) {
  Series series;
  read_choice(fields, series.collective, series.candidate);
  series.job.nodes = count_of(fields.get("nodes"), "nodes", 2, kNoLimit);
  series.job.ranks = count_of(fields.get("ranks"), "ranks", series.job.nodes, kNoLimit);
  fields.count("channels", series.channels, 0, kMostChannels);
  const toml::array* rows = fields.get("bytes_and_us").as_array();
  fields.require(rows != nullptr && !rows->empty(), "bytes_and_us must be a list of pairs, such as [[8, 70.5]]");
  for (const toml::node& row : *rows) {
    const toml::array* pair = row.as_array();
    if (pair == nullptr || pair->size() != 2) refuse(row.source(), "a pair is expected here, such as [8, 70.5]");
    const std::uint64_t least = series.points.empty() ? 1 : std::min(series.points.back().bytes, kNoLimit - 1) + 1;
    series.points.push_back({count_of(*pair->get(0), "sizes must rise, so this one", least, kNoLimit),
                             real_of(*pair->get(1), "a time", kSmallest)});
  }
  return series;
}

Pin read_pin(Fields& fields) {
  // NCCL rounds a chunk down to whole grains, of which LL128's is the largest, and divides by the result.
  constexpr std::uint64_t kLeastChunk = 2048;
  Pin pin;
  pin.collective = fields.term<Collective>("collective");
  fields.count("min_bytes", pin.min_bytes);
  fields.count("max_bytes", pin.max_bytes, pin.min_bytes);
  fields.count("min_nodes", pin.min_nodes);
  fields.count("max_nodes", pin.max_nodes, std::max<std::uint64_t>(pin.min_nodes, 2));
  fields.count("ranks_per_node", pin.ranks_per_node, 1);
  pin.algorithm = fields.term<Algorithm>("algorithm");
  pin.protocol = fields.term<Protocol>("protocol");
  fields.count("channels", pin.channels, 1, kMostChannels);
  fields.count("chunk_bytes", pin.chunk_bytes, kLeastChunk, 1 << 30);
  fields.finish();
  fields.require(pin.algorithm || pin.protocol || pin.channels != 0 || pin.chunk_bytes != 0,
                 "this pin chooses nothing. Give it an algorithm, a protocol, channels or chunk_bytes");
  fields.require(std::ranges::any_of(kCandidates,
                                     [&](Candidate candidate) {
                                       return pin.allows(candidate) &&
                                              (!pin.collective || implements(candidate, *pin.collective));
                                     }),
                 "across nodes NCCL has no such algorithm and protocol for {}",
                 pin.collective ? name(*pin.collective) : "any collective");
  return pin;
}

Profile read_root(const toml::table& root) {
  Fields fields(root);
  const toml::node* version = fields.find("version");
  fields.require(version != nullptr, "a profile starts with version = {}", kProfileVersion);
  if (const std::uint64_t number = count_of(*version, "version", 1, kNoLimit); number > kProfileVersion) {
    refuse(version->source(),
           "it has version {}, and this release reads up to {}. Upgrade Railyard, or fit the profile again", number,
           kProfileVersion);
  }

  Profile profile;
  if (const toml::node* product = fields.find("product")) {
    const auto builtin = builtin_profile(product->value_or(std::string()));
    if (!builtin) refuse(product->source(), "product must be one of {}", builtin_families());
    profile = *builtin;
  }
  if (const toml::node* node = fields.find("rails")) {
    Fields rails(*node);
    profile.rails = {rails.real("gbits", kSmallest), rails.real("per_rank", kSmallest),
                     rails.real("per_node", kSmallest)};
    rails.finish();
  }

  std::vector<Curve> curves;
  const auto has_like = [](const auto& all, const auto& one) {
    return std::ranges::any_of(all, [&](const auto& other) { return other.key() == one.key(); });
  };
  fields.each("model", [&](Fields& table) {
    const Curve curve = read_curve(table);
    table.require(!has_like(curves, curve), "an earlier model is of the same collective, algorithm and protocol");
    curves.push_back(curve);
  });
  std::erase_if(profile.curves, [&](const Curve& builtin) { return has_like(curves, builtin); });
  profile.curves.insert(profile.curves.end(), curves.begin(), curves.end());
  fields.each("measured", [&](Fields& table) {
    Series series = read_series(table);
    table.require(!has_like(profile.measured, series), "an earlier table has the times of the same run");
    profile.measured.push_back(std::move(series));
  });
  fields.each("pin", [&](Fields& table) {
    table.require(profile.pins.size() < kMostPins, "a profile holds at most {} pins", kMostPins);
    profile.pins.push_back(read_pin(table));
  });
  fields.finish();
  return profile;
}

}  // namespace

Result<Profile> parse_profile(std::string_view text, const std::string& file) {
  try {
    return read_root(toml::parse(text));
  } catch (const toml::parse_error& error) {
    return make_error(Fault::usage, "tuner profile {}, line {}: {}", printable(file), error.source().begin.line,
                      printable(error.description()));
  }
}

Result<Profile> read_profile(const std::string& file) {
  const Result<std::string> text = read_file(file, kMostFileBytes);
  if (!text) return make_error(Fault::usage, "tuner profile {}", text.error().text);
  return parse_profile(*text, file);
}

}  // namespace railyard::tuner
