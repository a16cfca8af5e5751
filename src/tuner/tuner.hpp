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
  const char* explanation() const { return kExplanations[static_cast<std::size_t>(reason)]; }

  static constexpr std::array kExplanations{"left to NCCL, for lack of evidence",
                                            "left to NCCL, which agrees",
                                            "left to NCCL, as no other is clearly faster",
                                            "pinned",
                                            "measured to be faster",
                                            "modelled to be faster",
                                            "NCCL's choice is unsafe on this network"};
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
  Timing timing(Collective collective, std::size_t candidate) const {
    return plans_[static_cast<std::size_t>(collective)].timings[candidate];
  }

 private:
  // A range of sizes in which every cost is start + root * sqrt(size) + slope * (size - the range's first size).
  struct Stretch {
    Costs start;
    Times root{};
    Times slope{};
  };
  // All that bears on one collective in this job.
  struct Plan {
    std::array<Timing, kCandidates.size()> timings;
    Set modelled = 0;
    std::vector<std::uint64_t> first_sizes;  // Of each stretch, from 0 up.
    std::vector<Stretch> stretches;
    std::vector<Pin> pins;
  };

  static void add_stretches(Plan& plan, std::vector<const Series*> runs);
  static Stretch& add_stretch(Plan& plan, std::uint64_t first_size);
  Set usable(const Query& query, const Offer& offer) const;

  Job job_;
  platform::Ordering ordering_;
  Set safe_ = 0;
  std::array<Plan, kCollectives> plans_;
};

}  // namespace railyard::tuner
