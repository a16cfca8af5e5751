# shellcheck shell=sh disable=SC2034,SC2154
# For the scripts that test GPUDirect RDMA. They set $top, and their arguments start with PREFIX BUILD LIBFABRIC.
# shellcheck source=tests/support/tally.sh
. "$top/tests/support/tally.sh"
prefix=$(cd "$1" && pwd) && programs=$2/tests || exit 2
export LD_LIBRARY_PATH="$prefix/lib:$3${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" NCCL_NET_PLUGIN=railyard NCCL_NET=Libfabric

# The real GPU is nowhere near the simulated machine's NICs.
export NCCL_NET_GDR_LEVEL=SYS NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,REG
if ! nvidia-smi -L >/dev/null 2>&1; then
  skip "there is no GPU" "all tests of GPUDirect RDMA"
  finish
fi

# on [OPTION...] PLATFORM [NAME=VALUE...] COMMAND...
on() {
  options=
  while [ "${1#-}" != "$1" ]; do options="$options $1" && shift; done
  platform=$1
  shift
  # shellcheck disable=SC2086
  timeout "${RAILYARD_TIMEOUT:-600}" "$prefix/bin/softefa" $options "$platform" "$top/scripts/loopback.sh" env "$@"
}

# directly PATTERN [OPTION...] PLATFORM ...: it passes, and NCCL says GDRDMA of every connection.
directly() {
  wanted=$1
  shift
  passes_with "via NET/Libfabric/[0-9]+/GDRDMA" on "$@" && output_has "$wanted" &&
    ! printf '%s\n' "$output" | grep 'via NET' | grep -v GDRDMA
}
