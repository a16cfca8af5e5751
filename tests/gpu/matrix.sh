#!/bin/sh
# Every collective, checked, with GPUDirect RDMA on softefa: a row for each NCCL, and a column for each instance type.
#
#   matrix.sh PREFIX BUILD LIBFABRIC NCCL_LIBRARY...
#
# LIBFABRIC is the lib folder of one that was built with CUDA. PLATFORMS (default: "p4d p5 p5en p6-b200"), RANKS (2) and
# UP_TO (32m) change what runs. The output of a run that fails goes to standard error.
set -u
top=$(cd "$(dirname "$0")/../.." && pwd)
[ $# -ge 4 ] || { sed -n '2,7s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
# shellcheck source=tests/gpu/setup.sh
. "$top/tests/gpu/setup.sh"
shift 3
platforms=${PLATFORMS:-p4d p5 p5en p6-b200}

# shellcheck disable=SC2086
matrix=$(printf '%-10s' NCCL $platforms)
for library; do
  cells='' release='?'
  for platform in $platforms; do
    check "$library as $platform" directly "all-to-all: right" "$platform" "$programs/gpu/collectives" \
      --processes --nccl "$library" --ranks "${RANKS:-2}" --up-to "${UP_TO:-32m}" >&2
    cells="$cells $([ "$tap_result" = ok ] && echo ok || echo FAILED)"
    release=$(printf '%s\n' "$output" | sed -n 's/^NCCL \([0-9.]*\)$/\1/p' | grep . || echo "$release")
  done
  # shellcheck disable=SC2086
  matrix=$(echo "$matrix" && printf '%-10s' "$release" $cells)
done
echo "$matrix"
finish
