// The subcommands of `railyard`. Each prints its own results, and leaves an error for `main` to print.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "learn/evidence.hpp"

namespace railyard::cli {

struct SweepOptions {
  std::vector<std::string> command;
  std::string folder = "sweep";
  std::vector<int> channels;
  double timeout_seconds = 1800;
  std::optional<tuner::Collective> collective;
};
Status tune_sweep(const SweepOptions& options);

struct FitOptions {
  std::vector<std::string> logs;
  std::string output;
  std::string product;
  learn::Hints hints;
};
Status tune_fit(const FitOptions& options);

struct ExplainOptions {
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

Status doctor(bool json);
Status env(bool json);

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

}  // namespace railyard::cli
