#include "tuner/tuner.hpp"

#include <algorithm>
#include <bit>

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

// The first among equals, or kNone. Times that are not negative have their bits in the same order, and taking the
// least of integers needs no branch, which queries of varying sizes would mispredict.
std::size_t cheapest(Set set, const Times& us) {
  std::uint64_t lowest = std::uint64_t{UINT32_MAX} << 32 | kNone;
  for (; set != 0; set &= set - 1) {
    const auto at = static_cast<unsigned>(std::countr_zero(set));
    lowest = std::min(lowest, std::uint64_t{std::bit_cast<std::uint32_t>(us[at])} << 32 | at);
  }
  return lowest & UINT32_MAX;
}

// Where any was measured, the model has no say.
std::size_t winner(Set set, const Costs& costs) {
  return cheapest(set & ((set & costs.measured) != 0 ? costs.measured : costs.known), costs.us);
}

// The position of the first size that is not below `bytes`. There is one.
std::size_t first_from(const std::vector<std::uint64_t>& sizes, std::uint64_t bytes) {
  std::size_t first = 0;
  for (std::size_t count = sizes.size(); count > 1; count -= count / 2) {
    first += static_cast<std::size_t>(sizes[first + count / 2 - 1] < bytes) * (count / 2);
  }
  return first;
}

// Between two sizes a time is close to a straight line: a latency, and a cost for each byte.
double share_between(std::uint64_t bytes, std::uint64_t low, std::uint64_t high) {
  return high == low ? 0 : static_cast<double>(bytes - low) / static_cast<double>(high - low);
}

std::optional<double> time_at(const std::vector<Point>& points, std::uint64_t bytes) {
  const auto high = std::ranges::lower_bound(points, bytes, {}, &Point::bytes);
  if (high == points.end() || bytes < points.front().bytes) return std::nullopt;
  const auto low = high->bytes == bytes ? high : high - 1;
  return low->us + (high->us - low->us) * share_between(bytes, low->bytes, high->bytes);
}

bool is_clearly_faster(const Query& query, const Costs& costs, std::size_t one, std::size_t rival) {
  const bool measured = has(costs.measured, one) && has(costs.measured, rival) && query.pipelined <= 1;
  return costs.us[one] * (measured ? kMeasuredMargin : kEstimatedMargin) < costs.us[rival];
}

}  // namespace

const char* Decision::explanation() const {
  constexpr std::array kTexts{"left to NCCL, for lack of evidence",
                              "left to NCCL, which agrees",
                              "left to NCCL, as no other is clearly faster",
                              "pinned",
                              "measured to be faster",
                              "modelled to be faster",
                              "NCCL's choice could tear on this network"};
  return kTexts[static_cast<std::size_t>(reason)];
}

Tuner::Tuner(const Profile* profile, Job job, platform::Ordering ordering) : job_(job), ordering_(ordering) {
  safe_ = set_of([&](std::size_t at) { return is_safe(kCandidates[at]); });
  if (profile == nullptr || job.nodes < 2 || job.ranks < job.nodes) return;
  for (const Curve& curve : profile->curves) {
    Plan& plan = plans_[static_cast<std::size_t>(curve.collective)];
    const std::size_t at = position_of(curve.candidate);
    const Timing timing = timing_of(curve, profile->rails, job);
    plan.modelled |= 1U << at;
    plan.latency_us[at] = static_cast<float>(timing.latency_us);
    plan.fill_us[at] = static_cast<float>(timing.fill_us);
    plan.byte_us[at] = static_cast<float>(timing.byte_us);
  }
  for (std::size_t number = 0; number < kCollectives; ++number) {
    const auto collective = static_cast<Collective>(number);
    add_measurements(*profile, collective);
    std::ranges::copy_if(profile->pins, std::back_inserter(plans_[number].pins), [&](const Pin& pin) {
      return pin.collective.value_or(collective) == collective && job.nodes >= pin.min_nodes &&
             job.nodes <= pin.max_nodes && (pin.ranks_per_node == 0 || pin.ranks_per_node * job.nodes == job.ranks) &&
             (kImplemented[number] & set_of([&](std::size_t at) { return pin.allows(kCandidates[at]); })) != 0;
    });
  }
}

void Tuner::add_measurements(const Profile& profile, Collective collective) {
  Plan& plan = plans_[static_cast<std::size_t>(collective)];
  std::vector<const Series*> runs;
  for (const Series& series : profile.measured) {
    if (series.collective != collective || series.job != job_) continue;
    runs.push_back(&series);
    std::ranges::transform(series.points, std::back_inserter(plan.sizes), &Point::bytes);
  }
  std::ranges::sort(plan.sizes);
  plan.sizes.erase(std::unique(plan.sizes.begin(), plan.sizes.end()), plan.sizes.end());
  plan.measured.resize(plan.sizes.size());

  // NCCL's own number of channels comes first, and stays unless another is clearly faster.
  std::ranges::sort(runs, {}, &Series::channels);
  for (const Series* series : runs) {
    for (std::size_t size = 0; size < plan.sizes.size(); ++size) {
      const std::optional<double> us = time_at(series->points, plan.sizes[size]);
      Costs& best = plan.measured[size];
      const std::size_t at = position_of(series->candidate);
      if (!us || (has(best.measured, at) && *us * kMeasuredMargin >= best.us[at])) continue;
      best.measured |= 1U << at;
      best.us[at] = static_cast<float>(*us);
      best.channels[at] = static_cast<std::uint8_t>(series->channels);
    }
  }
}

bool Tuner::is_safe(Candidate candidate) const {
  using platform::Ordering;
  return candidate.protocol == Protocol::simple ||
         ordering_ >= (candidate.protocol == Protocol::ll ? Ordering::words : Ordering::lines);
}

const Pin* Tuner::pin_for(Collective collective, std::uint64_t bytes) const {
  for (const Pin& pin : plans_[static_cast<std::size_t>(collective)].pins) {
    if (bytes >= pin.min_bytes && bytes <= pin.max_bytes) return &pin;
  }
  return nullptr;
}

Timing Tuner::timing(Collective collective, std::size_t candidate) const {
  const Plan& plan = plans_[static_cast<std::size_t>(collective)];
  return {plan.latency_us[candidate], plan.fill_us[candidate], plan.byte_us[candidate]};
}

Costs Tuner::costs(const Query& query) const {
  const Plan& plan = plans_[static_cast<std::size_t>(query.collective)];
  const auto bytes = static_cast<float>(query.bytes);
  const float root = std::sqrt(bytes);
  Costs costs;
  costs.known = plan.modelled;
  for (std::size_t at = 0; at < kNone; ++at)
    costs.us[at] = plan.latency_us[at] + plan.fill_us[at] * root + plan.byte_us[at] * bytes;

  if (!plan.sizes.empty() && query.bytes >= plan.sizes.front() && query.bytes <= plan.sizes.back()) {
    const std::size_t high = first_from(plan.sizes, query.bytes);
    const std::size_t low = high - static_cast<std::size_t>(plan.sizes[high] != query.bytes);
    const auto share = static_cast<float>(share_between(query.bytes, plan.sizes[low], plan.sizes[high]));
    const Costs& below = plan.measured[low];
    const Costs& above = plan.measured[high];
    costs.measured = below.measured & above.measured;
    costs.known |= costs.measured;
    for (Set left = costs.measured; left != 0; left &= left - 1) {
      const int at = std::countr_zero(left);
      costs.us[at] = below.us[at] + (above.us[at] - below.us[at]) * share;
      costs.channels[at] = below.channels[at] * static_cast<int>(below.channels[at] == above.channels[at]);
    }
  }

  for (std::size_t at = 0; query.pipelined > 1 && at < kNone; ++at) {
    if (!has(plan.modelled, at)) continue;
    costs.us[at] +=
        static_cast<float>(latencies_paid(kCandidates[at].algorithm, query.pipelined) - 1) * plan.latency_us[at];
  }
  return costs;
}

Set Tuner::usable(const Query& query, const Offer& offer) const {
  const Set set = offer.allowed & safe_ & kImplemented[static_cast<std::size_t>(query.collective)];
  // A ring of more than 8 ranks loses precision in fp8. NCCL says so only by making its costs 1,024 times as high.
  constexpr float kPenaltyShows = 128;
  if (job_.ranks <= 8 || offer.choice >= kNone || has(kRings, offer.choice)) return set;
  const std::size_t ring = cheapest(offer.allowed & kRings, offer.us);
  return ring != kNone && offer.us[ring] > kPenaltyShows * offer.us[offer.choice] ? set & ~kRings : set;
}

[[gnu::flatten]] Decision Tuner::decide(const Query& query, const Costs& costs, const Offer& offer) const {
  const Set set = usable(query, offer);
  const Pin* pin = pin_for(query.collective, query.bytes);
  const std::size_t best = winner(set, costs);
  const auto decided = [&](Reason reason, std::size_t choice) {
    const bool pins_channels = pin != nullptr && pin->channels != 0;
    return Decision{reason, choice, pins_channels ? pin->channels : choice < kNone ? costs.channels[choice] : 0, best};
  };

  if (pin != nullptr && (pin->algorithm || pin->protocol)) {
    if (const Set pinned = set & set_of([&](std::size_t at) { return pin->allows(kCandidates[at]); }); pinned != 0) {
      const std::size_t ours = winner(pinned, costs);
      return decided(Reason::pinned, ours != kNone ? ours : cheapest(pinned, offer.us));
    }
    pin = nullptr;
  }

  if (best == kNone || offer.choice == Offer::kOther) return decided(Reason::no_evidence, offer.choice);
  if (best == offer.choice) return decided(Reason::agreed, best);

  // Not knowing NCCL's choice, the winner has to beat whichever that may be.
  const Set rivals = offer.choice == Offer::kUnknown ? set & ~(1U << best) : 1U << offer.choice;
  if ((rivals & ~safe_) != 0) return decided(Reason::safer, best);
  if ((rivals & ~costs.known) != 0) return decided(Reason::no_evidence, offer.choice);
  const std::size_t rival = cheapest(rivals, costs.us);
  if (rival != kNone && !is_clearly_faster(query, costs, best, rival)) {
    return decided(Reason::too_close, offer.choice);
  }
  return decided(has(costs.measured, best) ? Reason::measured : Reason::modelled, best);
}

}  // namespace railyard::tuner
