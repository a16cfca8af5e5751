#!/bin/sh
# Builds everything and runs all tests. The last line is their tally.
#   scripts/test.sh [FOLDER [OPTIONS OF CONFIGURE]]     FOLDER is build unless given.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- build
scripts/prepare.sh "$@"
folder=$1

# The tests run the one binary on a second release of libfabric too, and say so if they have none.
other=$PWD/build/libfabric-2.6
if [ -z "${RAILYARD_OTHER_LIBFABRIC-}" ]; then
  if [ ! -d "$other/lib" ] && command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$other" --override-channels -c conda-forge libfabric=2.6.0
  fi
  export RAILYARD_OTHER_LIBFABRIC="$other/lib"
fi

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
