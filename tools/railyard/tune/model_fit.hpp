// Fits the model to what was measured.
#pragma once

#include <string>
#include <vector>

#include "railyard/tune/measurements.hpp"

namespace railyard::cli::tune {

// The profile has only the collectives that were measured, and with no `start` only those candidates. `rails` replace
// the start's.
tuner::Profile fit(const Measurements& measurements, const std::optional<tuner::Profile>& start,
                   const std::optional<tuner::Rails>& rails = {});

// To four digits, which are more than any measurement holds, and keep a file readable.
void round_off(tuner::Curve& curve);

// The model's own time for a size of a series. For an unforced one, that of the best candidate.
double predict(const tuner::Profile& profile, const tuner::Series& series, bool forced, std::uint64_t bytes);

// Each is the larger of predicted and measured over the smaller, so 1 is exact.
struct Errors {
  double median = 0;
  double worst = 0;
};

struct Score {
  tuner::Series series;
  bool forced;
  Errors fitted;
  std::optional<Errors> left_out;  // From a fit to every other size, on the rest, and the other way round.
};

std::vector<Score> score(const Measurements& measurements, const std::optional<tuner::Profile>& start,
                         const std::optional<tuner::Rails>& rails = {});

}  // namespace railyard::cli::tune
