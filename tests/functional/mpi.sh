#!/bin/sh
# The three MPI programs on one rail and several, on each libfabric. Then, that they notice a plugin's faults.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
programs=tests/functional
export ASAN_OPTIONS=detect_leaks=0 # Open MPI leaks. plugin.sh looks for ours.

if [ ! -x $programs/ring ]; then
  skip "they were not built: install Open MPI and CLI11" "the MPI tests"
  finish
fi

# mpi_test WHERE RAILS RANKS PROGRAM [OPTION...]
mpi_test() {
  where=$1 rails=$2 ranks=$3 program=$4
  shift 4
  check_unless "$([ "$where" = on_loopback ] || echo "$no_other")" "$program $*, $ranks ranks, $rails, $where" \
    passes_with "$program: passed" "$where" OFI_NCCL_DEVICES="$rails" "$MPIRUN" -n "$ranks" "$programs/$program" "$@"
}

# all_programs WHERE RAILS
all_programs() {
  mpi_test "$@" 2 nccl_message_transfer --quick
  mpi_test "$@" 2 nccl_connection
  mpi_test "$@" 3 ring
}
all_programs on_loopback lo
all_programs on_other_libfabric lo+lo+lo
[ -z "$SANITIZERS" ] || finish

# with_faults FAULTS PROGRAM
with_faults() {
  on_loopback RAILYARD_FAULTS="$1" RAILYARD_WRAPPED="$NCCL_NET_PLUGIN" NCCL_NET_PLUGIN="$PWD/$programs/faulty_plugin.so" \
    "$MPIRUN" -n 2 "$programs/$2" --quick
}
check "the wrapper alone is harmless" passes_with "ring: passed" with_faults none ring
for program in nccl_message_transfer nccl_connection ring; do
  check "$program: errors in clean-up fail the run" \
    fails_with "FAILED on rank .: in clean-up: closeRecv returned" with_faults closeRecv $program
  check "$program: clean-up keeps the first error first, and its own after it" \
    fails_with "FAILED on rank .: irecv returned.*then in clean-up: deregMr.*then in clean-up: finalize" \
    with_faults irecv,deregMr,finalize $program
done
check "a wrong byte is noticed" fails_with "wrong byte" with_faults corrupt nccl_message_transfer
check "a wrong size is noticed" fails_with "wrong size|bytes as" with_faults miscount nccl_message_transfer

end_of_quick_tier
all_programs on_loopback lo+lo+lo
all_programs on_other_libfabric lo
mpi_test on_loopback lo,lo+lo 4 ring --abi 8
mpi_test on_other_libfabric lo+lo 2 nccl_message_transfer --quick --largest

# sockets moves data on a thread of its own, and shm and ofi_rxd only when they are polled.
for provider in sockets:lo shm:shm "udp;ofi_rxd:lo"; do
  check_unless "$no_other" "nccl_connection on ${provider%:*}" passes_with "provider ${provider%:*}.*nccl_connection: passed" \
    on_other_libfabric FI_PROVIDER="${provider%:*}" OFI_NCCL_DEVICES="${provider#*:}" FI_SOCKETS_IFACE=lo FI_UDP_IFACE=lo \
    "$MPIRUN" -n 2 $programs/nccl_connection --quick
done
finish
