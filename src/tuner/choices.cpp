// Between two node counts, a border between ranges is a straight line over the logarithms of size and nodes. Only
// products, quotients and square roots are used, which IEEE 754 makes the same on every processor, as it does not
// logarithms and powers.
#include "tuner/choices.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace railyard::tuner {
namespace {

using Tables = std::vector<const RangeTable*>;  // By rising node count.

Tables tables_of(const std::vector<RangeTable>& all, Collective collective, std::optional<Candidate> chunks_of,
                 std::size_t ranks_per_node) {
  Tables tables;
  for (const RangeTable& table : all) {
    if (table.collective == collective && table.chunks_of == chunks_of && table.ranks_per_node == ranks_per_node)
      tables.push_back(&table);
  }
  std::ranges::sort(tables, {}, &RangeTable::nodes);
  return tables;
}

// The factor by which a border at `nodes` differs from that of `near`, if that of `far` differs by `ratio`. The
// exponent of the ratio is found a binary digit at a time.
double growth(double ratio, double near, double far, double nodes) {
  constexpr int kDigits = 44;
  constexpr int kFurthest = 64;  // In steps from `near` to `far`.
  double step = std::max(far / near, near / far);
  double left = std::max(nodes / near, near / nodes);
  if ((far > near) != (nodes > near)) ratio = 1 / ratio;
  double factor = 1;
  for (int steps = 0; left >= step && steps < kFurthest; ++steps) {
    left /= step;
    factor *= ratio;
  }
  for (int digit = 0; digit < kDigits && left > 1; ++digit) {
    step = std::sqrt(step);
    ratio = std::sqrt(ratio);
    if (left < step) continue;
    left /= step;
    factor *= ratio;
  }
  return factor;
}

// Where the first `count` ranges end.
double end_of(const Ranges& ranges, std::size_t count) {
  return count == 0 ? 1 : static_cast<double>(ranges[count - 1].last_bytes);
}

// One range of two tables, with its end in each. A table that lacks it has it with no width.
struct Pairing {
  Range range;
  double near_end;
  double far_end;
};

// Pairs like ranges in order, so that the fewest sizes go unpaired. Costs are ratios of sizes, which multiply.
std::vector<Pairing> pair_up(const Ranges& near, const Ranges& far) {
  struct Path {
    double cost = HUGE_VAL;
    std::size_t from_near = 0;
    std::size_t from_far = 0;
  };
  std::vector<std::vector<Path>> paths(near.size() + 1, std::vector<Path>(far.size() + 1));
  paths[0][0].cost = 1;
  for (std::size_t i = 0; i <= near.size(); ++i) {
    for (std::size_t j = 0; j <= far.size(); ++j) {
      const auto consider = [&](std::size_t from_near, std::size_t from_far, double factor) {
        const double cost = paths[from_near][from_far].cost * factor;
        if (cost < paths[i][j].cost) paths[i][j] = {cost, from_near, from_far};
      };
      if (i > 0 && j > 0 && near[i - 1].is_like(far[j - 1])) consider(i - 1, j - 1, 1);
      if (i > 0) consider(i - 1, j, 2 * end_of(near, i) / end_of(near, i - 1));
      if (j > 0) consider(i, j - 1, 2 * end_of(far, j) / end_of(far, j - 1));
    }
  }

  std::vector<Pairing> pairings;
  for (std::size_t i = near.size(), j = far.size(); i + j > 0;) {
    const Path& path = paths[i][j];
    pairings.push_back({path.from_near < i ? near[i - 1] : far[j - 1], end_of(near, i), end_of(far, j)});
    i = path.from_near;
    j = path.from_far;
  }
  std::ranges::reverse(pairings);
  return pairings;
}

// Between the two tables, or beyond `near`.
Ranges on_line(const RangeTable& near, const RangeTable& far, std::size_t nodes) {
  Ranges ranges;
  for (auto [range, near_end, far_end] : pair_up(near.ranges, far.ranges)) {
    constexpr double kLargestEnd = 0x1p62;
    const double factor = growth(far_end / near_end, static_cast<double>(near.nodes), static_cast<double>(far.nodes),
                                 static_cast<double>(nodes));
    range.last_bytes = std::llround(std::min(near_end * factor, kLargestEnd));
    if (range.last_bytes > (ranges.empty() ? 1 : ranges.back().last_bytes)) ranges.push_back(range);
  }
  return ranges;
}

// There is at least one table.
Ranges ranges_at(const Tables& tables, std::size_t nodes) {
  const auto above = std::ranges::lower_bound(tables, nodes, {}, &RangeTable::nodes);
  if (above != tables.end() && (*above)->nodes == nodes) return (*above)->ranges;
  if (tables.size() == 1) return tables[0]->ranges;
  if (above == tables.begin()) return on_line(*above[0], *above[1], nodes);
  return on_line(*above[-1], above == tables.end() ? *above[-2] : *above[0], nodes);
}

// Adds what the tables for one number of ranks on a node say about this many nodes. Returns whether they reach it.
bool add_neighbours(JobChoices& found, Tables tables, std::size_t nodes) {
  // A table without choices has no borders to draw a line from. It only says where the others stop holding.
  const auto chooses = [](const RangeTable* table) { return !table->ranges.empty(); };
  const auto first = std::ranges::find_if(tables, chooses);
  if (first == tables.end()) {
    found.neighbours.emplace_back();
    return false;
  }
  const std::size_t least_nodes = first == tables.begin() ? (*first)->nodes : first[-1]->nodes + 1;
  tables.erase(tables.begin(), first);
  found.neighbours.push_back(ranges_at(tables, nodes));
  if (nodes >= least_nodes) return nodes <= tables.back()->nodes;
  // The borders are least straight among the smallest jobs, so there the nearest table has a say too.
  found.is_below = true;
  found.neighbours.push_back(tables.front()->ranges);
  return false;
}

}  // namespace

Range range_at(const Ranges& ranges, std::uint64_t bytes) {
  const auto found = std::ranges::lower_bound(ranges, bytes, {}, &Range::last_bytes);
  return found == ranges.end() ? Range{} : *found;
}

JobChoices choices_for(const std::vector<RangeTable>& choices, Collective collective, Job job) {
  std::set<std::size_t> listed;
  for (const RangeTable& table : choices) {
    if (table.collective == collective) listed.insert(table.ranks_per_node);
  }
  JobChoices found;
  if (listed.empty()) return found;
  const auto add = [&](std::size_t ranks_per_node) {
    return add_neighbours(found, tables_of(choices, collective, std::nullopt, ranks_per_node), job.nodes);
  };

  const std::size_t whole = job.ranks / job.nodes;
  const auto more = listed.upper_bound(whole);
  if (job.ranks % job.nodes == 0 && listed.contains(whole)) {
    if (add(whole) && !found.neighbours[0].empty()) found.ranges = std::exchange(found.neighbours, {})[0];
  } else if (more == listed.begin() || more == listed.end()) {
    found.neighbours.emplace_back();
  } else {
    add(*std::prev(more));
    add(*more);
  }
  return found;
}

Ranges chunks_for(const std::vector<RangeTable>& chunks, Collective collective, Candidate candidate, Job job) {
  const Tables tables = tables_of(chunks, collective, candidate, job.ranks / job.nodes);
  if (job.ranks % job.nodes != 0 || tables.empty() || job.nodes < tables.front()->nodes) return {};
  return ranges_at(tables, std::min(job.nodes, tables.back()->nodes));
}

}  // namespace railyard::tuner
