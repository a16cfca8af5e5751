#include "tuner/tuner.hpp"

#include <algorithm>
#include <bit>

namespace railyard::tuner {
namespace {

using Basis = Cost::Basis;
using Reason = Decision::Reason;

constexpr std::size_t kNone = kCandidates.size();

template <class Predicate>
constexpr unsigned set_of(Predicate holds) {
  unsigned set = 0;
  for (std::size_t position = 0; position < kCandidates.size(); ++position)
    set |= (holds(position) ? 1U : 0U) << position;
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

// The first among equals, or kNone.
template <class Time>
std::size_t cheapest(unsigned set, Time time) {
  std::size_t best = kNone;
  for (; set != 0; set &= set - 1) {
    const auto position = static_cast<std::size_t>(std::countr_zero(set));
    if (best == kNone || time(position) < time(best)) best = position;
  }
  return best;
}

// Where any was measured, the model has no say.
std::size_t winner(unsigned set, const Costs& costs) {
  const unsigned measured = set & set_of([&](std::size_t at) { return costs[at].basis == Basis::measured; });
  if (measured == 0) set &= set_of([&](std::size_t at) { return costs[at].basis == Basis::model; });
  return cheapest(measured != 0 ? measured : set, [&](std::size_t at) { return costs[at].us; });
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

bool is_clearly_faster(const Query& query, const Cost& cost, const Cost& rival) {
  const bool measured = cost.basis == Basis::measured && rival.basis == Basis::measured && query.pipelined <= 1;
  return cost.us * (measured ? kMeasuredMargin : kEstimatedMargin) < rival.us;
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
    plans_[static_cast<std::size_t>(curve.collective)].timings[position_of(curve.candidate)] =
        timing_of(curve, profile->rails, job);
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
      Cost& best = plan.measured[size][position_of(series->candidate)];
      if (!us || (best.basis == Basis::measured && *us * kMeasuredMargin >= best.us)) continue;
      best = {static_cast<float>(*us), Basis::measured, static_cast<std::uint8_t>(series->channels)};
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

Costs Tuner::costs(const Query& query) const {
  const Plan& plan = plans_[static_cast<std::size_t>(query.collective)];
  const auto bytes = static_cast<double>(query.bytes);
  const double root = std::sqrt(bytes);
  Costs costs{};
  for (std::size_t at = 0; at < costs.size(); ++at) {
    if (plan.timings[at]) costs[at] = {static_cast<float>(plan.timings[at]->at(bytes, root)), Basis::model};
  }

  if (!plan.sizes.empty() && query.bytes >= plan.sizes.front() && query.bytes <= plan.sizes.back()) {
    const auto high = static_cast<std::size_t>(std::ranges::lower_bound(plan.sizes, query.bytes) - plan.sizes.begin());
    const std::size_t low = plan.sizes[high] == query.bytes ? high : high - 1;
    const auto share = static_cast<float>(share_between(query.bytes, plan.sizes[low], plan.sizes[high]));
    for (std::size_t at = 0; at < costs.size(); ++at) {
      const Cost& below = plan.measured[low][at];
      const Cost& above = plan.measured[high][at];
      if (below.basis == Basis::none || above.basis == Basis::none) continue;
      costs[at] = {below.us + (above.us - below.us) * share, Basis::measured,
                   below.channels == above.channels ? below.channels : std::uint8_t{0}};
    }
  }

  for (std::size_t at = 0; query.pipelined > 1 && at < costs.size(); ++at) {
    const int more = latencies_paid(kCandidates[at].algorithm, query.pipelined) - 1;
    if (plan.timings[at]) costs[at].us += static_cast<float>(more * plan.timings[at]->latency_us);
  }
  return costs;
}

Tuner::Set Tuner::usable(const Query& query, const Offer& offer) const {
  Set set = safe_ & kImplemented[static_cast<std::size_t>(query.collective)] &
            set_of([&](std::size_t at) { return offer.us[at] >= 0; });
  // A ring of more than 8 ranks loses precision in fp8. NCCL says so only by making its costs 1,024 times as high.
  constexpr float kPenaltyShows = 128;
  if (job_.ranks > 8 && offer.choice < kNone) {
    const float limit = kPenaltyShows * offer.us[offer.choice];
    set &= ~kRings | set_of([&](std::size_t at) { return offer.us[at] <= limit; });
  }
  return set;
}

Decision Tuner::decide(const Query& query, const Costs& costs, const Offer& offer) const {
  const Set set = usable(query, offer);
  const Pin* pin = pin_for(query.collective, query.bytes);
  const std::size_t best = winner(set, costs);
  const auto decided = [&](Reason reason, std::size_t choice) {
    const bool pins_channels = pin != nullptr && pin->channels != 0;
    return Decision{reason, choice, pins_channels ? pin->channels : choice < kNone ? costs[choice].channels : 0, best};
  };

  if (pin != nullptr && (pin->algorithm || pin->protocol)) {
    if (const Set pinned = set & set_of([&](std::size_t at) { return pin->allows(kCandidates[at]); }); pinned != 0) {
      const std::size_t ours = winner(pinned, costs);
      return decided(Reason::pinned,
                     ours != kNone ? ours : cheapest(pinned, [&](std::size_t at) { return offer.us[at]; }));
    }
    pin = nullptr;
  }

  if (best == kNone || offer.choice == Offer::kOther) return decided(Reason::no_evidence, offer.choice);
  if (best == offer.choice) return decided(Reason::agreed, best);

  // Not knowing NCCL's choice, the winner has to beat whichever that may be.
  const Set rivals = offer.choice == Offer::kUnknown ? set & ~(1U << best) : 1U << offer.choice;
  if ((rivals & ~safe_) != 0) return decided(Reason::safer, best);
  const std::size_t rival = cheapest(rivals, [&](std::size_t at) { return costs[at].us; });
  if (rival != kNone && costs[rival].basis == Basis::none) return decided(Reason::no_evidence, offer.choice);
  if (rival != kNone && !is_clearly_faster(query, costs[best], costs[rival])) {
    return decided(Reason::too_close, offer.choice);
  }
  return decided(costs[best].basis == Basis::measured ? Reason::measured : Reason::modelled, best);
}

}  // namespace railyard::tuner
