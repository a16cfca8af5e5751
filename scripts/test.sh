#!/bin/sh
# Builds everything and runs all tests. The last line is their tally.
#   scripts/test.sh [FOLDER [OPTIONS OF CONFIGURE]]     FOLDER is build unless given.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- build
scripts/prepare.sh "$@"
folder=$1
scripts/packages.sh dpkg-dev iproute2 jq util-linux valgrind spin clang libclang-rt-dev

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
find "$folder/tests" -name '*.log' -exec awk -v status=$status '
  /^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$/ { last[FILENAME] = $0 }
  END {
    for (name in last) { split(last[name], word, " "); passed += word[1]; failed += word[3]; skipped += word[5] }
    printf "%d passed, %d failed, %d skipped\n", passed, failed == 0 ? status : failed, skipped
  }' {} +
exit $status
