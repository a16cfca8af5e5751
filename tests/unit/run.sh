#!/bin/sh
# The unit tests, and the protocol in the simulator.
# shellcheck source=tests/support/tap.sh
. "${srcdir:?run this through make check}/tests/support/tap.sh"
if [ ! -x tests/unit/unit_tests ]; then
  skip "they were not built: install GoogleTest" "the unit tests"
elif [ "${SANITIZERS-}" = thread ]; then
  # The simulator has one thread, so TSan is spared its long runs.
  subtests tests/unit/unit_tests --gtest_filter='-Jobs.*:Rails.*:Defects.*'
elif [ -n "${SANITIZERS-}" ] && ! is_long_tier; then
  # Those search thousands of seeds for a defect that they have put in, or have thousands of peers.
  subtests tests/unit/unit_tests --gtest_filter='-Defects.*:Jobs.With4096*'
else
  subtests tests/unit/unit_tests
fi
finish
