// The choice of algorithm and protocol for one communicator. It is a pure function of the profile, the job and the
// query, and every rank has the same of those.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "platform/protocols.hpp"
#include "tuner/model.hpp"

namespace railyard::tuner {

// How many times faster than NCCL's own choice another must be, to replace it.
inline constexpr double kMeasuredMargin = 1.03;
inline constexpr double kEstimatedMargin = 1.3;

struct Query {
  Collective collective;
  std::uint64_t bytes;
  int pipelined = 1;
};

// Candidates are known by their position in kCandidates.
using Set = unsigned;  // A bit for each.
using Times = std::array<float, kCandidates.size()>;

constexpr bool has(Set set, std::size_t candidate) { return (set >> candidate & 1) != 0; }

struct Costs {
  Times us{};  // -1 if it is not known.
  Set known = 0;
  Set measured = 0;                                         // The other known ones are modelled.
  std::array<std::uint8_t, kCandidates.size()> channels{};  // With which each was measured, or 0.
};

// What NCCL has to say.
struct Offer {
  static constexpr std::size_t kOther = kCandidates.size();        // Its choice is none of the candidates.
  static constexpr std::size_t kUnknown = kCandidates.size() + 1;  // The old interfaces do not tell.

  Set allowed = 0;
  Times us{};  // Its own estimates of those.
  std::size_t choice = kUnknown;
};

struct Decision {
  enum class Reason : std::uint8_t { no_evidence, agreed, too_close, pinned, measured, modelled, safer };

  Reason reason = Reason::no_evidence;
  std::size_t choice = Offer::kUnknown;
  int channels = 0;
  std::size_t winner = Offer::kOther;  // The fastest, by whatever margin.

  bool overrides() const { return reason >= Reason::pinned; }
  const char* explanation() const;
};

class Tuner {
 public:
  // With no profile, or on one node, it has no evidence for anything.
  Tuner(const Profile* profile, Job job, platform::Ordering ordering);

  // None of these allocates. The collective is one that has a name.
  Costs costs(const Query& query) const;
  Decision decide(const Query& query, const Costs& costs, const Offer& offer) const;
  const Pin* pin_for(Collective collective, std::uint64_t bytes) const;

  bool is_safe(Candidate candidate) const;
  Timing timing(Collective collective, std::size_t candidate) const;

 private:
  // All that bears on one collective in this job.
  struct Plan {
    Set modelled = 0;
    Times latency_us{-1, -1, -1, -1, -1, -1, -1, -1};
    Times fill_us{};
    Times byte_us{};
    std::vector<std::uint64_t> sizes;  // Every one that was measured.
    std::vector<Costs> measured;       // For each of them.
    std::vector<Pin> pins;
  };

  void add_measurements(const Profile& profile, Collective collective);
  Set usable(const Query& query, const Offer& offer) const;

  Job job_;
  platform::Ordering ordering_;
  Set safe_ = 0;
  std::array<Plan, kCollectives> plans_;
};

}  // namespace railyard::tuner
