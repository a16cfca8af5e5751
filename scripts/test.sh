#!/bin/sh
# Builds everything and runs the quick tier of tests, or with --long all of them. The last line is their tally.
#   scripts/test.sh [--long] [FOLDER [OPTIONS OF CONFIGURE]]     FOLDER is build unless given.
# With SUITES set to some test scripts, it builds nothing and runs only those.
set -eu
cd "$(dirname "$0")/.."
[ "${1-}" != --long ] || { export RAILYARD_TIER=long && shift; }
[ $# -gt 0 ] || set -- build
# With huge pages the compilers are a little quicker.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
scripts/prepare.sh "$@"
folder=$1
scripts/packages.sh rpm python3-pip python3-wheel iproute2 curl jq pdsh prometheus util-linux valgrind spin clang libclang-rt-dev \
  ibverbs-providers ibverbs-utils libfabric-bin perftest python3-pyverbs rdma-core

# The one binary also runs on two releases of libfabric that have the efa provider. Without them, those tests say so.
libfabric() {
  if [ ! -d "build/libfabric-$1/lib" ] && command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$PWD/build/libfabric-$1" --override-channels -c conda-forge "libfabric=$1" >&2
  fi
  echo "$PWD/build/libfabric-$1/lib"
}
export RAILYARD_OTHER_LIBFABRIC="${RAILYARD_OTHER_LIBFABRIC:-$(libfabric 2.6.0)}"
export RAILYARD_OLD_EFA_LIBFABRIC="${RAILYARD_OLD_EFA_LIBFABRIC:-$(libfabric 1.22.0)}"

# A build that fails leaves no result, which counts as a failure.
mkdir -p "$folder/tests"
find "$folder/tests" \( -name '*.log' -o -name '*.trs' \) -delete
status=0
# Tests spend part of their time waiting, so one more runs than there are processors.
jobs=-j$(($(nproc) + 1))
if [ -n "${SUITES-}" ]; then
  # shellcheck disable=SC2046,SC2086
  make -s -C "$folder" "$jobs" $(printf '%s.log ' $SUITES) || status=1
else
  make -s -C "$folder" -j"$(nproc)" check-programs && make -s -C "$folder" "$jobs" check || status=1
fi
scripts/tally.sh "$folder/tests"
exit $status
