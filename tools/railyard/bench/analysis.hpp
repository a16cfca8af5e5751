// Which links are slow, and which rail or host is at fault.
#pragma once

#include "railyard/bench/bench.hpp"
#include "railyard/bench/results.hpp"

namespace railyard::cli::bench {

// One flag for each link.
std::vector<bool> slow_links(const Results& results, const Options& options);
// Adds the findings and the suspects.
void analyse(Results& results, const Options& options);

}  // namespace railyard::cli::bench
