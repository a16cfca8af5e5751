// The subcommands of `railyard`. Each prints its own results, and leaves an error for `main` to print.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "railyard/tune/measurements.hpp"

namespace railyard::cli {

struct SweepOptions {
  bool json = false;
  std::vector<std::string> command;
  std::string folder = "sweep";
  std::vector<int> channels;
  double timeout_seconds = 1800;
  std::optional<tuner::Collective> collective;
};
Status tune_sweep(const SweepOptions& options);

struct FitOptions {
  bool json = false;
  std::vector<std::string> logs;
  std::string output;
  std::string product;
  learn::Hints hints;
};
Status tune_fit(const FitOptions& options);

struct ExplainOptions {
  bool json = false;
  std::string profile;
  std::string product;
  std::size_t nodes = 0;
  std::size_t ranks_per_node = 0;
  tuner::Collective collective = tuner::Collective::all_reduce;
  std::vector<std::uint64_t> sizes;
  int pipelined = 1;
  std::string svg;
};
Status tune_explain(const ExplainOptions& options);

// The file that each variable came from, for those that were not in the environment.
using Origins = std::map<std::string, std::string>;
Status doctor(const Origins& origins, bool json);
Status env(const Origins& origins, bool json);

struct TopoOptions {
  bool json = false;
  std::string file;
  std::string product;
};
Status topo(const TopoOptions& options);

struct SelftestOptions {
  bool json = false;
  std::string output = "railyard-selftest.json";
};
Status selftest(const SelftestOptions& options);

struct BenchOptions {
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
Status run_bench(BenchOptions options);

struct WatchOptions {
  bool json = false;
  std::vector<int> processes;  // All that can be read, if none is named.
  bool has_peers = true;
  bool checks = false;
  double stall_seconds = 30;
};
struct StatsOptions : WatchOptions {
  bool prometheus = false;
  std::string output;
};
Status stats(const StatsOptions& options);

struct TopOptions : WatchOptions {
  double interval_seconds = 1;
  std::size_t count = 0;  // No end.
};
Status top(const TopOptions& options);

}  // namespace railyard::cli
