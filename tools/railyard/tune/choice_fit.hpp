// Fits the model to recorded choices. They hold no times, so the curves' scale stays that of the start.
#pragma once

#include "tuner/profile.hpp"

namespace railyard::cli::tune {

// Moves the profile's curves until the fastest is most often the recorded choice. The profile has rails.
void fit_to_choices(tuner::Profile& profile);

// The share of recorded choices that are also the model's fastest, at sizes from 1 KiB to 16 GiB, two to an octave.
// Nothing if there is no choice at those.
std::optional<double> model_agreement(const tuner::Profile& profile);

}  // namespace railyard::cli::tune
