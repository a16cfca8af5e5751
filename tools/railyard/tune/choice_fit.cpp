// No logarithm or power is taken, so that any machine makes the same profile.
#include "railyard/tune/choice_fit.hpp"

#include <algorithm>
#include <cmath>

#include "railyard/tune/model_fit.hpp"
#include "tuner/choices.hpp"
#include "tuner/model.hpp"

namespace railyard::cli::tune {
namespace {

using tuner::Curve;

// Each number, and how hard it is pulled towards the start. A hop's latency is the network's, and much the same for all
// candidates. Left free, it would take up every quirk of the choices, and mislead where there are few hops.
struct FittedNumber {
  double Curve::*number;
  double pull;
};
constexpr std::array<FittedNumber, 6> kFittedNumbers{{{&Curve::base_us, 0.002},
                                                      {&Curve::hop_us, 0.1},
                                                      {&Curve::local_hop_us, 0.004},
                                                      {&Curve::ramp, 0.002},
                                                      {&Curve::efficiency, 0.002},
                                                      {&Curve::most_gbytes, 0.002}}};

constexpr double kTimePull = 0.05;  // For each size.

// Near 1, the square of the logarithm.
double distance_of(double ratio) { return ratio + 1 / ratio - 2; }

struct SampledJob {
  tuner::Job job;
  std::vector<double> sizes;
};

// Borders are often round sizes, which these avoid.
std::vector<std::uint64_t> sampled_sizes() {
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t octave = 1 << 10; octave < 16ULL << 30; octave *= 2)
    sizes.insert(sizes.end(), {octave / 32 * 38, octave / 32 * 54});
  return sizes;
}

// One collective's curves. A candidate's chance at a sample is its share of the weights, which are a high power of
// speed. The fit raises the chances of what was chosen. Choices hold no times, so it keeps the best time on two whole
// nodes near the start's, which published runs bear out.
class ChoiceFit {
 public:
  ChoiceFit(const tuner::Profile& profile, tuner::Collective collective) : rails_(*profile.rails) {
    std::ranges::copy_if(profile.curves, std::back_inserter(start_),
                         [&](const Curve& curve) { return curve.collective == collective; });
    curves_ = start_;
    const std::vector<std::uint64_t> sizes = sampled_sizes();
    std::size_t whole_node = 1;
    for (const tuner::RangeTable& table : profile.choices) {
      if (table.collective != collective) continue;
      whole_node = std::max(whole_node, table.ranks_per_node);
      SampledJob& one = jobs_.emplace_back(SampledJob{{table.nodes, table.nodes * table.ranks_per_node}, {}});
      for (const std::uint64_t bytes : sizes) {
        const auto chosen = range_at(table.ranges, bytes).candidate;
        if (!chosen) continue;
        one.sizes.push_back(static_cast<double>(bytes));
        chosen_.push_back(std::ranges::find(curves_, *chosen, &Curve::candidate) - curves_.begin());
      }
    }
    jobs_.push_back({{2, 2 * whole_node}, {sizes.begin(), sizes.end()}});
  }

  // From low powers to high ones, as the first feel a choice that is far off and the last place the borders.
  std::vector<Curve> fitted() {
    for (squarings_ = 2; squarings_ <= 4; ++squarings_) {
      start_sums_ = sum_of(weights_of(start_), curves_.size());
      weights_ = weights_of(curves_);
      double step = 1.5;
      for (int halvings = 0; halvings < 4; ++halvings, step = std::sqrt(step)) {
        for (int round = 0; round < 6 && improve_all(step); ++round) {
        }
      }
    }
    return curves_;
  }

  std::size_t samples() const { return chosen_.size(); }

  std::size_t agreeing() const {
    const std::vector<Weights> all = weights_of(curves_);
    std::size_t count = 0;
    for (std::size_t sample = 0; sample < samples(); ++sample) {
      const auto best = std::ranges::max_element(all, {}, [&](const Weights& weights) { return weights[sample]; });
      count += best != all.end() && static_cast<std::size_t>(best - all.begin()) == chosen_[sample] ? 1 : 0;
    }
    return count;
  }

 private:
  using Weights = std::vector<double>;  // For each sample, and then each size on two whole nodes.

  Weights weights_of(const Curve& curve) const {
    Weights weights;
    weights.reserve(samples() + jobs_.back().sizes.size());
    for (const auto& [job, sizes] : jobs_) {
      const tuner::Timing timing = timing_of(curve, rails_, job);
      const double scale = suits(curve.candidate, job) ? 1 : 0;
      for (const double bytes : sizes) {
        double weight = scale / timing.at(bytes);
        for (int count = 0; count < squarings_; ++count) weight *= weight;
        weights.push_back(weight);
      }
    }
    return weights;
  }

  std::vector<Weights> weights_of(const std::vector<Curve>& curves) const {
    std::vector<Weights> all;
    all.reserve(curves.size());
    for (const Curve& curve : curves) all.push_back(weights_of(curve));
    return all;
  }

  Weights sum_of(const std::vector<Weights>& all, std::size_t but_not) const {
    Weights sums(samples() + jobs_.back().sizes.size());
    for (std::size_t at = 0; at < all.size(); ++at) {
      if (at != but_not) std::ranges::transform(sums, all[at], sums.begin(), std::plus());
    }
    return sums;
  }

  // The share of samples that are lost, and a pull towards the start that settles what the choices leave open.
  double loss(std::size_t at, const Curve& curve, const Weights& weights, const Weights& others) const {
    double lost = 0;
    for (std::size_t sample = 0; sample < samples(); ++sample) {
      const std::size_t chosen = chosen_[sample];
      if (chosen == curves_.size()) continue;
      lost += 1 - (chosen == at ? weights : weights_[chosen])[sample] / (weights[sample] + others[sample]);
    }
    double sum = lost / static_cast<double>(samples());
    for (std::size_t size = samples(); size < weights.size(); ++size) {
      double ratio = (weights[size] + others[size]) / start_sums_[size];
      for (int count = 0; count < squarings_; ++count) ratio = std::sqrt(ratio);
      sum += kTimePull * distance_of(ratio);
    }
    for (const auto& [number, pull] : kFittedNumbers)
      sum += start_[at].*number == 0 ? 0 : pull * distance_of(curve.*number / start_[at].*number);
    return sum;
  }

  bool improve(std::size_t at, double step) {
    const Weights others = sum_of(weights_, at);
    const double before = loss(at, curves_[at], weights_[at], others);
    double least = before;
    for (const FittedNumber& fitted : kFittedNumbers) {
      for (const double factor : {step, 1 / step}) {
        Curve trial = curves_[at];
        trial.*fitted.number *= factor;
        if (trial.efficiency > std::max(1.0, start_[at].efficiency)) continue;
        Weights weights = weights_of(trial);
        const double value = loss(at, trial, weights, others);
        if (!(value < least)) continue;
        least = value;
        curves_[at] = trial;
        weights_[at] = std::move(weights);
        break;
      }
    }
    return least < before;
  }

  bool improve_all(double step) {
    bool has_improved = false;
    for (std::size_t at = 0; at < curves_.size(); ++at) has_improved |= improve(at, step);
    return has_improved;
  }

  tuner::Rails rails_;
  std::vector<SampledJob> jobs_;
  std::vector<std::size_t> chosen_;  // For each sample, a position among the curves, or their count.
  std::vector<Curve> start_;
  std::vector<Curve> curves_;
  std::vector<Weights> weights_;  // For each curve.
  Weights start_sums_;
  int squarings_ = 0;
};

}  // namespace

void fit_to_choices(tuner::Profile& profile) {
  std::vector<Curve> curves;
  for (std::size_t number = 0; number < tuner::kCollectives; ++number) {
    ChoiceFit fit(profile, static_cast<tuner::Collective>(number));
    if (fit.samples() != 0) std::ranges::copy(fit.fitted(), std::back_inserter(curves));
  }
  std::ranges::for_each(curves, round_off);
  profile.curves = std::move(curves);
}

std::optional<double> model_agreement(const tuner::Profile& profile) {
  std::size_t samples = 0;
  std::size_t agreeing = 0;
  for (std::size_t number = 0; number < tuner::kCollectives; ++number) {
    const ChoiceFit fit(profile, static_cast<tuner::Collective>(number));
    samples += fit.samples();
    agreeing += fit.agreeing();
  }
  if (samples == 0) return std::nullopt;
  return static_cast<double>(agreeing) / static_cast<double>(samples);
}

}  // namespace railyard::cli::tune
