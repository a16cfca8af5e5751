// The hosts and links of a run, and what was measured and found.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "railyard/common/probe.hpp"

namespace railyard::cli::bench {

inline constexpr std::size_t kMostRails = 256;

struct Host {
  std::string name;  // Unique.
  std::string version;
  WriteTest::Description nics;
};

struct End {
  std::size_t host;
  std::size_t rail;
  auto operator<=>(const End&) const = default;
};

// A rail between two hosts.
struct Link {
  std::array<End, 2> ends;
  std::array<WriteTest::Measurement, 2> from{};  // Each end's writes to the other.
  bool is_tested = false;                        // By two processes that both survived.
  std::string error{};
  std::optional<std::size_t> unopened_side{};  // The end whose NIC could not even be opened.

  bool is_measured() const { return is_tested && error.empty(); }
  double gbps() const { return std::min(from[0].gbps, from[1].gbps); }
  double latency_us() const { return std::min(from[0].latency_us, from[1].latency_us); }
  bool has_one_sided() const { return is_measured() && puts_per_second() > 0; }
  double puts_per_second() const { return std::min(from[0].puts_per_second, from[1].puts_per_second); }
  double get_us() const { return std::max(from[0].get_us, from[1].get_us); }
};

struct Suspect {
  std::string host;
  std::string rail;  // Empty for the whole host.
  auto operator<=>(const Suspect&) const = default;
};

struct Results {
  std::vector<Host> hosts;
  std::vector<Link> links;
  Findings findings;
  std::vector<Suspect> suspects;

  const std::string& host_at(End end) const { return hosts[end.host].name; }
  const WriteTest::Rail& rail_at(End end) const { return hosts[end.host].nics.rails[end.rail]; }

  void fail_host(const std::string& name, const std::string& what) {
    findings.push_back({"host", Verdict::failure, name + " " + what});
    suspects.push_back({name, ""});
  }
};

inline std::string rate_text(double gbps) { return fmt::format("{:.{}f}", gbps, gbps < 1 ? 3 : gbps < 100 ? 2 : 1); }

}  // namespace railyard::cli::bench
