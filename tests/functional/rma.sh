#!/bin/sh
# One-sided operations on softefa's stand-in GPU, with signals through the NIC and through a stand-in for GDRCopy.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests
unset FI_PROVIDER

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev and GoogleTest}" "all one-sided operations"
  finish
fi
two=OFI_NCCL_DEVICES=rdmap67s0+rdmap68s0,rdmap69s0+rdmap70s0

subtests on_softefa --gpu p5en $two $tests --gtest_filter='OneSided.*'
each_on_softefa 'OneSidedPeers.*' --gpu p5en $two
subtests on_softefa p5en $two $tests --gtest_filter='NoOneSided.*'
[ -z "$SANITIZERS" ] || end_of_quick_tier
subtests on_softefa --gpu --gdrcopy p5en $two $tests --gtest_filter='OneSided.*Signal*:OneSided.Alloc*'

# ranks COUNT "OPTION..." [--OPTION...] PLATFORM [NAME=VALUE...]
ranks() {
  count=$1 options=$2
  shift 2
  # shellcheck disable=SC2086
  check_unless "$([ -x tests/functional/rma ] || echo "it was not built: install Open MPI and CLI11")" \
    "rma $options, $count ranks: $*" passes_with "rma: passed" on_softefa --gpu "$@" \
    ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 "$MPIRUN" -n "$count" tests/functional/rma $options
}
ranks 3 --dmabuf p5en $two
ranks 2 --gpu --gdrcopy --fault=lag:all p5 NCCL_NET_FORCE_FLUSH=1 OFI_NCCL_DEVICES=rdmap67s0+rdmap68s0+rdmap69s0+rdmap70s0

end_of_quick_tier
subtests on_softefa p4d $tests --gtest_filter='NoOneSided.*'
subtests on_softefa --gpu p5 $two $tests --gtest_filter='OneSided.*'
ranks 4 --gpu --gdrcopy p6-b200
ranks 2 "" p5en
ranks 3 --gpu p5en OFI_NCCL_FAILOVER=1
ranks 1 "--gpu --largest" --fast p5en $two
finish
