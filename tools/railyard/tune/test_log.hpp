// Reads the output of nccl-tests, as launchers label it and people save it.
#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "tuner/terms.hpp"

namespace railyard::cli::tune {

// `railyard tune sweep` starts each log with this, and then the variables that it set.
inline constexpr std::string_view kSweepMark = "# railyard sweep:";

// The plugin says this when its init fails, after which NCCL may carry on over sockets.
inline constexpr std::string_view kRefusalMark = "ailyard: cannot start";

struct Row {
  std::size_t line = 0;
  std::uint64_t bytes = 0;
  double us = 0;         // The lower of out-of-place and in-place.
  double bus_ratio = 0;  // Bus bandwidth over algorithm bandwidth, or 0 if they have too few digits to tell.
  double error = 0;      // Wrong elements, or in old releases the largest difference.
  double tolerance = 0;  // For that difference, for each other rank.
  std::optional<tuner::Collective> looks_like;
};

// One table, with what the lines before it say.
struct Run {
  std::string program;     // Such as all_reduce_perf.
  std::string algorithms;  // NCCL_ALGO
  std::string protocols;   // NCCL_PROTO
  int channels = 0;
  bool is_from_sweep = false;
  std::set<std::uint64_t> ranks;
  std::set<std::string> hosts;
  std::vector<Row> rows;
  std::size_t failure_line = 0;   // Where the summary says that results were wrong, or 0.
  std::size_t fallback_line = 0;  // Where the plugin says that it cannot start, or 0.
};

struct TestLog {
  std::vector<Run> runs;           // Each has a row.
  std::vector<std::string> notes;  // On rows that were left out, each starting with "line N: ".
};

TestLog parse_test_log(std::istream& in);

// An error if it cannot be read or has no rows.
Result<TestLog> read_test_log(const std::string& file);

}  // namespace railyard::cli::tune
