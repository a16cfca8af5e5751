#!/bin/sh
# The plugin's tests in which several threads are at work. They are all that CI's quick tier runs under TSan.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests
if [ "$SANITIZERS" != thread ] || is_long_tier; then
  skip "other suites run them here" "the tests of threads"
  finish
fi
if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev and GoogleTest}" "the tests of threads"
  finish
fi

callers='Lifecycle.ServesTwoThreads*:Lifecycle.ExitsCleanlyWhile*:Lifecycle.KeepsOther*'
subtests on_few_nics p5en $tests --gtest_filter="$callers:EfaDirect.AnEngineWorks*:EfaAborts.*"
each_on_softefa 'Peers.Keep*:Aborts.*' p5en
subtests on_few_nics --gpu p5en $tests --gtest_filter='Gpu.ASlow*:Gpu.AnAbort*:Gpu.MessagesThat*'
subtests on_few_nics p5 $tests --gtest_filter='Failover.TheFirstRail*'
subtests on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=1 OFI_NCCL_DEVICES=lo+lo $tests \
  --gtest_filter='SendThread.*:Resources.ThreadsWith*:Lifecycle.ServesTwoThreads*:Aborts.While*'
finish
