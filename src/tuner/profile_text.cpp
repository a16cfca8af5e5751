#include "tuner/profile_text.hpp"

#include <array>
#include <charconv>
#include <string_view>

#include "tuner/profile_file.hpp"

namespace railyard::tuner {
namespace {

// Raise it when the same profile would give another choice, so that such releases refuse to connect and do not hang.
constexpr std::uint64_t kModelRevision = 1;

// Every value is a number or one of NCCL's names, so nothing needs escaping.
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
  void append(const std::vector<Point>& points) {
    text += "[\n";
    for (const Point& point : points) {
      text += "  [";
      append(point.bytes);
      text += ", ";
      append(point.us);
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

}  // namespace

std::string profile_text(const Profile& profile) {
  Text out;
  out.set("version", kProfileVersion);
  for (const Pin& pin : profile.pins) write(out, pin);
  out.table("[rails]");
  out.set("gbits", profile.rails.gbits);
  out.set("per_rank", profile.rails.per_rank);
  out.set("per_node", profile.rails.per_node);
  for (const Curve& curve : profile.curves) write(out, curve);
  for (const Series& series : profile.measured) write(out, series);
  return out.text;
}

// FNV-1a.
std::uint64_t profile_hash(const Profile& profile) {
  std::uint64_t hash = 0xcbf29ce484222325 ^ kModelRevision;
  for (const char letter : profile_text(profile)) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash == 0 ? 1 : hash;
}

}  // namespace railyard::tuner
