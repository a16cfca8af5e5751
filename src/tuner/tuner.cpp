#include "tuner/tuner.hpp"

#include <algorithm>
#include <bit>
#include <set>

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

// The position of the last size that is not above `bytes`. The first one is 0.
std::size_t last_up_to(const std::vector<std::uint64_t>& sizes, std::uint64_t bytes) {
  std::size_t last = 0;
  for (std::size_t count = sizes.size(); count > 1; count -= count / 2) {
    last = sizes[last + count / 2] <= bytes ? last + count / 2 : last;
  }
  return last;
}

// Between two sizes a time is close to a straight line: a latency, and a cost for each byte.
std::optional<double> time_at(const std::vector<Point>& points, std::uint64_t bytes) {
  const auto high = std::ranges::lower_bound(points, bytes, {}, &Point::bytes);
  if (high == points.end() || bytes < points.front().bytes) return std::nullopt;
  if (high->bytes == bytes) return high->us;
  const Point& low = high[-1];
  return low.us +
         (high->us - low.us) * static_cast<double>(bytes - low.bytes) / static_cast<double>(high->bytes - low.bytes);
}

// NCCL's own number of channels comes first among `runs`, and stays unless another is clearly faster.
Costs measured_at(const std::vector<const Series*>& runs, std::uint64_t bytes) {
  Costs best;
  for (const Series* series : runs) {
    const std::optional<double> us = time_at(series->points, bytes);
    const std::size_t at = position_of(series->candidate);
    if (!us || (has(best.measured, at) && *us * kMeasuredMargin >= best.us[at])) continue;
    best.measured |= 1U << at;
    best.us[at] = static_cast<float>(*us);
    best.channels[at] = static_cast<std::uint8_t>(series->channels);
  }
  return best;
}

bool is_clearly_faster(const Query& query, const Costs& costs, std::size_t one, std::size_t rival) {
  const bool measured = has(costs.measured, one) && has(costs.measured, rival) && query.pipelined <= 1;
  return costs.us[one] * (measured ? kMeasuredMargin : kEstimatedMargin) < costs.us[rival];
}

}  // namespace

Tuner::Tuner(const Profile* profile, Job job, platform::Ordering ordering) : job_(job), ordering_(ordering) {
  safe_ = set_of([&](std::size_t at) { return is_safe(kCandidates[at]); });
  const Profile empty;
  if (profile == nullptr || job.nodes < 2 || job.ranks < job.nodes) profile = &empty;
  for (const Curve& curve : profile->curves) {
    Plan& plan = plans_[static_cast<std::size_t>(curve.collective)];
    plan.modelled |= 1U << position_of(curve.candidate);
    plan.timings[position_of(curve.candidate)] = timing_of(curve, profile->rails, job);
  }
  for (std::size_t number = 0; number < kCollectives; ++number) {
    const auto collective = static_cast<Collective>(number);
    std::vector<const Series*> runs;
    for (const Series& series : profile->measured) {
      if (series.collective == collective && series.job == job) runs.push_back(&series);
    }
    add_stretches(plans_[number], std::move(runs));
    std::ranges::copy_if(profile->pins, std::back_inserter(plans_[number].pins), [&](const Pin& pin) {
      return pin.collective.value_or(collective) == collective && job.nodes >= pin.min_nodes &&
             job.nodes <= pin.max_nodes && (pin.ranks_per_node == 0 || pin.ranks_per_node * job.nodes == job.ranks) &&
             (kImplemented[number] & set_of([&](std::size_t at) { return pin.allows(kCandidates[at]); })) != 0;
    });
  }
}

Tuner::Stretch& Tuner::add_stretch(Plan& plan, std::uint64_t first_size) {
  plan.first_sizes.push_back(first_size);
  Stretch& stretch = plan.stretches.emplace_back();
  stretch.start.known = plan.modelled;
  for (std::size_t at = 0; at < kNone; ++at) {
    const Timing& timing = plan.timings[at];
    const double start = timing.latency_us + timing.byte_us * static_cast<double>(first_size);
    stretch.start.us[at] = has(plan.modelled, at) ? static_cast<float>(start) : -1;
    stretch.root[at] = static_cast<float>(timing.fill_us);
    stretch.slope[at] = static_cast<float>(timing.byte_us);
  }
  return stretch;
}

// Each measured size is a stretch, and so are the sizes up to the next. The model fills in what was not measured.
void Tuner::add_stretches(Plan& plan, std::vector<const Series*> runs) {
  std::ranges::sort(runs, {}, &Series::channels);
  std::set<std::uint64_t> sizes;
  for (const Series* series : runs)
    std::ranges::transform(series->points, std::inserter(sizes, sizes.end()), &Point::bytes);

  const auto add_line = [&](std::uint64_t first_size, std::uint64_t low, std::uint64_t high) {
    const Costs below = measured_at(runs, low);
    const Costs above = measured_at(runs, high);
    Stretch& stretch = add_stretch(plan, first_size);
    stretch.start.known |= stretch.start.measured = below.measured & above.measured;
    for (std::size_t at = 0; at < kNone; ++at) {
      if (!has(stretch.start.measured, at)) continue;
      stretch.root[at] = 0;
      stretch.slope[at] = high == low ? 0 : (above.us[at] - below.us[at]) / static_cast<float>(high - low);
      stretch.start.us[at] = below.us[at] + stretch.slope[at] * static_cast<float>(first_size - low);
      stretch.start.channels[at] = below.channels[at] == above.channels[at] ? below.channels[at] : 0;
    }
  };
  add_stretch(plan, 0);
  for (auto size = sizes.begin(); size != sizes.end(); ++size) {
    add_line(*size, *size, *size);
    add_line(*size + 1, *size, std::next(size) == sizes.end() ? UINT64_MAX : *std::next(size));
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

Costs Tuner::costs(const Query& query) const {
  const Plan& plan = plans_[static_cast<std::size_t>(query.collective)];
  const std::size_t number = last_up_to(plan.first_sizes, query.bytes);
  const Stretch& stretch = plan.stretches[number];
  const auto beyond = static_cast<float>(query.bytes - plan.first_sizes[number]);
  const float root = std::sqrt(static_cast<float>(query.bytes));
  Times us;
  for (std::size_t at = 0; at < kNone; ++at)
    us[at] = stretch.start.us[at] + stretch.root[at] * root + stretch.slope[at] * beyond;
  Costs costs = stretch.start;
  costs.us = us;
  for (std::size_t at = 0; query.pipelined > 1 && at < kNone; ++at) {
    const int more = latencies_paid(kCandidates[at].algorithm, query.pipelined) - 1;
    costs.us[at] += static_cast<float>(more * plan.timings[at].latency_us);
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
