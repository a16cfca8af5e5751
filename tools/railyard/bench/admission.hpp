// The server's first step: waiting for its clients, and authenticating them.
#pragma once

#include "railyard/bench/bench.hpp"
#include "railyard/bench/channel.hpp"
#include "railyard/bench/ranks.hpp"
#include "railyard/common/findings.hpp"

namespace railyard::cli::bench {

struct ClientConnection {
  Channel channel;  // It has no socket once the client is lost.
  std::size_t rank;
  std::string name;
  std::string version;
  std::string machine;
  std::string report_format;
};

// Returns them by rank, once all have come or `--wait` has passed. `own` is the server's child. Those that are missing
// become a finding.
std::vector<ClientConnection> admit_clients(const Socket& listener, Channel own, const Options& options,
                                            const std::optional<Rank>& rank, Findings& findings);

}  // namespace railyard::cli::bench
