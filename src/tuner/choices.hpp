// What tables of another tuner's choices say about one job, which they may not list.
#pragma once

#include <vector>

#include "tuner/profile.hpp"

namespace railyard::tuner {

// The range that holds `bytes`. Past the last, one that chooses nothing.
Range range_at(const Ranges& ranges, std::uint64_t bytes);

struct JobChoices {
  Ranges ranges;  // The job's own, if the tables reach it.
  // Otherwise those for fewer and for more ranks on a node, or what the borders give if drawn on to this node count.
  std::vector<Ranges> neighbours;
  bool is_below = false;  // The job has fewer nodes than any with choices.

  bool has_evidence() const { return !ranges.empty() || !neighbours.empty(); }
};

JobChoices choices_for(const std::vector<RangeTable>& choices, Collective collective, Job job);

// By the bytes of one channel. A job with more nodes than any table takes the last.
Ranges chunks_for(const std::vector<RangeTable>& chunks, Collective collective, Candidate candidate, Job job);

}  // namespace railyard::tuner
