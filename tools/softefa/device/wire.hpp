// Carries out the work that processes post, by EFA's rules.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <random>
#include <span>

#include "softefa/device/objects.hpp"

namespace softefa {

struct Behaviour {
  bool reorders = true;
  bool keeps_lines_in_order = false;
  std::uint64_t seed = 1;
  Clock::duration timeout = std::chrono::milliseconds(200);  // Until a NIC that does not answer is an error.
};

struct Counters {
  std::uint64_t sends = 0;
  std::uint64_t low_latency_sends = 0;
  std::uint64_t inline_sends = 0;
  std::uint64_t writes = 0;
  std::uint64_t low_latency_writes = 0;
  std::uint64_t unsolicited_writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t not_ready = 0;
  std::uint64_t errors = 0;
  std::uint64_t overruns = 0;
};

class Wire {
 public:
  // One of so many wires.
  struct Share {
    unsigned number;
    unsigned count;
  };

  Wire(Objects& objects, Behaviour behaviour, Share share = {0, 1})
      : objects_(objects), behaviour_(behaviour), share_(share), random_(behaviour.seed) {}

  // Takes new work from the rings and does a little. False if nothing can be done now.
  bool work();
  // When something next can, unless more is posted.
  std::optional<Clock::time_point> next_time() const;

  bool drops_all = false;  // As a security group with no rule does.
  Counters counters;

 private:
  struct Part {
    std::uint32_t offset;
    std::uint32_t length;
  };
  struct Transfer {
    Id owner;
    Work work;
    std::vector<Part> parts{};  // Those still to be placed.
    bool has_begun = false;
    bool is_ghost = false;
    bool has_been_paced = false;
    bool has_failed = false;  // It has had its completion, and lands all the same.
    unsigned refusals = 0;
    std::optional<Clock::time_point> unanswered_since{};
  };
  struct Route {
    Endpoint* from;
    Endpoint* to;
  };
  struct Lagging {
    Id key;
    std::uint64_t address;
    std::vector<std::byte> bytes;
  };
  // It is over, or it goes on after a delay.
  using Outcome = std::optional<Clock::duration>;

  void fetch();
  void schedule(Transfer transfer, Clock::duration delay);
  Outcome step(Transfer& transfer);
  Status check_locally(const Endpoint& from, const Work& work) const;
  Outcome cross(Transfer& transfer, Endpoint& from, Nic& to);
  static Outcome pace(Transfer& transfer, Nic& from, Nic& to);
  Outcome deliver_packet(Transfer& transfer, Route route);
  Outcome move_bytes(Transfer& transfer, Route route);
  Status move_part(Transfer& transfer, Route route);
  std::optional<Work> take_receive(const Endpoint& endpoint);
  Outcome refuse_for_now(Transfer& transfer, const Endpoint& from);
  std::vector<Part> cut(const Work& work, bool twice);
  void refuse_if_shared() const;
  bool load(const Segment& segment, std::uint32_t offset, std::span<std::byte> bytes) const;
  void store(const Segment& segment, std::uint32_t offset, std::span<const std::byte> bytes, bool in_order);
  void release_lagging(const Nic& nic);
  void announce(const Transfer& transfer, Route route, Verb verb, std::optional<std::uint64_t> cookie, Status status,
                std::uint64_t place = 0);
  Outcome finish(Transfer& transfer, Status status);
  void push(Id queue, const Completion& completion);

  Objects& objects_;
  const Behaviour behaviour_;
  const Share share_;
  std::mt19937_64 random_;
  std::set<std::pair<const Nic*, const Nic*>> answered_;  // Who has heard from whom.
  std::deque<Transfer> ready_;
  std::multimap<Clock::time_point, Transfer> waiting_;
  std::uint64_t endpoint_changes_ = 0;
  std::vector<std::pair<Id, Endpoint*>> own_;  // Its share as of then, so that more threads do not slow each one.
  std::vector<std::pair<Id, Endpoint*>> busy_;
  std::vector<std::byte> buffer_;
  std::map<const Nic*, std::vector<Lagging>> lagging_;
};

}  // namespace softefa
