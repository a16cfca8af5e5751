// `railyard bench`. One process leads: it tells all the others, and a child of its own, what to do at each step, and
// never touches libfabric. So whatever a NIC does to a process, the leader lives to report it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "railyard/bench/channel.hpp"
#include "railyard/bench/ranks.hpp"
#include "railyard/common/commands.hpp"
#include "railyard/common/output.hpp"
#include "railyard/common/probe.hpp"

namespace railyard::cli::bench {

// A member's first message. Its fields up to `name`, and the answer "refused" with a reason, are the same in every
// version, so that releases which cannot work together can say so.
struct Greeting {
  static constexpr std::string_view kMark = "railyard-bench";
  static constexpr std::string_view kProtocol = "2";
  enum Field : std::uint8_t { mark, protocol, version, job, rank, name, machine, report_format, nonce };
};

// The leader answers a greeting with "challenge" and its own nonce, the member that with "proof", and the leader that
// with "welcome" and its proof. So a caller without the secret gets nothing to try guesses against.
struct Challenge {
  std::string member_nonce;
  std::string leader_nonce;

  // `role` is "member" or "leader".
  std::string proof(std::string_view secret, std::string_view role) const;
  bool accepts(std::string_view secret, std::string_view role, std::string_view given) const;
};

// bench_secret.cpp
inline constexpr const char* kSecretVariable = "RAILYARD_BENCH_SECRET";
Result<std::string> read_secret();
std::string make_nonce();

inline constexpr std::size_t kMostRails = 256;
inline constexpr double kMostSeconds = 86400;

struct Host {
  std::string name;  // Unique.
  std::string version;
  probe::Gauge::Description nics;
};

struct End {
  std::size_t host;
  std::size_t rail;
  auto operator<=>(const End&) const = default;
};

// A rail between two hosts.
struct Link {
  std::array<End, 2> ends;
  std::array<probe::Gauge::Figures, 2> from{};  // Each end's writes to the other.
  bool is_tried = false;                        // By two processes that both lasted.
  std::string error{};
  std::optional<std::size_t> culprit{};  // The end whose NIC could not even be opened.

  bool is_measured() const { return is_tried && error.empty(); }
  double gbps() const { return std::min(from[0].gbps, from[1].gbps); }
  double latency_us() const { return std::min(from[0].latency_us, from[1].latency_us); }
};

struct Suspect {
  std::string host;
  std::string rail;  // Empty for the whole host.
  auto operator<=>(const Suspect&) const = default;
};

struct Outcome {
  std::vector<Host> hosts;
  std::vector<Link> links;
  probe::Findings findings;
  std::vector<Suspect> suspects;

  void blame_host(const std::string& name, const std::string& what) {
    findings.push_back({"host", probe::Finding::Verdict::failure, name + what});
    suspects.push_back({name, ""});
  }
};

// bench_member.cpp. It ends the process, since libfabric's clean-up may wait for a dead rail.
[[noreturn]] void serve(Channel leader, const BenchOptions& options, const std::optional<Rank>& rank, bool prints);

// bench_leader.cpp
Status lead(Socket listener, const BenchOptions& options, const std::optional<Rank>& rank);

// bench_plan.cpp. Leaves out, with a finding, the hosts that cannot reach the others, and links the rest in a ring.
void plan(Outcome& outcome);

// bench_verdict.cpp
std::vector<bool> slow_links(const Outcome& outcome, const BenchOptions& options);
void judge(Outcome& outcome, const BenchOptions& options);
std::string report(const Outcome& outcome, const BenchOptions& options, bool json);

}  // namespace railyard::cli::bench
