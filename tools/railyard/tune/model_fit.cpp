#include "railyard/tune/model_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "tuner/builtin.hpp"
#include "tuner/model.hpp"

namespace railyard::cli::tune {
namespace {

using tuner::Curve;
using tuner::Profile;
using tuner::Series;

// The logarithms of the factors by which a fit changes a curve's latency between nodes, its other latencies, its ramp
// and its bandwidth.
using Change = std::array<double, 4>;

Curve changed(Curve curve, const Change& change) {
  curve.hop_us *= std::exp(change[0]);
  curve.base_us *= std::exp(change[1]);
  curve.local_hop_us *= std::exp(change[1]);
  curve.ramp *= std::exp(change[2]);
  curve.efficiency *= std::exp(change[3]);
  curve.most_gbytes *= std::exp(change[3]);
  return curve;
}

// A compass search. A slight pull towards no change settles what the data leave open, such as how one job's latency
// divides between its hops. It is firmer on the latencies within a node, which differ little between clusters: under
// PAT they grow with the job almost as the network's do, so noise alone would otherwise trade one for the other.
Change minimise(const std::function<double(const Change&)>& loss) {
  constexpr Change kPulls{0.003, 0.1, 0.003, 0.003};
  constexpr double kFurthest = 12;
  const auto total = [&](const Change& change) {
    double sum = loss(change);
    for (std::size_t at = 0; at < change.size(); ++at)
      sum += std::abs(change[at]) > kFurthest ? HUGE_VAL : kPulls[at] * change[at] * change[at];
    return sum;
  };
  Change best{};
  double least = total(best);
  for (double step = 1; step > 1e-3;) {
    const double before = least;
    for (std::size_t move = 0; move < 2 * best.size(); ++move) {
      Change next = best;
      next[move / 2] += move % 2 == 0 ? step : -step;
      if (const double value = total(next); value < least) std::tie(best, least) = std::pair(next, value);
    }
    if (before - least < 1e-6) step /= 2;
  }
  return best;
}

// Squared for small errors and linear for large ones, so that one disturbed row does not bend the curve.
double loss_of(const Profile& profile, const Series& series, bool forced) {
  constexpr double kHuberDelta = 0.2;
  double sum = 0;
  for (const tuner::Point& point : series.points) {
    const double error = std::log(predict(profile, series, forced, point.bytes) / point.us);
    sum += 2 * kHuberDelta * (std::sqrt(error * error + kHuberDelta * kHuberDelta) - kHuberDelta);
  }
  return sum;
}

// Changes all of `curves` alike, to fit the given series.
void adjust(std::vector<Curve>& curves, const tuner::Rails& rails, const std::vector<const Series*>& series,
            bool forced) {
  Profile trial;
  trial.rails = rails;
  trial.curves = curves;
  const auto apply = [&](const Change& change) {
    std::ranges::transform(curves, trial.curves.begin(), [&](const Curve& curve) { return changed(curve, change); });
  };
  apply(minimise([&](const Change& change) {
    apply(change);
    double sum = 0;
    for (const Series* one : series) sum += loss_of(trial, *one, forced);
    return sum;
  }));
  curves = trial.curves;
}

template <class Predicate>
std::vector<const Series*> those_of(const std::vector<Series>& all, Predicate wanted) {
  std::vector<const Series*> some;
  for (const Series& series : all) {
    if (series.channels == 0 && !series.points.empty() && wanted(series)) some.push_back(&series);
  }
  return some;
}

bool is_of(const Series& series, const Curve& curve) {
  return series.collective == curve.collective && series.candidate == curve.candidate;
}

Errors errors_of(std::vector<double> ratios) {
  std::ranges::sort(ratios);
  return {(ratios[(ratios.size() - 1) / 2] + ratios[ratios.size() / 2]) / 2, ratios.back()};
}

Measurements every_other_size(Measurements measurements, std::size_t first) {
  for (auto* all : {&measurements.forced, &measurements.unforced}) {
    for (Series& series : *all) {
      std::size_t at = 0;
      std::erase_if(series.points, [&](const tuner::Point&) { return at++ % 2 != first; });
    }
  }
  return measurements;
}

}  // namespace

void round_off(Curve& curve) {
  for (double* number :
       {&curve.base_us, &curve.hop_us, &curve.local_hop_us, &curve.ramp, &curve.efficiency, &curve.most_gbytes}) {
    *number = *parse_number<double>(fmt::format("{:.3e}", *number));
  }
}

double predict(const Profile& profile, const Series& series, bool forced, std::uint64_t bytes) {
  double least = HUGE_VAL;
  for (const Curve& curve : profile.curves) {
    if (forced ? !is_of(series, curve) : curve.collective != series.collective || !suits(curve.candidate, series.job))
      continue;
    least = std::min(
        least, timing_of(curve, profile.rails.value_or(tuner::Rails{}), series.job).at(static_cast<double>(bytes)));
  }
  return least;
}

Profile fit(const Measurements& measurements, const std::optional<Profile>& start,
            const std::optional<tuner::Rails>& rails) {
  const Profile& generic = tuner::generic_profile();
  Profile profile;
  profile.rails = rails.value_or((start ? *start : generic).rails.value_or(tuner::Rails{}));
  profile.curves = start ? start->curves : generic.curves;
  const auto runs_of = [&](const Curve& curve) {
    return those_of(measurements.forced, [&](const Series& series) { return is_of(series, curve); });
  };
  for (const Curve& curve : generic.curves) {
    if (!runs_of(curve).empty() && std::ranges::count(profile.curves, curve.key(), &Curve::key) == 0) {
      profile.curves.push_back(curve);
    }
  }

  // First the cluster as a whole, which is all that can be learnt of a candidate that was never forced.
  const auto any = [](const Series&) { return true; };
  const bool has_unforced = !those_of(measurements.unforced, any).empty();
  adjust(profile.curves, *profile.rails, those_of(has_unforced ? measurements.unforced : measurements.forced, any),
         !has_unforced);

  for (Curve& curve : profile.curves) {
    std::vector<Curve> alone{curve};
    adjust(alone, *profile.rails, runs_of(curve), true);
    curve = alone[0];
    round_off(curve);
  }

  std::erase_if(profile.curves, [&](const Curve& curve) {
    const auto of_collective = [&](const Series& series) { return series.collective == curve.collective; };
    const bool is_forced = !those_of(measurements.forced, of_collective).empty();
    if (!is_forced && those_of(measurements.unforced, of_collective).empty()) return true;
    // Beside measured candidates, a guess at another is worth less than no opinion.
    return !start && is_forced && runs_of(curve).empty();
  });
  profile.measured = measurements.forced;
  return profile;
}

std::vector<Score> score(const Measurements& measurements, const std::optional<Profile>& start,
                         const std::optional<tuner::Rails>& rails) {
  constexpr std::size_t kLeastToHalve = 6;
  const Profile whole = fit(measurements, start, rails);
  const std::array halves{fit(every_other_size(measurements, 0), start, rails),
                          fit(every_other_size(measurements, 1), start, rails)};
  std::vector<Score> scores;
  for (const bool forced : {false, true}) {
    for (const Series* series :
         those_of(forced ? measurements.forced : measurements.unforced, [](auto&) { return true; })) {
      const auto errors = [&](const auto& profile_for) {
        std::vector<double> ratios;
        for (const tuner::Point& point : series->points) {
          const double ratio = predict(profile_for(ratios.size()), *series, forced, point.bytes) / point.us;
          ratios.push_back(std::max(ratio, 1 / ratio));
        }
        return errors_of(ratios);
      };
      Score& one = scores.emplace_back(Score{*series, forced, errors([&](std::size_t) -> auto& { return whole; }), {}});
      if (series->points.size() >= kLeastToHalve)
        one.left_out = errors([&](std::size_t at) -> auto& { return halves[1 - at % 2]; });
    }
  }
  return scores;
}

}  // namespace railyard::cli::tune
