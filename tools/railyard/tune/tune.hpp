// The subcommands of `railyard tune`.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "railyard/tune/measurements.hpp"

namespace railyard::cli::tune {

struct SweepOptions {
  bool json = false;
  std::vector<std::string> command;
  std::string folder = "sweep";
  std::vector<int> channels;
  double timeout_seconds = 1800;
  double budget_seconds = HUGE_VAL;
  bool all_sizes = false;
  Hints hints;
};
Status run_sweep(const SweepOptions& options);

struct FitOptions {
  bool json = false;
  std::vector<std::string> logs;
  std::string output;
  std::string product;
  Hints hints;
};
Status run_fit(const FitOptions& options);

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
Status run_explain(const ExplainOptions& options);

struct ImportOptions {
  bool json = false;
  std::vector<std::string> tables;
  std::string starts;
  std::string folder;
};
Status run_import(const ImportOptions& options);

}  // namespace railyard::cli::tune
