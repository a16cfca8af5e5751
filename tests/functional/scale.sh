#!/bin/sh
# A large job's connections, stopped peers and aborts, and NICs that fail, on softefa. docs/scale.md has the figures.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev and GoogleTest}" "all tests at scale"
  finish
fi

# Each peer is a process, which starts sooner with few NICs.
two=OFI_NCCL_DEVICES=rdmap67s0+rdmap68s0,rdmap69s0+rdmap70s0
four=OFI_NCCL_DEVICES=rdmap67s0+rdmap68s0+rdmap69s0+rdmap70s0

subtests on_softefa p5en $two $tests --gtest_filter='EfaConnections.*:EfaManyAborts.*:EfaLimits.*:EfaTwoRails.*'
[ -z "$SANITIZERS" ] || end_of_quick_tier
subtests on_softefa p5 $four $tests --gtest_filter='LatePeers.*'
subtests on_softefa p4d $tests --gtest_filter='EfaAbort.*:EfaManyAborts.*Gone'
subtests on_softefa p6-b200 $tests --gtest_filter='EfaOneRail.*'
end_of_quick_tier
subtests on_softefa p5en $two $tests --gtest_filter='LatePeers.*'
subtests on_softefa p5 $four $tests --gtest_filter='EfaConnections.*'
subtests on_softefa p4d $tests --gtest_filter='EfaOneRail.*BothEnds:EfaManyAborts.*Answers:EfaManyAborts.*Too:LatePeers.*'
finish
