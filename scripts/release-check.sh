#!/bin/sh
# Tries each way in which the last commit reaches a user, from a clone of its own outside the checkout.
#   scripts/release-check.sh [PART...]     dist, arm and debian unless some are named. debian needs root.
# docs/contributing.md says what each part shows.
set -u
top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/support/tap.sh
. "$top/tests/support/tap.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$work/source
jobs=-j$(nproc)
transferred="nccl_message_transfer: passed"

# configure FOLDER OPTION...: and goes there.
configure() {
  cd "$work" && "$source/scripts/prepare.sh" "$@" --enable-werror --without-cuda && cd "$1" || exit
}

dist() {
  "$top/scripts/packages.sh" clang || exit
  configure dist --without-gtest --without-mpi
  check "make distcheck with clang++, and installed it transfers" passes_with "$transferred.*ready for distribution" \
    make -s "$jobs" distcheck TESTS=tests/functional/install.sh \
    DISTCHECK_CONFIGURE_FLAGS="--enable-werror --without-gtest --without-cuda CXX=clang++ CXXFLAGS=-O0"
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
    --include=libc6-dev,libfabric-dev,libhwloc-dev,libibverbs-dev,libgmock-dev,libcli11-dev,libtomlplusplus-dev,nlohmann-json3-dev,libsodium-dev,libfmt-dev
  root=$work/arm64
  configure arm --host=aarch64-linux-gnu --without-mpi CXX="aarch64-linux-gnu-g++ --sysroot=$root" CXXFLAGS=-O1
  check "aarch64: everything builds" make -s "$jobs" check-programs
  check "aarch64: the tarball builds" make -s tarball
  check "aarch64: the libraries load with 64 KiB pages" allows_64_kib_pages
  subtests env RAILYARD_SEEDS=20 qemu-aarch64 -L "$root" tests/unit/unit_tests --gtest_brief=1
}

# inside ROOT SCRIPT: as a user who may use sudo. Its mounts and processes end with it.
inside() {
  # shellcheck disable=SC2016
  unshare --mount --pid --fork sh -c 'mount -t proc proc "$1/proc" && mount -t tmpfs tmpfs "$1/dev/shm" &&
    exec chroot --userspec=user "$1" env -i HOME=/home/user PATH=/usr/bin:/bin sh -ec "cd; $2"' - "$work/$1" "$2"
}

# starts TREE COMMAND, transfers TREE: scripts for `inside`. doctor fails where there is no EFA, after its checks.
starts() { echo "LD_LIBRARY_PATH=$1/lib $1/libexec/railyard/loopback.sh $2 doctor || true"; }
transfers() { echo "LD_LIBRARY_PATH=$1/lib $1/libexec/railyard/loopback.sh mpirun -n 2 $1/libexec/railyard/nccl_message_transfer --quick"; }

debian() {
  debian_root builder --variant=minbase --include=git,sudo
  chroot "$work/builder" useradd -m user && echo 'user ALL=NOPASSWD: ALL' >"$work/builder/etc/sudoers.d/user" || exit
  cp -a "$work/builder" "$work/host"
  git clone -q --bare "$source" "$work/builder/home/user/origin.git" && chroot "$work/builder" chown -R user /home/user
  install="sudo DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends"

  check "a new system builds the package" passes_with "Made" inside builder \
    "git clone -q file:///home/user/origin.git railyard; railyard/scripts/package.sh deb"
  check "with Open MPI it builds both" passes_with "Made.*Made" inside builder \
    "$install libopenmpi-dev openmpi-bin; railyard/scripts/package.sh deb; railyard/scripts/package.sh tarball"
  cp "$work"/builder/home/user/railyard/build/railyard[-_]* "$work/host/home/user"
  check "installed from a clone, it transfers" passes_with "$transferred" inside builder \
    "sudo make -s -C railyard/build/package install install-tests; mv railyard away; $(transfers /usr/local)"

  started="ok +plugin.*ok +start +Railyard"
  check "the tarball starts with libfabric alone" passes_with "$started" inside host "sudo apt-get update -qq
    $install libfabric1; tar -xf railyard-*.tar.gz; $(starts /home/user/railyard railyard/bin/railyard)"
  check "the package brings what it needs" passes_with "$started" inside host \
    "sudo apt-get autoremove -qq libfabric1; $install ./railyard_*.deb; $(starts /opt/railyard railyard)"
  for tree in /opt/railyard /home/user/railyard; do
    check "$tree transfers" passes_with "$transferred" inside host "$install openmpi-bin; $(transfers "$tree")"
  done
}

[ $# -gt 0 ] || set -- dist arm debian
git clone -q "file://$top" "$source" || exit
for part; do
  case $part in
  dist | arm | debian) $part ;;
  *) echo "\"$part\" is not one of dist, arm and debian." >&2 && exit 2 ;;
  esac
done
finish
