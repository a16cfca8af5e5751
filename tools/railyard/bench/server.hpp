// The process that takes the clients through the measurements in step, and writes the report.
#pragma once

#include "railyard/bench/bench.hpp"
#include "railyard/bench/channel.hpp"
#include "railyard/bench/ranks.hpp"

namespace railyard::cli::bench {

Status run_server(Socket listener, const Options& options, const std::optional<Rank>& rank);

}  // namespace railyard::cli::bench
