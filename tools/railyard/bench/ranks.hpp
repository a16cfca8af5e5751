// What a launcher tells a process through its environment.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "base/result.hpp"

namespace railyard::cli::bench {

inline constexpr std::size_t kMostRanks = 16384;

struct Rank {
  std::size_t number;
  std::size_t count;
  std::string job;         // The same for all ranks of one launch. It may be empty.
  std::string first_host;  // One of the job's hosts that all ranks agree on. Empty if the launcher does not say.
};

// Nothing unless a launcher has started several processes.
Result<std::optional<Rank>> own_rank();

}  // namespace railyard::cli::bench
