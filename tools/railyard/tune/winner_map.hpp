// The winners over size and node count, as a picture.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tuner/tuner.hpp"

namespace railyard::cli::tune {

// The choice if NCCL rules nothing out that suits the job, and its own is far off. It overrides only with evidence.
tuner::Decision best_of_all(const tuner::Tuner& tuner, tuner::Job job, const tuner::Query& query);

struct WinnerMap {
  const tuner::Layers& layers;
  platform::Ordering ordering;
  std::string source;
  tuner::Job job;  // Gives the ranks of a node, and one of the rows.
  tuner::Collective collective;
  int pipelined;

  std::string svg() const;
};

}  // namespace railyard::cli::tune
