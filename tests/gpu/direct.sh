#!/bin/sh
# GPUDirect RDMA with real NCCL on one GPU, through libfabric's efa provider on softefa.
#
#   direct.sh PREFIX BUILD LIBFABRIC [NCCL_TESTS [GROUP...]]
#
# LIBFABRIC is the lib folder of one that was built with CUDA, and NCCL_TESTS the build folder of nccl-tests, with MPI.
# The groups are plugin, protocols, restarts, failover, nccl_tests, gin and pytorch. All run unless some are named.
# The group gin needs root and NCCL 2.30. It runs those of these programs that are in NCCL_TESTS: alltoall_perf, NCCL's
# example alltoall_gin, nccl_ep's ep_test, and aws-ofi-nccl's rma, rma_duplicate_mr and rma_multiseg_signal. Build the
# example and the last three with `cudaSetDevice` defined to take GPU 0.
set -u
top=$(cd "$(dirname "$0")/../.." && pwd)
[ $# -ge 3 ] || { sed -n '2,10s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
# shellcheck source=tests/gpu/setup.sh
. "$top/tests/gpu/setup.sh"
nccl_tests=${4-}
shift $(($# < 4 ? $# : 4))

plugin() {
  unset NCCL_DEBUG
  # libfabric would otherwise turn an address into a dmabuf by itself.
  subtests on p5 FI_HMEM_CUDA_USE_DMABUF=0 "$programs/functional/plugin_tests" --gtest_filter='Gpu.*'
  for way in "p5 --gpu" "p5en --dmabuf" "p4d --gpu"; do
    for job in "2 nccl_message_transfer" "3 ring"; do
      check "${job#* } $way" passes_with "GPUDirect RDMA works.*: passed" \
        on "${way% *}" mpirun -n "${job% *}" "$programs/functional/${job#* }" --quick "${way#* }"
    done
  done
  export NCCL_DEBUG=INFO
}

# reads_are -lt|-gt NAME=VALUE: than a tenth of the writes. A few reads are the probes of an end that waits.
reads_are() {
  directly "all-to-all: right" --counters p5 NCCL_PROTO=Simple NCCL_NET_FORCE_FLUSH=1 "$2" "$collectives" --up-to 4m || return
  counters=$(printf '%s\n' "$output" | grep '^softefa: .* reads')
  echo "$counters"
  writes=${counters% writes*} reads=${counters% reads*}
  test $((10 * ${reads##* })) "$1" "${writes##* }"
}

protocols() {
  collectives=$programs/gpu/collectives
  for protocol in Simple LL LL128; do
    for flush in 0 1; do
      check "$protocol, NCCL_NET_FORCE_FLUSH=$flush" directly "all-to-all: right" \
        p5 NCCL_PROTO="$protocol" NCCL_NET_FORCE_FLUSH="$flush" "$collectives" --up-to 32m
    done
  done
  check "p5en, up to 256 MiB" directly "all-to-all: right" p5en "$collectives"
  check "p6-b200, 4 ranks, by address" directly "all-to-all: right" \
    p6-b200 OFI_NCCL_DISABLE_DMABUF=1 FI_HMEM_CUDA_USE_DMABUF=0 "$collectives" --ranks 4 --up-to 4m
  check "p4d" directly "all-to-all: right" p4d NCCL_NET_FORCE_FLUSH=1 "$collectives" --up-to 4m
  check "a flush reads through the NICs" reads_are -gt OFI_NCCL_CUDA_FLUSH_ENABLE=0
  check "CUDA's flush does not" reads_are -lt OFI_NCCL_CUDA_FLUSH_ENABLE=1
  set -- --fault=lag:all p5 NCCL_PROTO=Simple NCCL_NET_FORCE_FLUSH=1
  check "where writes lag, flushes make results right" directly "all-to-all: right" "$@" "$collectives" --up-to 4m
  check "and without flushes they are wrong" fails_with "is wrong at element" \
    on "$@" OFI_NCCL_GDR_FLUSH_DISABLE=1 "$collectives" --up-to 4m
}

restarts() {
  check "restarts under traffic" directly "restarts: all right" p5en "$programs/gpu/collectives" --ranks 3 --restarts 40
}

# NIC 0 is the first rail of the first device. It dies in the middle of the all-reduces.
failover() {
  for protocol in Simple LL LL128; do
    # shellcheck disable=SC2016
    check "$protocol outlives a NIC that dies and returns" directly "has failed.*back in use.*all-reduces are right" \
      p5 OFI_NCCL_FAILOVER=1 OFI_NCCL_DEVICES=rdmap67s0+rdmap68s0+rdmap69s0+rdmap70s0 NCCL_PROTO="$protocol" \
      NCCL_NET_FORCE_FLUSH=1 sh -c '"$@" 2>&1 | while read -r line; do
        echo "$line"
        case $line in busy) "$0" fault dead:0@0.5 && "$0" fault heal:0@1.5 ;; esac
      done' "$prefix/bin/softefa" "$programs/gpu/collectives" --busy-for 8
    printf '%s\n' "$output" | grep 'are right'
  done
}

# The user's buffers are the only regions of about 20 MiB.
nccl_tests() {
  missing=$([ -x "$nccl_tests/all_reduce_perf" ] || echo "give the build folder of nccl-tests")
  carried='released 2[0-9]{7} bytes of GPU memory[^:]*: [a-z0-9, ]* (sent|received) [1-9]'
  for test in all_reduce all_gather reduce_scatter alltoall sendrecv; do
    for way in "" "-R 1" "-G 2"; do
      wanted="Out of bounds values : 0 OK"
      # NCCL reduce-scatters through its own buffers.
      [ -z "$way" ] || [ "$test" = reduce_scatter ] || wanted="$carried.*$wanted|$wanted.*$carried"
      # shellcheck disable=SC2016,SC2086
      check_unless "$missing" "${test}_perf $way" directly "$wanted" p5en NCCL_TESTS_DEVICE=0 mpirun -n 2 \
        sh -c 'NCCL_HOSTID=rank-$OMPI_COMM_WORLD_RANK exec "$@"' - "$nccl_tests/${test}_perf" -b 80 -e 20M -f 8 -w 1 -n 2 $way
    done
  done
}

# on_hosts RANKS PROGRAM [ARGUMENT...]: each rank has a host name of its own, by which nccl_ep counts nodes. That needs root.
on_hosts() {
  ranks=$1
  shift
  # shellcheck disable=SC2016
  on p5en NCCL_TESTS_DEVICE=0 mpirun -n "$ranks" unshare --uts \
    sh -c 'export NCCL_HOSTID=rank-$OMPI_COMM_WORLD_RANK && hostname "$NCCL_HOSTID" && exec "$@"' - "$@"
}

# one_sided PATTERN RANKS PROGRAM [ARGUMENT...]
one_sided() {
  pattern=$1 ranks=$2 program=$3
  shift 3
  check_unless "$([ -x "$nccl_tests/$program" ] || echo "it is not in NCCL_TESTS")" "$program${*:+ $*}, $ranks ranks" \
    passes_with "$pattern" on_hosts "$ranks" "$nccl_tests/$program" "$@"
}

gin() {
  ours='RMA/Plugin: Assigned plugin Railyard to comm'
  for kernel in 3 4; do
    one_sided "$ours.*Out of bounds values : 0 OK" 2 alltoall_perf -R 2 -D "$kernel" -b 128 -e 32M -f 8 -w 1 -n 2
  done
  one_sided "$ours.*Out of bounds values : 0 OK" 4 alltoall_perf -R 2 -D 3 -b 128 -e 4M -f 32 -w 1 -n 2
  one_sided "$ours.*result: PASSED" 2 alltoall_gin
  for ranks in 2 4; do one_sided "$ours.*Dispatch flow passed.*Combine verification PASSED" "$ranks" ep_test -a ll -t 128; done
  for test in rma rma_duplicate_mr rma_multiseg_signal; do one_sided "Test completed successfully" 2 "$test"; done
}

learns_as_over_sockets() {
  directly losses p5en python3 "$lifecycle" ddp && ours=$(printf '%s\n' "$output" | grep -o 'losses.*') &&
    [ "$ours" = "$(on p5en NCCL_NET_PLUGIN=none NCCL_NET=Socket python3 "$lifecycle" ddp | grep -o 'losses.*')" ]
}

pytorch() {
  lifecycle=$top/tests/gpu/torch_lifecycle.py
  missing=$(python3 -c 'import torch' 2>/dev/null || echo "python3 has no PyTorch")
  check_unless "$missing" "1,000 replays of a graph" directly "replays right" p5en python3 "$lifecycle" graphs
  check_unless "$missing" "100 rounds with flat memory" directly "rounds right" p5en python3 "$lifecycle" restarts
  printf '%s\n' "${output-}" | grep 'rounds right'
  check_unless "$missing" "DDP's losses are those over sockets" learns_as_over_sockets
}

[ $# -gt 0 ] || set -- plugin protocols restarts failover nccl_tests gin pytorch
for group; do
  case $group in
  plugin | protocols | restarts | failover | nccl_tests | gin | pytorch) "$group" ;;
  *) check "$group is a group" false ;;
  esac
done
finish
