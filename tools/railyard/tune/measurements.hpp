// Works out what each run of nccl-tests measured, and which of its rows can be trusted.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "railyard/tune/test_log.hpp"
#include "tuner/profile.hpp"

namespace railyard::cli::tune {

// From the user, for logs that do not say.
struct Hints {
  std::optional<tuner::Collective> collective;
  std::optional<tuner::Algorithm> algorithm;
  std::optional<tuner::Protocol> protocol;
  std::size_t nodes = 0;
  std::size_t ranks_per_node = 0;
};

struct NamedLog {
  std::string file;
  TestLog log;
};

struct Measurements {
  std::vector<tuner::Series> forced;
  std::vector<tuner::Series> unforced;  // NCCL chose for itself, so `candidate` means nothing.
  std::vector<tuner::Series> wrong;     // They gave wrong results, and have no points.
  std::vector<std::string> warnings;
};

// Nothing if neither the run nor its file's name tells. An error if it is one that no tuner is asked about.
Result<std::optional<tuner::Collective>> collective_of(const Run& run, const std::string& file);

// Where a size was measured several times, the median counts.
Result<Measurements> collect(const std::vector<NamedLog>& logs, const Hints& hints);

}  // namespace railyard::cli::tune
