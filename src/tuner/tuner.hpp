// The choice of algorithm and protocol for one communicator. It is a pure function of the profile, the job and the
// query, and every rank has the same of those.
#pragma once

#include <array>
#include <cstdint>

#include "platform/protocols.hpp"
#include "tuner/plan.hpp"

namespace railyard::tuner {

// How many times faster than NCCL's own choice the model must find another, to replace it. The narrower margin holds
// between recorded choices, which support the model from both sides.
inline constexpr double kSupportedMargin = 1.1;
inline constexpr double kEstimatedMargin = 1.3;

struct Query {
  Collective collective;
  std::uint64_t bytes;
  int pipelined = 1;
};

// What NCCL has to say.
struct Offer {
  static constexpr std::size_t kOther = kCandidates.size();        // Its choice is none of the candidates.
  static constexpr std::size_t kUnknown = kCandidates.size() + 1;  // The old interfaces do not tell.
  static constexpr std::size_t kWorst = kCandidates.size() + 2;    // Asks what would replace a choice that is far off.

  Set allowed = 0;
  Times us{};  // Its own estimates of those.
  std::size_t choice = kUnknown;
  Set uncertain = 0;  // Those of the allowed that it may have ruled out without telling. Only NCCL can choose them.
};

struct Decision {
  enum class Reason : std::uint8_t {
    no_evidence,
    agreed,
    too_close,
    uncertain,
    pinned,
    measured,
    recorded,
    modelled,
    safer
  };

  Reason reason = Reason::no_evidence;
  std::size_t choice = Offer::kUnknown;
  int channels = 0;

  bool overrides() const { return reason >= Reason::pinned; }
};

class Tuner {
 public:
  // With no profile, or on one node, it has no evidence for anything.
  Tuner(const Layers& layers, Job job, platform::Ordering ordering);

  // None of these allocates. The collective is one that has a name.
  Costs costs(const Query& query) const { return plan_for(query.collective).costs.at(query.bytes, query.pipelined); }
  Decision decide(const Query& query, const Costs& costs, const Offer& offer) const;
  const char* explanation(Collective collective, Decision::Reason reason) const;
  // For a channel that carries `channel_bytes` of the query's, or 0 to leave it to NCCL.
  std::uint64_t chunk_bytes(const Query& query, Candidate candidate, std::uint64_t channel_bytes) const;

  bool is_safe(Candidate candidate) const;
  Timing timing(Collective collective, std::size_t candidate) const {
    return plan_for(collective).costs.timing(candidate);
  }

 private:
  const Plan& plan_for(Collective collective) const { return plans_[static_cast<std::size_t>(collective)]; }
  Set usable(const Query& query, const Offer& offer) const;
  Decision by_times(const Query& query, const Costs& costs, const Offer& offer, Set set, const Rule& rule) const;

  Job job_;
  platform::Ordering ordering_;
  Set safe_ = 0;
  std::array<Plan, kCollectives> plans_;
};

}  // namespace railyard::tuner
