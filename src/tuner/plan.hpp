// All that the profiles say about one collective of one job, worked out once so that a query is a short lookup.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tuner/costs.hpp"

namespace railyard::tuner {

// What pins and recorded choices say about a range of sizes.
struct Rule {
  static constexpr std::int16_t kNoPin = -1;

  std::int16_t pin = kNoPin;  // Both are positions among the plan's pins.
  std::int16_t built_in_pin = kNoPin;
  std::uint8_t recorded = kCandidates.size();  // The candidate, if there is one,
  std::uint8_t channels = 0;                   // and its channels.
  Set neighbours = 0;                          // If not, the choices on both sides. Empty if a side has none.
};

struct Plan {
  CostCurves costs;
  std::vector<Pin> pins;
  std::vector<std::uint64_t> first_sizes{0};  // Of each rule.
  std::vector<Rule> rules{Rule{}};
  std::array<Ranges, kCandidates.size()> chunks;
  std::string recorded_name;   // Such as "AWS's choice".
  Set needs_support = 0;       // Those whose curves were fitted to choices, which hold no times.
  bool is_below = false;       // The choices are all for more nodes.
  bool counts_beaten = false;  // See Costs::beaten and Costs::unbeaten.

  const Rule& rule_at(std::uint64_t bytes) const { return rules[last_up_to(first_sizes, bytes)]; }

  // A user's measurements come before all that is built in.
  const Pin* pin_of(const Rule& rule, bool is_measured) const {
    const int position = rule.pin != Rule::kNoPin || is_measured ? rule.pin : rule.built_in_pin;
    return position == Rule::kNoPin ? nullptr : &pins[position];
  }
};

// The job has at least two nodes, and a rank on each.
Plan make_plan(const Layers& layers, Collective collective, Job job);

}  // namespace railyard::tuner
