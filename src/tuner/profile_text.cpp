#include "tuner/profile_text.hpp"

#include <array>
#include <charconv>
#include <string_view>

namespace railyard::tuner {
namespace {

// Raise it when the same profile would give another choice, so that such releases refuse to connect and do not hang.
constexpr std::uint64_t kModelRevision = 2;

class Text {
 public:
  void table(std::string_view heading) { text.append("\n").append(heading).append("\n"); }

  template <class Value>
  void set(std::string_view key, const Value& value) {
    text.append(key).append(" = ");
    append(value);
    text += '\n';
  }
  template <class Value>
  void set_unless(std::string_view key, const Value& value, const Value& usual) {
    if (value != usual) set(key, value);
  }

  std::string text;

 private:
  template <class Value>
  void append(const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      text.append("\"").append(name(value)).append("\"");
    } else {
      std::array<char, 32> digits{};
      text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    }
  }
  template <class Value>
  void append(const std::optional<Value>& value) {
    append(*value);
  }
  void append(const std::string& words) {
    text += '"';
    for (const char letter : words) {
      const bool is_special =
          static_cast<unsigned char>(letter) < ' ' || letter == '"' || letter == '\\' || letter == 0x7f;
      text += is_special ? fmt::format("\\u{:04X}", +letter) : std::string(1, letter);
    }
    text += '"';
  }
  template <class Value>
  void append_next(const Value& value) {
    text += ", ";
    append(value);
  }
  void append(const Point& point) {
    append(point.bytes);
    append_next(point.us);
  }
  void append(const Range& range) {
    append(range.last_bytes);
    if (range.candidate) {
      append_next(range.candidate->algorithm);
      append_next(range.candidate->protocol);
    }
    if (range.amount != 0) append_next(range.amount);
  }
  template <class Row>
  void append(const std::vector<Row>& rows) {
    text += "[\n";
    for (const Row& row : rows) {
      text += "  [";
      append(row);
      text += "],\n";
    }
    text += "]";
  }
};

void write_choice(Text& out, Collective collective, Candidate candidate) {
  out.set("collective", collective);
  out.set("algorithm", candidate.algorithm);
  out.set("protocol", candidate.protocol);
}

void write(Text& out, const Pin& pin) {
  const Pin usual;
  out.table("[[pin]]");
  out.set_unless("collective", pin.collective, usual.collective);
  out.set_unless("min_bytes", pin.min_bytes, usual.min_bytes);
  out.set_unless("max_bytes", pin.max_bytes, usual.max_bytes);
  out.set_unless("min_nodes", pin.min_nodes, usual.min_nodes);
  out.set_unless("max_nodes", pin.max_nodes, usual.max_nodes);
  out.set_unless("ranks_per_node", pin.ranks_per_node, usual.ranks_per_node);
  out.set_unless("algorithm", pin.algorithm, usual.algorithm);
  out.set_unless("protocol", pin.protocol, usual.protocol);
  out.set_unless("channels", pin.channels, usual.channels);
  out.set_unless("chunk_bytes", pin.chunk_bytes, usual.chunk_bytes);
}

void write(Text& out, const Curve& curve) {
  out.table("[[model]]");
  write_choice(out, curve.collective, curve.candidate);
  out.set("base_us", curve.base_us);
  out.set("hop_us", curve.hop_us);
  out.set("local_hop_us", curve.local_hop_us);
  out.set("ramp", curve.ramp);
  out.set("efficiency", curve.efficiency);
  out.set("most_gbytes", curve.most_gbytes);
}

void write(Text& out, const Series& series) {
  out.table("[[measured]]");
  write_choice(out, series.collective, series.candidate);
  out.set("nodes", series.job.nodes);
  out.set("ranks", series.job.ranks);
  out.set_unless("channels", series.channels, 0);
  out.set("bytes_and_us", series.points);
}

void write(Text& out, const RangeTable& table) {
  out.table(table.chunks_of ? "[[chunks]]" : "[[choices]]");
  if (table.chunks_of) {
    write_choice(out, table.collective, *table.chunks_of);
  } else {
    out.set("collective", table.collective);
  }
  out.set("ranks_per_node", table.ranks_per_node);
  out.set("nodes", table.nodes);
  out.set("ranges", table.ranges);
}

}  // namespace

std::string profile_text(const Profile& profile) {
  Text out;
  out.set("version", profile.version);
  out.set_unless("product", profile.product, {});
  out.set_unless("source", profile.source, {});
  out.set_unless("chosen_by", profile.chosen_by, {});
  for (const Pin& pin : profile.pins) write(out, pin);
  if (profile.rails) {
    out.table("[rails]");
    out.set("gbits", profile.rails->gbits);
    out.set("per_rank", profile.rails->per_rank);
    out.set("per_node", profile.rails->per_node);
  }
  for (const Curve& curve : profile.curves) write(out, curve);
  for (const Series& series : profile.measured) write(out, series);
  for (const RangeTable& table : profile.choices) write(out, table);
  for (const RangeTable& table : profile.chunks) write(out, table);
  return out.text;
}

// FNV-1a.
std::uint64_t text_hash(std::string_view text, std::uint64_t seed) {
  std::uint64_t hash = 0xcbf29ce484222325 ^ seed;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash == 0 ? 1 : hash;
}

std::uint64_t profile_hash(const Profile& profile, std::uint64_t underneath) {
  return text_hash(profile_text(profile), kModelRevision ^ underneath);
}

}  // namespace railyard::tuner
