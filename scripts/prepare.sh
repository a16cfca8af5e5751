#!/bin/sh
# Installs what the build and the tests need, and configures a build folder if that has not been done:
#   scripts/prepare.sh [--no-tests] FOLDER [OPTIONS OF CONFIGURE]
set -eu
top=$(cd "$(dirname "$0")/.." && pwd)
packages="autoconf automake libtool pkg-config g++ make libfmt-dev libhwloc-dev libibverbs-dev"
packages="$packages libcli11-dev libtomlplusplus-dev nlohmann-json3-dev libsodium-dev libcpp-httplib-dev"
# What AWS's EFA installer has brought is used as it is.
[ -d /opt/amazon/efa/include ] || packages="$packages libfabric-dev"
if [ "${1-}" = --no-tests ]; then
  shift
  optimised=yes
else
  optimised=no
  packages="$packages libgmock-dev libgtest-dev"
  [ -d /opt/amazon/openmpi/include ] || packages="$packages libopenmpi-dev openmpi-bin"
fi
folder=${1:?give a build folder}
shift

# shellcheck disable=SC2086
"$top/scripts/packages.sh" $packages
if [ ! -x "$top/configure" ] || [ ! -e "$top/build-aux/tap-driver.sh" ]; then "$top/autogen.sh"; fi
mkdir -p "$folder"
cd "$folder"
if [ -f Makefile ]; then
  [ $# -gt 0 ] || exit 0
  # make does not see that options have changed.
  [ "$*" = "$(cat options 2>/dev/null)" ] || make -s clean >/dev/null
fi
# ccache does not cache a file that uses a precompiled header.
case $* in *ccache*) fast=no ;; *) fast=yes ;; esac
"$top/configure" --quiet --enable-fast-build=$fast --enable-optimised-command=$optimised CXXFLAGS="${CXXFLAGS:--O2}" "$@"
printf '%s\n' "$*" >options
