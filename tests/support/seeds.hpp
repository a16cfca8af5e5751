// How much a test runs in each tier, and running a property for many seeds.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <string>

#include "base/environment.hpp"

namespace railyard::test {

// Whether this is a run of the long tier. A test that belongs there alone starts with
//   if (!is_long_tier()) GTEST_SKIP() << kLeftToLongTier;
inline bool is_long_tier() { return environment::get("RAILYARD_TIER") == "long"; }
inline constexpr const char* kLeftToLongTier = "it is in the long tier";

// A count of rounds, connections or the like, for this run's tier.
template <class Count>
Count by_tier(Count quick, Count long_tier) {
  return is_long_tier() ? long_tier : quick;
}

// The long tier runs ten times the seeds. A build with sanitizers repeats what the plain one has run, and takes several
// times as long over it, so it runs fewer.
inline std::uint64_t seeds_for_this_run(std::uint64_t count) {
  if (environment::get("SANITIZERS").value_or("").empty()) return by_tier(count, 10 * count);
  constexpr std::uint64_t kFew = 200;
  return by_tier(std::min(count, std::max(kFew, count / 5)), count);
}

// RAILYARD_SEED=n runs that seed alone. RAILYARD_SEEDS=n runs n seeds in place of `count`, from the first or
// from RAILYARD_SEED.
template <class Property>
void for_each_seed(std::uint64_t count, Property property) {
  const auto only = environment::get("RAILYARD_SEED");
  const std::uint64_t first = only ? std::stoull(*only) : 1;
  count =
      std::stoull(environment::get("RAILYARD_SEEDS").value_or(std::to_string(only ? 1 : seeds_for_this_run(count))));
  ASSERT_GT(count, 0U) << "no seed would run";
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    try {
      property(seed);
    } catch (const std::exception& violation) {
      ADD_FAILURE() << violation.what();
    }
    if (!testing::Test::HasFailure()) continue;
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    FAIL() << "To replay: RAILYARD_SEED=" << seed << " " << testing::internal::GetArgvs()[0]
           << " --gtest_filter=" << test.test_suite_name() << "." << test.name();
  }
}

}  // namespace railyard::test
