#!/bin/sh
# The settings of NCCL and of aws-ofi-nccl, on softefa.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
programs=tests/functional
unset FI_PROVIDER OFI_NCCL_DEVICES

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $programs/ring ] || [ ! -x $programs/plugin_tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev, Open MPI and GoogleTest}" "settings on the efa provider"
  finish
fi

add_tally on_softefa p4d $programs/plugin_tests --gtest_filter='EfaSettings.*:EfaUnordered.*'
add_tally on_softefa p5en $programs/plugin_tests --gtest_filter='EfaSettings.*'
[ -z "$SANITIZERS" ] || finish

# Every variable of aws-ofi-nccl 1.21 that it has not removed, at its default there.
its_defaults=$(printf 'OFI_NCCL_%s ' USE_IPV6_TCP=false EXCLUDE_TCP_IF=lo,docker0 GDR_FLUSH_DISABLE=false NIC_DUP_CONNS=0 \
  CUDA_FLUSH_ENABLE=false MR_KEY_SIZE=2 MR_CACHE_DISABLE=false CQ_READ_COUNT=4 GIN_CQ_PROCESS_MAX_ITER=4 CQ_SIZE=12288 \
  PROTOCOL=SENDRECV DISABLE_NATIVE_RDMA_CHECK=false DISABLE_GDR_REQUIRED_CHECK=false DISABLE_DMABUF=false \
  MIN_STRIPE_SIZE=131072 SCHED_MAX_SMALL_RR_SIZE=64 RDMA_MIN_POSTED_EAGER_BUFFERS=64 RDMA_MAX_POSTED_EAGER_BUFFERS=128 \
  RDMA_MIN_POSTED_CONTROL_BUFFERS=16 RDMA_MAX_POSTED_CONTROL_BUFFERS=32 RR_CTRL_MSG=true NET_LATENCY=0.0 \
  EAGER_MAX_SIZE=8192 ERRORCHECK_MUTEX=false ENDPOINT_PER_COMM=false ABORT_ON_ERROR=false TUNER_TYPE=Region \
  TUNER_NUM_CHANNELS=8 TUNER_NET_LATENCY=20 TUNER_NET_COMP_OVERHEAD=3 USE_LOW_LATENCY_TC=true FORCE_NUM_RAILS=0 \
  EARLY_COMPLETION=true DISABLE_CLOSE_MESSAGE=true SKIP_NICS_WITHOUT_ACCEL_AT_SAME_PCI_LEVEL=false CM_NUM_RX_BUFFERS=32 \
  PROGRESS_MODEL=UNSPEC PLATFORM=AWS NVTX_TRACE_DIMENSION=PER_COMM GDAKI_EFA_HW_COUNTER=auto FORCE_PRODUCT_NAME=)
old_script_runs() {
  # shellcheck disable=SC2086
  passes_with "provider efa.*passed" on_softefa "$1" $its_defaults NCCL_NET="AWS Libfabric" FI_PROVIDER=efa \
    FI_EFA_USE_DEVICE_RDMA=1 FI_EFA_USE_HUGE_PAGE=0 FI_EFA_FORK_SAFE=1 NCCL_PROTO=simple \
    "$MPIRUN" -n 2 "$programs/nccl_connection" --quick && ! echo "$output" | grep '^railyard:'
}
for machine in p4d p5; do check "a script for aws-ofi-nccl runs on $machine" old_script_runs $machine; done
check "and one with numbers beyond every range" passes_with "out of range.*passed" on_softefa p5 OFI_NCCL_CQ_SIZE=1 \
  OFI_NCCL_CQ_READ_COUNT=1024 OFI_NCCL_EAGER_MAX_SIZE=1048576 OFI_NCCL_MIN_STRIPE_SIZE=0 \
  OFI_NCCL_RDMA_MAX_POSTED_EAGER_BUFFERS=100000 "$MPIRUN" -n 2 $programs/nccl_connection --quick
finish
