// The lowest time at each size among a sweep's runs, by which it tells that another run has lost.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "railyard/tune/test_run.hpp"

namespace railyard::cli::tune {

class BestTimes {
 public:
  void add(const TestLog& log);

  std::size_t sizes() const { return us_.size(); }
  // If not, a run that has lost at these sizes may still win at the command's larger ones.
  bool has_all_sizes() const { return has_all_sizes_; }

  // Whether a run that has printed these rows is slower than the best, and will be at every larger size.
  bool has_clearly_lost(const std::vector<Row>& rows) const;

 private:
  std::map<std::uint64_t, double> us_;
  bool has_all_sizes_ = false;
  bool repeats_sizes_ = false;  // To stop such a command would lose its later times for the small sizes.
};

}  // namespace railyard::cli::tune
