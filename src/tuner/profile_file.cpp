#include "tuner/profile_file.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <optional>
#include <set>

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

template <class Term>
Term term_of(const toml::node& node, std::string_view key) {
  if (const auto term = parse<Term>(node.value_or(std::string()))) return *term;
  refuse(node.source(), "{} must be one of {}", key, names_of<Term>());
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
    return node == nullptr ? std::nullopt : std::optional(term_of<Term>(*node, key));
  }

  std::string text(const char* key) {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_string()) refuse(node->source(), "{} must be text in quotes", key);
    return node == nullptr ? "" : node->value_or(std::string());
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

std::uint64_t size_after(const toml::node& node, std::uint64_t previous) {
  return count_of(node, "sizes must rise, so this one", std::min(previous, kNoLimit - 1) + 1, kNoLimit);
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
    series.points.push_back({size_after(*pair->get(0), series.points.empty() ? 0 : series.points.back().bytes),
                             real_of(*pair->get(1), "a time", kSmallest)});
  }
  return series;
}

Pin read_pin(Fields& fields) {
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
  fields.count("chunk_bytes", pin.chunk_bytes, kLeastChunk, kLargestChunk);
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

Range read_range(const toml::node& node, const RangeTable& table) {
  const toml::array* row = node.as_array();
  const std::size_t size = row == nullptr ? 0 : row->size();
  if (table.chunks_of ? size != 1 && size != 2 : size != 1 && size != 3 && size != 4) {
    refuse(node.source(), "a range is expected here, such as {}",
           table.chunks_of ? "[65536, 32768]" : R"([65536, "Ring", "LL"])");
  }
  Range range{size_after(*row->get(0), table.ranges.empty() ? 0 : table.ranges.back().last_bytes), {}, 0};
  if (size == 2) range.amount = count_of(*row->get(1), "a chunk", kLeastChunk, kLargestChunk);
  if (size < 3) return range;
  range.candidate = {term_of<Algorithm>(*row->get(1), "algorithm"), term_of<Protocol>(*row->get(2), "protocol")};
  if (!implements(*range.candidate, table.collective))
    refuse(node.source(), "NCCL has no {} for {}", range.candidate->text(), name(table.collective));
  if (size == 4) range.amount = count_of(*row->get(3), "channels", 1, kMostChannels);
  return range;
}

RangeTable read_ranges(Fields& fields, bool of_chunks) {
  RangeTable table;
  if (of_chunks) {
    read_choice(fields, table.collective, table.chunks_of.emplace());
  } else {
    table.collective = *fields.term<Collective>("collective", true);
  }
  table.ranks_per_node = count_of(fields.get("ranks_per_node"), "ranks_per_node", 1, kMostNodes);
  table.nodes = count_of(fields.get("nodes"), "nodes", 2, kMostNodes);
  const toml::array* rows = fields.get("ranges").as_array();
  fields.require(rows != nullptr && rows->size() <= kMostRanges, "ranges must be a list of at most {}", kMostRanges);
  for (const toml::node& row : *rows) table.ranges.push_back(read_range(row, table));
  return table;
}

// The tables of each [[key]], no two of which may be about the same thing.
template <class Read>
auto read_distinct(Fields& root, const char* key, const char* if_repeated, Read read) {
  std::vector<decltype(read(root))> all;
  std::set<decltype(read(root).key())> keys;
  root.each(key, [&](Fields& table) {
    table.require(keys.insert(all.emplace_back(read(table)).key()).second, "{}", if_repeated);
  });
  return all;
}

Profile read_root(const toml::table& root) {
  Fields fields(root);
  const toml::node* version = fields.find("version");
  fields.require(version != nullptr, "a profile starts with version = {}", kProfileVersion);
  const std::uint64_t number = count_of(*version, "version", 1, kNoLimit);
  if (number > kProfileVersion) {
    refuse(version->source(),
           "it has version {}, and this release reads up to {}. Upgrade Railyard, or fit the profile again", number,
           kProfileVersion);
  }

  Profile profile;
  profile.version = static_cast<int>(number);
  if (const toml::node* product = fields.find("product")) {
    profile.product = builtin_family(product->value_or(std::string()));
    if (profile.product.empty()) refuse(product->source(), "product must be one of {}", builtin_families());
  }
  profile.source = fields.text("source");
  profile.chosen_by = fields.text("chosen_by");
  if (const toml::node* node = fields.find("rails")) {
    Fields rails(*node);
    profile.rails =
        Rails{rails.real("gbits", kSmallest), rails.real("per_rank", kSmallest), rails.real("per_node", kSmallest)};
    rails.finish();
  }

  profile.curves =
      read_distinct(fields, "model", "an earlier model is of the same collective, algorithm and protocol", read_curve);
  profile.measured = read_distinct(fields, "measured", "an earlier table has the times of the same run", read_series);
  profile.choices = read_distinct(fields, "choices", "an earlier table has the choices for the same job",
                                  [](Fields& table) { return read_ranges(table, false); });
  profile.chunks = read_distinct(fields, "chunks", "an earlier table has the same chunks for the same job",
                                 [](Fields& table) { return read_ranges(table, true); });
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
