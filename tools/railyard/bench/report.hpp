// The report of a run, as a table or as JSON.
#pragma once

#include "railyard/bench/bench.hpp"
#include "railyard/bench/results.hpp"

namespace railyard::cli::bench {

std::string report(const Results& results, const Options& options, bool json);

}  // namespace railyard::cli::bench
