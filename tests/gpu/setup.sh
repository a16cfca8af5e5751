# shellcheck shell=sh disable=SC2034,SC2154
# For the scripts that test GPUDirect RDMA. They set $top, and their arguments start with PREFIX BUILD LIBFABRIC.
prefix=$(cd "$1" && pwd) && programs=$2/tests || exit 2
export LD_LIBRARY_PATH="$3${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# shellcheck source=tests/gpu/installed.sh
. "$top/tests/gpu/installed.sh"

# The real GPU is nowhere near the simulated machine's NICs.
export NCCL_NET_GDR_LEVEL=SYS NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,REG
if ! nvidia-smi -L >/dev/null 2>&1; then
  skip "there is no GPU" "all tests of GPUDirect RDMA"
  finish
fi

# directly PATTERN [OPTION...] PLATFORM ...: it passes, and NCCL says GDRDMA of every connection.
directly() {
  wanted=$1
  shift
  passes_with "via NET/Libfabric/[0-9]+/GDRDMA" on "$@" && output_has "$wanted" &&
    ! printf '%s\n' "$output" | grep 'via NET' | grep -v GDRDMA
}
