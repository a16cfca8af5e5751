#!/bin/sh
# The settings of NCCL and of aws-ofi-nccl, on softefa.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
# These start the plugin very often, which takes minutes under TSan.
[ "$SANITIZERS" != thread ] || { skip "it is left to the other builds" "the settings of NCCL" && finish; }
programs=tests/functional
unset FI_PROVIDER OFI_NCCL_DEVICES

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $programs/ring ] || [ ! -x $programs/plugin_tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev, Open MPI and GoogleTest}" "settings on the efa provider"
  finish
fi

subtests on_softefa p4d $programs/plugin_tests --gtest_filter='EfaSettings.*:EfaUnordered.*'
if is_long_tier; then subtests on_softefa p5en $programs/plugin_tests --gtest_filter='EfaSettings.*'; fi
[ -z "$SANITIZERS" ] || finish

# starts_with PATTERN DMI_NAME [NAME=VALUE...]: on NICs of p5en's kind, which do not announce their order.
starts_with() {
  pattern=$1 name=$2
  shift 2
  # shellcheck disable=SC2016
  passes_with "$pattern" on_softefa --gpu p5en "$@" \
    sh -c 'echo "$0" >"$SYSFS_PATH/devices/virtual/dmi/id/product_name" && exec ./railyard doctor' "$name"
}
check "p5en is trusted with LL128" starts_with "in 128-byte order" p5en.48xlarge
check "another type with its NICs is not" starts_with "in no order" trn2.48xlarge
check "even under p5en's name" starts_with "in no order" trn2.48xlarge OFI_NCCL_FORCE_PRODUCT_NAME=p5en
check "which counts where DMI is hidden" starts_with "in 128-byte order" "" OFI_NCCL_FORCE_PRODUCT_NAME=p5en

check "a GB200's dmabuf is mapped over PCIe" passes_with "GPUDirect RDMA works by dmabuf" \
  on_softefa --gpu p6e-gb200 ./railyard doctor

# is_refused LIBFABRIC PLATFORM NAME=VALUE...: the first variable is named in a report, and nothing aborts.
is_refused() {
  libfabric=$1 machine=$2
  shift 2
  report_has 1 "tostring | test(\"${1%%=*}.*libfabric would abort\")" \
    on_softefa_with "$libfabric" "$machine" "$@" ./railyard doctor --json
}
new=$RAILYARD_OTHER_LIBFABRIC
for setting in TX_MIN_CREDITS= TX_MIN_CREDITS=4294967296 USE_DEVICE_RDMA= "USE_DEVICE_RDMA=1$(printf '\r')" \
  RECVWIN_SIZE=0 RX_SIZE=-1 INTER_READ_SEGMENT_SIZE=; do
  check "FI_EFA_$setting is refused" is_refused "$new" p4d "FI_EFA_$setting"
done
check "so is RDMA on a NIC without it" is_refused "$new" g5 FI_EFA_USE_DEVICE_RDMA=1
check "by selftest too" fails_with "FI_EFA_USE_DEVICE_RDMA asks for RDMA" on_softefa g5 FI_EFA_USE_DEVICE_RDMA=1 ./railyard selftest
check "and a retired variable, even for tcp" is_refused "$new" p4d FI_EFA_MTU_SIZE=1 FI_PROVIDER=tcp OFI_NCCL_DEVICES=lo
old=${RAILYARD_OLD_EFA_LIBFABRIC-}
check_unless "$([ -e "$old/libfabric.so.1" ] || echo "there is no libfabric 1.22")" "and a small window before 2.0" \
  is_refused "$old" p4d FI_EFA_RECVWIN_SIZE=2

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
    "$MPIRUN" -n 2 "$programs/nccl_connection" $few_devices && ! echo "$output" | grep '^railyard:'
}
for machine in p4d p5; do check "a script for aws-ofi-nccl runs on $machine" old_script_runs $machine; done
# shellcheck disable=SC2086
check "and one with numbers beyond every range" passes_with "out of range.*passed" on_softefa p5 OFI_NCCL_CQ_SIZE=1 \
  OFI_NCCL_CQ_READ_COUNT=1024 OFI_NCCL_EAGER_MAX_SIZE=1048576 OFI_NCCL_MIN_STRIPE_SIZE=0 \
  OFI_NCCL_RDMA_MAX_POSTED_EAGER_BUFFERS=100000 "$MPIRUN" -n 2 $programs/nccl_connection $few_devices
finish
