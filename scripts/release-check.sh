#!/bin/sh
# Tries each way in which the last commit reaches a user, from a clone of its own outside the checkout.
#   scripts/release-check.sh [PART...]     All of them unless some are named.
#
#   clone   g++: ./autogen.sh, configure and make install, then nccl_message_transfer from the installation alone
#   dist    the source tarball has every file; clang++ builds it, and installed it passes nccl_message_transfer
#   clang   clang++ builds everything, optimised, and the unit tests pass
#   arm     everything cross-compiles for aarch64, and the unit tests pass under QEMU
#   debian  in a new Debian 12 root: the package and the tarball are built, and work in a second root. It needs root.
set -u
top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/support/tally.sh
. "$top/tests/support/tally.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$work/source
jobs=-j$(nproc)
quickly="$top/.ci/unify all"
transferred="nccl_message_transfer: passed"

# configure FOLDER OPTION...: and goes there.
configure() {
  cd "$work" && "$source/scripts/prepare.sh" "$@" --enable-werror --without-cuda && cd "$1" || exit
}

clone() {
  configure clone --prefix="$work/prefix" --without-gtest
  check "a clone installs" make -s "$jobs" install install-tests
  cd "$work" && rm -rf clone
  check "installed from a clone, it transfers" passes_with "$transferred" env LD_LIBRARY_PATH="$work/prefix/lib" \
    prefix/libexec/railyard/loopback.sh mpirun -n 2 prefix/libexec/railyard/nccl_message_transfer --quick
}

has_every_file() {
  tar -tzf railyard-*.tar.gz | cut -d/ -f2- >files && ! git -C "$source" ls-files ':!.*' | grep -vxFf files
}

dist() {
  "$top/scripts/packages.sh" clang || exit
  configure dist --without-gtest --without-mpi CXX=clang++
  check "make distcheck with clang++, and installed it transfers" passes_with "$transferred.*ready for distribution" \
    make -s "$jobs" distcheck TESTS=tests/functional/install.sh \
    DISTCHECK_CONFIGURE_FLAGS="--enable-werror --without-gtest --without-cuda CXX='$quickly clang++' CXXFLAGS=-O0"
  check "the source tarball has every file" has_every_file
}

clang() {
  "$top/scripts/packages.sh" clang || exit
  configure clang CXX=clang++ CXXFLAGS=-O2
  check "clang++ builds everything" make -s "$jobs" check-programs
  add_tally tests/unit/unit_tests --gtest_brief=1
}

# debian_root FOLDER OPTION...: from the sources that this machine's apt has, if it runs Debian 12.
debian_root() {
  "$top/scripts/packages.sh" mmdebstrap || exit
  folder=$work/$1 sources=/etc/apt/sources.list.d/debian.sources
  shift
  # shellcheck disable=SC2046
  mmdebstrap --quiet "$@" bookworm "$folder" $(grep -ls bookworm "$sources") || exit
}

allows_64_kib_pages() {
  segments=$(readelf -lW ./*.so railyard | grep LOAD) && ! echo "$segments" | grep -v ' 0x10000$'
}

arm() {
  "$top/scripts/packages.sh" g++-aarch64-linux-gnu qemu-user || exit
  debian_root arm64 --arch=arm64 --variant=extract \
    --include=libc6-dev,libfabric-dev,libhwloc-dev,libibverbs-dev,libgmock-dev,libcli11-dev,libtomlplusplus-dev,nlohmann-json3-dev
  root=$work/arm64
  configure arm --host=aarch64-linux-gnu --without-mpi CXX="$quickly aarch64-linux-gnu-g++ --sysroot=$root" CXXFLAGS=-O2
  check "aarch64: everything builds" make -s "$jobs" check-programs
  check "aarch64: the tarball builds" make -s tarball
  check "aarch64: the libraries load with 64 KiB pages" allows_64_kib_pages
  add_tally env RAILYARD_SEEDS=20 qemu-aarch64 -L "$root" tests/unit/unit_tests --gtest_brief=1
}

# inside ROOT SCRIPT: its mounts and processes end with it.
inside() {
  # shellcheck disable=SC2016
  unshare --mount --pid --fork sh -c 'mount -t proc proc "$1/proc" && mount -t tmpfs tmpfs "$1/dev/shm" &&
    exec chroot "$1" env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive sh -ec "$2"' - "$work/$1" "$2"
}

debian() {
  debian_root builder --variant=minbase
  cp -a "$work/builder" "$work/user"
  git clone -q "$source" "$work/builder/railyard"
  check "Debian: both packages are built" passes_with "Made.*Made" inside builder 'cd railyard
    scripts/packages.sh libopenmpi-dev && scripts/package.sh deb && scripts/package.sh tarball'
  cp "$work"/builder/railyard/build/railyard[-_]* "$work/user"
  # shellcheck disable=SC2016
  on_tcp='export LD_LIBRARY_PATH=$PWD/lib; libexec/railyard/loopback.sh'
  check "Debian: the tarball starts with libfabric alone" passes_with "ok +start.*ok +rails" inside user \
    "apt-get update -qq; apt-get install -qq --no-install-recommends libfabric1; tar -C /srv -xf /railyard-*.tar.gz
    cd /srv/railyard; $on_tcp bin/railyard doctor || true"
  check "Debian: the package brings what it needs" passes_with "ok +start.*ok +rails" inside user \
    "apt-get install -qq --no-install-recommends /railyard_*.deb; cd /opt/railyard; $on_tcp railyard doctor || true"
  for tree in /opt/railyard /srv/railyard; do
    check "Debian: $tree transfers" passes_with "$transferred" inside user "cd $tree
      apt-get install -qq --no-install-recommends openmpi-bin; $on_tcp mpirun -n 2 libexec/railyard/nccl_message_transfer --quick"
  done
}

[ $# -gt 0 ] || set -- clone dist clang arm debian
git clone -q "file://$top" "$source" || exit
for part; do
  case $part in
  clone | dist | clang | arm | debian) $part ;;
  *) echo "\"$part\" is not one of clone, dist, clang, arm and debian." >&2 && exit 2 ;;
  esac
done
finish
