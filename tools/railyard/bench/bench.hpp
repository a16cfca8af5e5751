// `railyard bench`. One process is the server: it tells its clients, one of which is its own child, what to do at each
// step. It never calls libfabric, so it survives whatever a NIC does to a process, and can report it.
#pragma once

#include <string>

#include "base/result.hpp"

namespace railyard::cli::bench {

struct Options {
  bool json = false;
  std::string server;
  std::string listen_address;
  std::string secret;  // From the environment: other users can read a command line.
  int port = 18770;
  std::size_t hosts = 0;  // As the launcher says, or else 2.
  double seconds = 0.25;
  double timeout_seconds = 3;
  double wait_seconds = 60;
  double slow_below = 0.7;
  double least_gbps = 0;
};
Status run(Options options);

}  // namespace railyard::cli::bench
