#!/bin/sh
# The tests of tests/functional/plugin, on each libfabric and each layout of endpoints.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests
general='-Efa.*:Gpu.*:*Failover.*'

if [ ! -x $tests ]; then
  skip "it was not built: install GoogleTest" plugin_tests
  finish
fi
# Under a sanitizer there is time for one layout, and it is the one with the most threads.
if [ -z "$SANITIZERS" ] || [ -n "$no_other" ]; then add_tally on_loopback $tests --gtest_filter="$general"; fi
if [ -n "$no_other" ]; then
  skip "$no_other" "plugin_tests on another libfabric"
else
  [ -n "$SANITIZERS" ] || add_tally on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=0 $tests --gtest_filter="$general"
  add_tally on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=1 OFI_NCCL_DEVICES=lo+lo $tests --gtest_filter="$general"
fi
finish
