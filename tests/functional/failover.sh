#!/bin/sh
# Failover: rails that fail on softefa and between network namespaces, and the general tests with it switched on.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev and GoogleTest}" "all tests of failover"
  finish
fi

subtests on_softefa p5 $tests --gtest_filter='Failover.*:EfaFailover.*'
subtests on_softefa --gpu p5 $tests --gtest_filter='GpuFailover.*'
[ -z "$SANITIZERS" ] || end_of_quick_tier
selftest="./railyard selftest -o tests/functional/selftest.json"
# shellcheck disable=SC2086
check "the assumptions hold on softefa" passes_with "ok +A1.*ok +A2.*ok +A3.*ok +A4.*ok +A5" on_softefa --gpu --fault=twice:all p5 $selftest
[ -z "$SANITIZERS" ] || finish
# shellcheck disable=SC2086
check "a NIC that breaks them is found out" fails_with "failure +A1.*failure +A2.*failure +A4" \
  on_softefa --gpu --fault=lag:all --fault=ghost:all p5en $selftest

if on_two_hosts true; then
  subtests on_two_hosts LD_LIBRARY_PATH="$RAILYARD_OTHER_LIBFABRIC" $tests --gtest_filter='Failover.*:TcpFailover.*'
  if is_long_tier; then subtests on_two_hosts $tests --gtest_filter='Failover.RailsAreCut*'; fi
else
  skip "network namespaces cannot be made: allow unprivileged user namespaces, or run as root" "failover on tcp"
fi

end_of_quick_tier
general='Peers.*:Aborts.*:Resources.TheD*-Peers.ThatExited*'
each_on_softefa "EfaAborts.*:$general" p5en OFI_NCCL_FAILOVER=1
subtests on_other_libfabric OFI_NCCL_FAILOVER=1 OFI_NCCL_DEVICES=lo+lo $tests --gtest_filter="$general"
finish
