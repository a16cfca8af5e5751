#!/bin/sh
# The tests of tests/functional/plugin, on each libfabric and each layout of endpoints.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests

if [ ! -x $tests ]; then
  skip "it was not built: install GoogleTest" plugin_tests
  finish
fi
add_tally on_loopback $tests
if [ -n "$no_other" ]; then
  skip "$no_other" "plugin_tests on another libfabric"
else
  add_tally on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=0 $tests
  add_tally on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=1 OFI_NCCL_DEVICES=lo+lo $tests
fi
finish
