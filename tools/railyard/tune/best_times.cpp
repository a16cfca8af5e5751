#include "railyard/tune/best_times.hpp"

#include <algorithm>
#include <cmath>

namespace railyard::cli::tune {
namespace {

constexpr double kLosingRatio = 1.05;
// A run must have lost over this ratio of sizes, so that one disturbed row decides nothing.
constexpr std::uint64_t kLosingSpan = 4;
// Sizes this far below the largest take next to no time, and say little about it.
constexpr std::uint64_t kFurthestAhead = 64;

}  // namespace

void BestTimes::add(const TestLog& log) {
  repeats_sizes_ |= log.runs.size() > 1;
  for (const Run& run : log.runs) {
    has_all_sizes_ |= run.stop == Stop::none;
    repeats_sizes_ |= !std::ranges::is_sorted(run.rows, {}, &Row::bytes);
    for (const Row& row : run.rows) {
      double& best = us_.emplace(row.bytes, row.us).first->second;
      best = std::min(best, row.us);
    }
  }
}

bool BestTimes::has_clearly_lost(const std::vector<Row>& rows) const {
  if (repeats_sizes_ || us_.empty() || rows.empty()) return false;
  const Row& last = rows.back();
  const std::uint64_t largest = us_.rbegin()->first;
  if (last.bytes >= largest || last.bytes < largest / kFurthestAhead) return false;
  const auto first =
      std::find_if(rows.rbegin(), rows.rend(), [&](const Row& row) { return row.bytes <= last.bytes / kLosingSpan; });
  const auto is_slower = [&](const Row& row) {
    const auto best = us_.find(row.bytes);
    return best != us_.end() && row.us > kLosingRatio * best->second;
  };
  if (first == rows.rend() || !std::all_of(rows.rbegin(), first + 1, is_slower)) return false;

  // It may be slow only because its pipeline is not yet full. So its later times are taken to be on the curve
  // a * sqrt(size) + b * size through both ends, which lets the cost of a byte go on falling.
  const auto per_byte = [](const Row& row) { return row.us / static_cast<double>(row.bytes); };
  const auto root = [](std::uint64_t bytes) { return std::sqrt(static_cast<double>(bytes)); };
  const double a = std::max(0.0, (per_byte(*first) - per_byte(last)) / (1 / root(first->bytes) - 1 / root(last.bytes)));
  const double b = std::min(per_byte(*first), per_byte(last) - a / root(last.bytes));
  return std::all_of(us_.upper_bound(last.bytes), us_.end(), [&](const auto& best) {
    return a * root(best.first) + b * static_cast<double>(best.first) > kLosingRatio * best.second;
  });
}

}  // namespace railyard::cli::tune
