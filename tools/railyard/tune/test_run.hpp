// What a log of nccl-tests says, whether it is text or JSON.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tuner/terms.hpp"

namespace railyard::cli::tune {

// The columns of a row, as far as they were printed.
struct Columns {
  // Out of place, and then in place.
  struct Half {
    double us = 0;
    double algorithm_gbytes = 0;
    double bus_gbytes = 0;
    std::optional<double> wrong;  // Elements, or in old releases the largest difference. Nothing if unchecked.
  };

  std::string place;  // Such as "line 7".
  std::uint64_t bytes = 0;
  std::uint64_t count = 0;
  std::string type;
  std::string operation;
  bool has_root = false;  // That is a rank, and not -1.
  std::vector<Half> halves;
};

bool is_data_type(std::string_view word);

struct Row {
  std::string place;
  std::uint64_t bytes = 0;
  double us = 0;         // The lower of out-of-place and in-place.
  double bus_ratio = 0;  // Bus bandwidth over algorithm bandwidth, or 0 if they have too few digits to tell.
  bool is_checked = false;
  double error = 0;      // In old releases, the largest difference from the right result.
  double tolerance = 0;  // For that difference, for each other rank.
  std::optional<tuner::Collective> looks_like;
};

// Why `railyard tune sweep` ended a run early.
enum class Stop : std::uint8_t { none, lost, budget };
inline constexpr std::array<std::string_view, 3> kStopNames{"", "lost", "budget"};

// One table, with what the lines before it say.
struct Run {
  void add_rank(std::uint64_t rank, const std::string& host, const std::string& device);
  // Whether it has NCCL's messages about its environment, so that one that is missing was not set.
  bool lists_variables() const;

  std::string program;  // Such as all_reduce_perf.
  bool is_from_sweep = false;
  Stop stop = Stop::none;
  std::map<std::string, std::string> asked;                // The variables that the sweep set.
  std::map<std::string, std::set<std::string>> variables;  // Those that the ranks had.
  std::set<tuner::Job> communicators;                      // As NCCL counts their nodes and ranks.
  std::map<std::uint64_t, std::string> hosts;              // By rank.
  std::set<std::string> devices;
  std::string repeated_rank;  // Says which, if several hosts have the same.
  std::vector<Row> rows;
};

struct TestLog {
  std::vector<Run> runs;           // Each has a row.
  std::vector<std::string> notes;  // On rows that were left out, each starting with its place.
  std::set<std::string> networks;  // That NCCL used.
  std::string refusal;             // The place where the plugin says that it cannot start, if it does.
  std::string wrong;               // The first sign of wrong results, starting with its place.

  // Notes wrong results, and adds the row to `run` if it is whole and sound.
  void add_row(Run& run, const Columns& columns);
};

}  // namespace railyard::cli::tune
