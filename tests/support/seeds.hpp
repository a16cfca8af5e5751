// Runs a property for many seeds, and says how to replay the one that fails.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <exception>
#include <string>

#include "base/environment.hpp"

namespace railyard::test {

// A build with sanitizers repeats what the plain one has run in full, and takes several times as long over it.
inline std::uint64_t fewer_if_sanitized(std::uint64_t count) {
  constexpr std::uint64_t kFew = 200;
  return count <= kFew || environment::get("SANITIZERS").value_or("").empty() ? count : (count + 2) / 3;
}

// RAILYARD_SEED=n runs that seed alone. RAILYARD_SEEDS=n runs n seeds in place of `count`, from the first or
// from RAILYARD_SEED.
template <class Property>
void for_each_seed(std::uint64_t count, Property property) {
  const auto only = environment::get("RAILYARD_SEED");
  const std::uint64_t first = only ? std::stoull(*only) : 1;
  count =
      std::stoull(environment::get("RAILYARD_SEEDS").value_or(std::to_string(only ? 1 : fewer_if_sanitized(count))));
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
