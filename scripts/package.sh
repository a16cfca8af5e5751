#!/bin/sh
# Builds a Debian package or a relocatable tarball, and leaves it in build/.
#   scripts/package.sh deb|tarball [OPTIONS OF CONFIGURE]
set -eu
cd "$(dirname "$0")/.."
case ${1-} in
deb) scripts/packages.sh dpkg-dev && made='railyard_*.deb' ;;
tarball) made='railyard-*-linux-*.tar.gz' ;;
*) echo "Usage: scripts/package.sh deb|tarball [OPTIONS OF CONFIGURE]" >&2 && exit 2 ;;
esac
kind=$1
shift
scripts/prepare.sh --no-tests build/package --disable-fast-build CXXFLAGS=-O2 "$@"
make -s -C build/package -j"$(nproc)" "$kind"
# shellcheck disable=SC2086
mv -v build/package/$made build
