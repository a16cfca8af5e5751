// The frame of a functional test that runs under mpirun.
#pragma once

#include <functional>

#include "support/traffic.hpp"

namespace railyard::test {

struct Rank {
  // Connects to rank `to` while accepting from rank `from`. All three must make matching calls.
  Link link(Scope& scope, int device, int to, int from) const;
  static void barrier();

  int number;
  int count;
  int devices;
  bool largest;  // Whether to send a message of NCCL's largest size too.
  bool quick;    // Whether to leave out timings.
  Memory memory;
  Net& net;
};

struct MpiTest {
  const char* name;
  const char* description;
  int least_ranks;
  int ranks_multiple;
  std::function<void(const Rank&)> body;
};

// Parses the options, runs the test on this rank, and gives main's result. An error on any rank ends them all.
int run(const MpiTest& test, int argc, char** argv);

}  // namespace railyard::test
