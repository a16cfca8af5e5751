// A few simulated ranks that make one-sided operations at random. It throws when one of the rules of docs/gin.md
// breaks.
#pragma once

#include "sim/job.hpp"

namespace railyard::sim {

class RmaJob {
 public:
  // What jobs have met, to show that they are not all trivial.
  struct Coverage {
    std::size_t signals = 0;
    std::size_t signal_packets = 0;
    std::size_t resets = 0;
    std::size_t refusals = 0;
    std::size_t fences = 0;
    std::size_t failures = 0;
  };

  RmaJob(std::uint64_t seed, Trouble trouble, Coverage& coverage, Failover failover = Failover::off);

  Network& network() { return network_; }
  void run();

 private:
  // Each initiator has a word of the first three kinds at each target. The last is shared by all.
  enum Word : std::uint8_t { first, second, resettable, shared, none };
  enum WindowKind : std::uint8_t { inbox, outbox, counters, flags, kWindowKinds };

  struct Step {
    rma::Operation::Kind kind;
    std::size_t size;
    std::size_t offset;  // In the inbox that it fills, and the outbox that it takes from.
    Word word;
    std::uint64_t value;
    transport::Request* request = nullptr;
  };

  // What one rank does to one target.
  struct Script {
    std::vector<Step> steps;
    std::size_t posted = 0;
    std::size_t done = 0;
    std::array<std::size_t, shared> seen{};  // For each word, the steps whose signals the target's kernel has seen.
    std::array<std::uint64_t, resettable> totals{};
    bool has_failed = false;
  };

  struct Window : rma::Window {
    Bytes bytes;
    transport::Memory registration;
    bool is_closed = false;
  };

  struct Rank {
    enum class Stage : std::uint8_t { listening, joined, closing, closed };

    std::unique_ptr<Node> node;
    rma::Group* group = nullptr;
    wire::Handle handle;
    Stage stage = Stage::listening;
    std::array<Window, kWindowKinds> windows;
    unsigned registrations = 0;
    std::vector<Script> scripts;  // By target.
    std::optional<Error> failure;
    bool needs_flushes = false;
    transport::Time closes_at{};
  };

  void add_rank(std::uint64_t seed, std::size_t ranks);
  std::size_t write_scripts();  // Returns the bytes that an inbox needs.
  void make_windows(std::size_t box_bytes);
  void fill_windows();
  static std::size_t offset_of(Word word, std::size_t initiator);
  static std::uint64_t& word_at(Rank& target, Word word, std::size_t initiator);

  void act();
  void act_as(std::size_t number);
  void set_up(std::size_t number);
  void post(std::size_t from, std::size_t to);
  void post_out_of_bounds(std::size_t from, std::size_t to);
  void test(std::size_t from, std::size_t to);
  void close(Rank& rank);
  void pass_time(transport::Time time);
  void make_trouble();

  void watch_words(std::size_t from, std::size_t to);
  void check_bytes(std::size_t from, std::size_t to, const Step& step, bool is_flushed, const char* rule);
  bool is_finished(std::size_t from, std::size_t to) const;
  bool may_close(std::size_t number);
  void check_outcome();

  const Trouble trouble_;
  const bool recovers_;
  Coverage& coverage_;
  Network network_;
  Random& random_;
  const unsigned network_percent_;
  const bool repeats_a_window_;
  std::vector<Rank> ranks_;
  std::optional<Faults> faults_;
  std::optional<std::size_t> victim_;
  std::optional<transport::Time> trouble_at_;
  transport::Time next_tick_{};
  unsigned idle_actions_ = 0;
};

}  // namespace railyard::sim
