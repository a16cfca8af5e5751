// Random jobs on the simulator. The invariants, numbered as in docs/protocol.md, are checked inside it.
#include "sim/job.hpp"

#include <gtest/gtest.h>

#include "support/seeds.hpp"

namespace railyard::sim {
namespace {

// Replaying one seed says nothing about coverage.
std::optional<Coverage> run_jobs(Trouble trouble, std::uint64_t count) {
  Coverage coverage;
  test::for_each_seed(count, [&](std::uint64_t seed) { Job(seed, trouble, coverage).run(); });
  return environment::get("RAILYARD_SEED") || testing::Test::HasFailure() ? std::nullopt : std::optional(coverage);
}

TEST(Jobs, DeliverEveryMessageAndLeaveNothingBehind) {
  auto coverage = run_jobs(Trouble::none, 400);
  if (!coverage) return;
  for (const auto type : {wire::Type::eager, wire::Type::report, wire::Type::demand, wire::Type::bye}) {
    EXPECT_GT(coverage->packets[type], 0);
  }
  EXPECT_GT(coverage->parked_or_early, 0);
  EXPECT_GT(coverage->wraps, 0);
  EXPECT_EQ(coverage->failed_ends, 0);
}

TEST(Jobs, OutlastAPausedPeer) {
  if (const auto coverage = run_jobs(Trouble::pause, 150)) {
    EXPECT_EQ(coverage->failed_ends, 0);
  }
}

TEST(Jobs, FailEveryWaiterOfADeadPeerAndNobodyElse) {
  if (const auto coverage = run_jobs(Trouble::kill, 150)) {
    EXPECT_GT(coverage->failed_ends, 0);
  }
}

TEST(Jobs, NeverTouchMemoryAfterAnAbort) {
  if (const auto coverage = run_jobs(Trouble::abort, 300)) {
    EXPECT_GT(coverage->failed_ends, 0);
  }
}

}  // namespace
}  // namespace railyard::sim
