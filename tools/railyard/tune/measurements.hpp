// Works out what each run of nccl-tests measured, and refuses what is no evidence.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "railyard/tune/test_run.hpp"
#include "tuner/profile.hpp"

namespace railyard::cli::tune {

// From the user, for logs that do not say.
struct Hints {
  std::optional<tuner::Collective> collective;
  std::optional<tuner::Algorithm> algorithm;
  std::optional<tuner::Protocol> protocol;
  std::size_t nodes = 0;
  std::size_t ranks_per_node = 0;
  std::string network{};  // NCCL's name for the one to learn, if it is not this plugin.
};

struct NamedLog {
  std::string file;
  TestLog log;
};

struct Measurements {
  std::vector<tuner::Series> forced;
  std::vector<tuner::Series> unforced;  // NCCL chose for itself, so `candidate` means nothing.
  std::vector<std::string> warnings;
};

// The collective that a program of nccl-tests times, such as /opt/all_reduce_perf.
std::optional<tuner::Collective> collective_of_program(const std::string& path);

// An error if the log shows wrong results.
Status check_results(const NamedLog& log);

// An error if the times are those of another network than the one to learn.
Status check_network(const TestLog& log, const Hints& hints);

// Where a size was measured several times, the median counts.
Result<Measurements> collect(const std::vector<NamedLog>& logs, const Hints& hints);

}  // namespace railyard::cli::tune
