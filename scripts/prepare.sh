#!/bin/sh
# Installs what the build and the tests need, and configures a build folder if that has not been done:
#   scripts/prepare.sh FOLDER [OPTIONS OF CONFIGURE]
set -eu
top=$(cd "$(dirname "$0")/.." && pwd)
folder=${1:?give a build folder}
shift

"$top/scripts/packages.sh" autoconf automake g++ make libfabric-dev libhwloc-dev libibverbs-dev libopenmpi-dev \
  openmpi-bin libcli11-dev libgmock-dev libgtest-dev libtomlplusplus-dev nlohmann-json3-dev
[ -x "$top/configure" ] || "$top/autogen.sh"
mkdir -p "$folder"
cd "$folder"
if [ ! -f Makefile ] || [ $# -gt 0 ]; then "$top/configure" --quiet "$@"; fi
