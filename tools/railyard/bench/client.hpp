// A process that carries out the requests of the server, and replies to each with "done" or "failed".
#pragma once

#include "railyard/bench/bench.hpp"
#include "railyard/bench/channel.hpp"
#include "railyard/bench/ranks.hpp"

namespace railyard::cli::bench {

// It ends the process, since libfabric's clean-up may wait for a dead rail.
[[noreturn]] void run_client(Channel server, const Options& options, const std::optional<Rank>& rank, bool prints);

}  // namespace railyard::cli::bench
