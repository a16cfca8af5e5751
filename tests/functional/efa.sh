#!/bin/sh
# The plugin on libfabric's own efa provider, over softefa.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
programs=tests/functional
unset FI_PROVIDER OFI_NCCL_DEVICES

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $programs/plugin_tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev and GoogleTest}" "all tests on the efa provider"
  finish
fi

new=$RAILYARD_OTHER_LIBFABRIC
old=${RAILYARD_OLD_EFA_LIBFABRIC-}
no_old=$([ -e "$old/libfabric.so.1" ] || echo "there is no libfabric 1.22: set RAILYARD_OLD_EFA_LIBFABRIC to its lib folder")
# mpi RANKS PROGRAM [OPTION]
mpi() { echo ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 "$MPIRUN" -n "$1" "$programs/$2" --quick "${3-$few_devices}"; }

# all_programs WHY_NOT EXPECTED LIBFABRIC [OPTION...] PLATFORM [NAME=VALUE...]
all_programs() {
  why_not=$1 expected=$2
  shift 2
  for program in nccl_message_transfer nccl_connection ring; do
    case $program in ring) job=$(mpi 3 ring) ;; nccl_connection) job=$(mpi 2 $program "") ;; *) job=$(mpi 2 $program) ;; esac
    # shellcheck disable=SC2086
    check_unless "$why_not" "$program: $*" passes_with "provider $expected.*$program: passed" on_softefa_with "$@" $job
  done
}

# What holds of any provider, and what only EFA has.
general='Efa.*:Misuse.ASend*:Misuse.AHandle*:Misuse.AMal*:Misuse.Bad*:Lifecycle.K*:Lifecycle.Fin*:Lifecycle.E*:Lifecycle.Se*'
general="$general:Forks.*:Lifecycle.AF*:Resources.TheD*:Resources.AFur*:Resources.ABurst*:Resources.AFailureToOpen*:Resources.StayFlatOverInit*"
with_peers='Peers.*:Aborts.*-Peers.ThatExited*' # That one expects an IP address.
slow_if_sanitized=$(is_long_tier || [ -z "$SANITIZERS" ] || echo '-Efa.FiveHundred*:Efa.ManyBusy*:Efa.NoSettingAsks*')
subtests on_few_nics p5en $programs/plugin_tests --gtest_filter="EfaDirect.*:EfaAborts.*:$general$slow_if_sanitized"
each_on_softefa "$with_peers" p5en
subtests on_few_nics --gpu p5 $programs/plugin_tests --gtest_filter='Gpu.*:EfaGpuAborts.*'
# With few engines, those that end share them with those that go on.
subtests on_few_nics --gpu p5 OFI_NCCL_ENGINES_PER_DEVICE=2 $programs/plugin_tests --gtest_filter='Restarts.*'
[ -z "$SANITIZERS" ] || end_of_quick_tier
subtests on_few_nics --gpu p5en CUDA_VISIBLE_DEVICES= OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1 $programs/plugin_tests \
  --gtest_filter='Lifecycle.AForkedChild*'

if [ ! -x $programs/ring ]; then
  skip "they were not built: install Open MPI and CLI11" "the MPI programs on the efa provider"
  finish
fi
all_programs "" "efa, in no order, writes emulated.*NCCL_PROTO=\^LL,LL128" "$new" p4d
all_programs "" "efa-direct without unsolicited writes, in 128-byte order.*device 7: [^,]*, 4 rails" "$new" p5
[ -z "$SANITIZERS" ] || finish

on_gpu="GPUDirect RDMA works by dmabuf and by address.*passed"
# shellcheck disable=SC2046
check "nccl_message_transfer on GPU memory" passes_with "$on_gpu" on_softefa --gpu p5en $(mpi 2 nccl_message_transfer) --dmabuf
# shellcheck disable=SC2046
check "ring on GPU memory whose writes lag" passes_with "$on_gpu" on_softefa --gpu --fault=lag:all p6-b200 $(mpi 3 ring) --gpu
# shellcheck disable=SC2046
check "a libfabric without CUDA is named" fails_with "railyard: cannot start: no GPUDirect RDMA.*must be built with CUDA" \
  on_softefa --gpu p4d $(mpi 2 nccl_connection)

# What only the fabric with emulated writes has.
subtests on_softefa p4d $programs/plugin_tests --gtest_filter='EfaFabric.*:EfaAborts.Dereg*:EfaAborts.ASender*'

transfer=$programs/nccl_message_transfer
check "the NIC sees control packets in the low-latency class, and no write" passes_with \
  "sends \([1-9][0-9]* low-latency, [0-9]+ inline\), [1-9][0-9]* writes \(0 low-latency" \
  on_softefa --counters p5 OFI_NCCL_DEVICES=rdmap67s0 "$MPIRUN" -n 2 $transfer --quick
# Of 1,100 adverts, at least 1,000.
check "adverts go inline" passes_with "1[0-9]{3} inline" on_softefa --counters p5 bench/net_bench loop --size 65536 --count 1000
# 12 all-reduces of 4 messages, each of which reaches the GPU by one write.
check "the benchmarks' ring sends what NCCL would" passes_with " 48 writes" \
  on_softefa --gpu --counters p5en bench/net_bench ring --ll --size 8192 --count 10
check "peers on different fabrics say so" fails_with "uses efa-direct with unsolicited.*uses efa, in" \
  on_softefa p5en "$MPIRUN" -n 1 $transfer : -n 1 env OFI_NCCL_EFA_FABRIC=efa $transfer
# shellcheck disable=SC2086
check "a machine with no DMI runs, and is told the cost" passes_with "instance type cannot be read.*4 rails.*passed" \
  on_softefa --no-dmi p5 "$MPIRUN" -n 2 $programs/nccl_connection $few_devices
# shellcheck disable=SC2086
check "a machine that hwloc cannot read runs, and is told the cost" passes_with "railyard: hwloc cannot read.*4 rails.*passed" \
  on_softefa p5 "$MPIRUN" -n 2 env HWLOC_COMPONENTS=stop $programs/nccl_connection $few_devices
check "a container with few NICs runs, and is told the cost" passes_with "only 3 of the 32.*7 of 8 GPUs.*3 rails.*passed" \
  on_softefa p5 FI_EFA_IFACE=rdmap67s0,rdmap68s0,rdmap69s0 "$MPIRUN" -n 2 $programs/nccl_connection

end_of_quick_tier
all_programs "" "efa-direct with unsolicited writes, in 128-byte order.*device 7: [^,]*, 2 rails" "$new" p5en
all_programs "" "efa-direct with unsolicited writes.*device 7: [^,]*, 1 rail" "$new" --seed=2 p6-b200
all_programs "" "efa-direct without" "$new" p5en FI_EFA_USE_UNSOLICITED_WRITE_RECV=0
all_programs "" "efa, in 128-byte order" "$new" p5en OFI_NCCL_EFA_FABRIC=efa
all_programs "" "efa, in no order, writes emulated" "$new" g5
all_programs "$no_old" "efa, in no order, writes emulated" "$old" p4d
all_programs "$no_old" "efa, in 128-byte order" "$old" p6-b200
# The system's is 1.17 on Debian 12, the oldest that we support. It uses no RDMA write.
no_system=$(grep -qs efadv_query_device "$(ldd "$NCCL_NET_PLUGIN" | awk '/libfabric/ { print $3 }')" ||
  echo "the system's libfabric has no efa provider")
all_programs "$no_system" "efa" "" p4d
all_programs "$no_system" "efa" "" p5en
subtests on_softefa p5 $programs/plugin_tests --gtest_filter='Efa.*:EfaDirect.*'
subtests on_softefa p4d $programs/plugin_tests --gtest_filter="$general"
each_on_softefa "$with_peers" p4d
if [ -z "$no_old" ]; then
  subtests on_softefa_with "$old" p4d $programs/plugin_tests --gtest_filter='EfaFabric.Finalize*:EfaFabric.*Tagged*:EfaFabric.ASend*:Forks.AChild*'
else
  skip "$no_old" "closing beside a silent NIC on libfabric 1.22"
fi
check "1 GiB goes as one write" passes_with passed \
  on_softefa --fast p6-b200 OFI_NCCL_DEVICES=rdmap67s0 "$MPIRUN" -n 2 $transfer --quick --largest
finish
