// A whole simulated job, drawn from one seed: processes, connections, weather, and the order in which all of them act.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "sim/faults.hpp"
#include "sim/flow.hpp"

namespace railyard::sim {

enum class Trouble {
  none,   // Every end closes when it is done, and a process exits as soon as it may.
  pause,  // One process also stops for longer than any timeout.
  kill,   // One process dies.
  abort,  // Some ends free their memory and close with requests in flight.
  nic,    // Without failover, one NIC goes silent or dies, for good.
  queue,  // With failover, one rail's completion queue fails, for good.
};

// With failover, jobs are short and their NICs fail and heal.
enum class Failover : bool { off, on };

// What a job exercised, so that a test can tell that its seeds reach the cases it is about.
struct Coverage {
  std::map<wire::Type, std::size_t> packets;
  std::size_t parked_or_early = 0;
  std::size_t wraps = 0;
  std::size_t gathered = 0;
  std::size_t tagged = 0;
  std::size_t failed_ends = 0;
  std::size_t shutdowns = 0;
};

class Job {
 public:
  Job(std::uint64_t seed, Trouble trouble, Coverage& coverage, Failover failover = Failover::off);

  // Throws at the first broken invariant.
  void run();
  Network& network() { return network_; }

 private:
  void add_nodes(std::uint64_t seed);
  void act();
  void act_on(Flow& flow, bool sending);
  void act_with_faults();
  void idle_for(transport::Time time);
  void keep_network_going();
  void pass_time(transport::Time time);
  void make_trouble();
  void exit_if_done(Node& node);
  bool is_over() const;
  void check_outcome(const Flow& flow) const;
  void check_teardown();
  void check_packet(const Bytes& packet);

  const Trouble trouble_;
  const bool recovers_;
  Coverage& coverage_;
  Network network_;
  Random& random_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<std::unique_ptr<Flow>> flows_;
  std::optional<Faults> faults_;
  unsigned idle_actions_ = 0;
  std::vector<std::size_t> eager_budgets_;
  unsigned network_percent_;
  unsigned sender_percent_;
  bool exits_;
  transport::Time next_tick_{};
  transport::Time trouble_at_{};
  bool troubled_ = false;
  Node* victim_ = nullptr;
  std::map<std::pair<std::uint64_t, wire::Type>, std::uint32_t> last_counters_;
};

}  // namespace railyard::sim
