#!/bin/sh
# Builds everything and runs all tests. The last line is their tally.
#   scripts/test.sh [FOLDER [OPTIONS OF CONFIGURE]]     FOLDER is build unless given.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- build
scripts/prepare.sh "$@"
folder=$1
scripts/packages.sh dpkg-dev iproute2 jq util-linux valgrind spin clang libclang-rt-dev \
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

status=0
find "$folder/tests" -name '*.log' -delete 2>/dev/null || true
make -s -C "$folder" -j"$(nproc)" check VERBOSE=1 || status=1
find "$folder/tests" -name '*.log' -exec grep -h '^SKIPPED' {} +  || true
passed=0 failed=0 skipped=0
while read -r log; do
  [ -n "$log" ] || { echo "FAILED: no suite ran" && failed=1 && break; }
  IFS=' ,' read -r more_passed _ more_failed _ more_skipped _ <<END
$({ echo 0 passed, 0 failed, 0 skipped && grep -aE '^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$' "$log"; } | tail -n 1)
END
  [ $((more_passed + more_failed + more_skipped)) -gt 0 ] || { echo "FAILED: $log ran no test" && more_failed=1; }
  passed=$((passed + more_passed)) failed=$((failed + more_failed)) skipped=$((skipped + more_skipped))
done <<END
$(find "$folder/tests" -name '*.log')
END
[ $failed -gt 0 ] || failed=$status
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ]
