#include "tuner/tuner.hpp"

#include "tuner/choices.hpp"

namespace railyard::tuner {
namespace {

using Reason = Decision::Reason;

constexpr std::size_t kNone = kCandidates.size();

template <class Predicate>
constexpr Set set_of(Predicate holds) {
  Set set = 0;
#pragma GCC unroll 8
  for (std::size_t at = 0; at < kCandidates.size(); ++at) set |= static_cast<Set>(holds(at)) << at;
  return set;
}

constexpr unsigned kRings = set_of([](std::size_t at) { return kCandidates[at].algorithm == Algorithm::ring; });

constexpr auto kImplemented = [] {
  std::array<unsigned, kCollectives> sets{};
  for (std::size_t number = 0; number < kCollectives; ++number) {
    sets[number] = set_of([&](std::size_t at) { return implements(kCandidates[at], static_cast<Collective>(number)); });
  }
  return sets;
}();

// Where any was measured, the model has no say.
std::size_t winner(Set set, const Costs& costs) {
  return cheapest(set & ((set & costs.measured) != 0 ? costs.measured : costs.known), costs.us);
}

// What a pin leaves open is chosen by the same order of evidence.
std::size_t best_of_pinned(Set pinned, const Costs& costs, const Offer& offer, const Rule& rule) {
  if ((pinned & costs.measured) == 0 && has(pinned, rule.recorded)) return rule.recorded;
  const std::size_t ours = winner(pinned, costs);
  return ours != kNone ? ours : cheapest(pinned, offer.us);
}

}  // namespace

Tuner::Tuner(const Layers& layers, Job job, platform::Ordering ordering) : job_(job), ordering_(ordering) {
  safe_ = set_of([&](std::size_t at) { return is_safe(kCandidates[at]); });
  if (job.nodes < 2 || job.ranks < job.nodes) return;
  for (std::size_t number = 0; number < kCollectives; ++number)
    plans_[number] = make_plan(layers, static_cast<Collective>(number), job);
}

bool Tuner::is_safe(Candidate candidate) const {
  using platform::Ordering;
  return candidate.protocol == Protocol::simple ||
         ordering_ >= (candidate.protocol == Protocol::ll ? Ordering::words : Ordering::lines);
}

Set Tuner::usable(const Query& query, const Offer& offer) const {
  const Set set = offer.allowed & safe_ & kImplemented[static_cast<std::size_t>(query.collective)];
  // A ring of more than 8 ranks loses precision in fp8. NCCL says so only by making its costs 1,024 times as high.
  constexpr float kPenaltyShows = 128;
  if (job_.ranks <= 8 || offer.choice >= kNone || has(kRings, offer.choice)) return set;
  const std::size_t ring = cheapest(offer.allowed & kRings, offer.us);
  return ring != kNone && offer.us[ring] > kPenaltyShows * offer.us[offer.choice] ? set & ~kRings : set;
}

// Whether measurements or the model find a candidate of `set` that is clearly faster than NCCL's choice.
Decision Tuner::by_times(const Query& query, const Costs& costs, const Offer& offer, Set set, const Rule& rule) const {
  const Plan& plan = plan_for(query.collective);
  const std::size_t best = winner(set, costs);
  if (best == kNone || offer.choice == Offer::kOther) return {Reason::no_evidence, offer.choice};
  if (best == offer.choice) return {Reason::agreed, best};

  // Not knowing NCCL's choice, the winner has to beat whichever that may be.
  Set rivals = offer.choice == Offer::kUnknown ? set & ~(1U << best) : offer.choice < kNone ? 1U << offer.choice : 0;
  if ((rivals & ~safe_) != 0) return {Reason::safer, best};
  const bool is_measured = has(costs.measured, best);
  if (is_measured && plan.counts_beaten) rivals &= ~costs.beaten;
  // A time may step anywhere between two sizes, as at the eager limit, so NCCL's choice must have lost at both.
  if (plan.counts_beaten && (rivals & costs.unbeaten) != 0) return {Reason::too_close, offer.choice};
  if ((rivals & ~costs.known) != 0) return {Reason::no_evidence, offer.choice};

  const std::size_t rival = cheapest(rivals, costs.us);
  double margin = kEstimatedMargin;
  if (is_measured) {
    if (has(costs.measured, rival) && query.pipelined <= 1) margin = kMeasuredMargin;
  } else if (((rivals | 1U << best) & plan.needs_support) != 0) {
    // One side must have chosen the winner, and neither what NCCL would.
    if (!has(rule.neighbours, best) || (rule.neighbours & rivals) != 0) return {Reason::no_evidence, offer.choice};
    if (!plan.is_below) margin = kSupportedMargin;
  }
  if (rival != kNone && costs.us[best] * margin >= costs.us[rival]) return {Reason::too_close, offer.choice};
  return {is_measured ? Reason::measured : Reason::modelled, best};
}

[[gnu::flatten]] Decision Tuner::decide(const Query& query, const Costs& costs, const Offer& offer) const {
  const Plan& plan = plan_for(query.collective);
  const Rule& rule = plan.rule_at(query.bytes);
  const Set set = usable(query, offer);
  const bool is_measured = (set & costs.measured) != 0;
  const Pin* pin = plan.pin_of(rule, is_measured);
  const auto decided = [&](Reason reason, std::size_t choice) {
    if (has(offer.uncertain, choice))
      return Decision{Reason::uncertain, offer.choice, pin != nullptr ? pin->channels : 0};
    const int usual = choice >= kNone                                           ? 0
                      : choice == rule.recorded && !has(costs.measured, choice) ? rule.channels
                                                                                : costs.channels[choice];
    return Decision{reason, choice, pin != nullptr && pin->channels != 0 ? pin->channels : usual};
  };

  if (pin != nullptr && (pin->algorithm || pin->protocol)) {
    const Set pinned = set & ~offer.uncertain & set_of([&](std::size_t at) { return pin->allows(kCandidates[at]); });
    if (pinned != 0) return decided(Reason::pinned, best_of_pinned(pinned, costs, offer, rule));
    pin = nullptr;
  }

  const bool has_recorded = has(is_measured ? set & ~costs.beaten : set, rule.recorded);
  if (has_recorded && !is_measured) return decided(Reason::recorded, rule.recorded);
  const Decision timed = by_times(query, costs, offer, set, rule);
  // Measurements that leave out NCCL's choice say nothing for it.
  const bool is_open = !timed.overrides() && offer.choice <= kNone && !has(costs.measured, offer.choice);
  return has_recorded && is_open ? decided(Reason::recorded, rule.recorded) : decided(timed.reason, timed.choice);
}

const char* Tuner::explanation(Collective collective, Reason reason) const {
  static constexpr std::array kTexts{"left to NCCL, for lack of evidence",
                                     "left to NCCL, which agrees",
                                     "left to NCCL, as no other is clearly faster",
                                     "left to NCCL, which may have ruled out the best",
                                     "pinned",
                                     "measured to be faster",
                                     "",
                                     "modelled to be faster",
                                     "NCCL's choice is unsafe on this network"};
  return reason == Reason::recorded ? plan_for(collective).recorded_name.c_str()
                                    : kTexts[static_cast<std::size_t>(reason)];
}

std::uint64_t Tuner::chunk_bytes(const Query& query, Candidate candidate, std::uint64_t channel_bytes) const {
  const Plan& plan = plan_for(query.collective);
  const bool is_measured = costs(query).measured != 0;
  const Pin* pin = plan.pin_of(plan.rule_at(query.bytes), is_measured);
  if (pin != nullptr && pin->chunk_bytes != 0 && pin->allows(candidate)) return pin->chunk_bytes;
  const std::size_t at = position_of(candidate);
  return at == kNone || is_measured ? 0 : range_at(plan.chunks[at], channel_bytes).amount;
}

}  // namespace railyard::tuner
