#!/bin/sh
# The Debian package and the relocatable tarball, each installed outside the checkout and beside another plugin.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
long_tier_only "the packages"
skip_if_sanitized "the packages"
if [ ! -x tests/functional/ring ] || [ ! -x softefa ] || ! command -v dpkg-shlibdeps >/dev/null; then
  skip "install dpkg-dev, libibverbs-dev, Open MPI and CLI11" "the packages"
  finish
fi
build=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Making a package links the programs anew, so it gets a build folder that no other test uses. With no precompiled header,
# that build also shows an #include that is missing.
packages() (
  options=$(./config.status --config)
  mkdir -p packaging/build && cd packaging/build &&
    eval "\"\$top/configure\" --quiet $options --disable-fast-build" && "$MAKE" -s deb && "$MAKE" -s tarball
)
check "both are built" passes_with 'Made.*\.deb.*Made.*\.tar\.gz' packages
mv packaging/build/railyard_*.deb "$work/railyard.deb" && mv packaging/build/railyard-*.tar.gz "$work/railyard.tar.gz" &&
  cd "$work" || exit
unset NCCL_NET_PLUGIN

# A package with the files of aws-ofi-nccl's, whose libraries are empty.
theirs=opt/amazon/ofi-nccl/lib
mkdir -p other/DEBIAN "other/$theirs" other/etc/ld.so.conf.d root/var/lib/dpkg
printf 'Package: other\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >other/DEBIAN/control
echo "/$theirs" >other/etc/ld.so.conf.d/100_ofinccl.conf
for name in net net-ofi tuner-ofi; do cc -shared -xc /dev/null -o "other/$theirs/libnccl-$name.so"; done
dpkg-deb --root-owner-group --build other other.deb >/dev/null
in_root() { PATH=$PATH:/usr/sbin:/sbin dpkg --root="$work/root" --log=/dev/null --force-not-root,depends "$@"; }
files_in_root() { find root/opt root/etc root/usr ! -type d 2>/dev/null | sort; }
in_root -i other.deb >/dev/null
before=$(files_in_root)

# job TREE LIBRARY-PATH PROGRAM [NAME=VALUE...]
job() {
  tree=$1 path=$2 program=$3
  shift 3
  timeout 120 "$tree/libexec/railyard/loopback.sh" env LD_LIBRARY_PATH="$path" "$@" \
    "$MPIRUN" -n 2 "$tree/libexec/railyard/$program" --quick
}

# works KIND TREE COMMAND
works() {
  switched=$2/lib:$work/root/$theirs
  check "$1: it ships the alias" [ -f "$2/lib/railyard-alias.so" ]
  check "$1: nccl_message_transfer passes" passes_with "Railyard.*nccl_message_transfer: passed" \
    job "$2" "$switched" nccl_message_transfer
  check "$1: it answers to aws-ofi-nccl's name" passes_with "ring: passed" job "$2" "$switched" ring NCCL_NET_PLUGIN=ofi
  check "$1: switched back, the other plugin is loaded" fails_with "ncclNetPlugin" job "$2" "$work/root/$theirs" nccl_connection
  check_unless "$no_other" "$1: the command finds its module" passes_with "load $2/lib/libnccl-net-railyard.so.*will use EFA" \
    env LD_LIBRARY_PATH="$switched:${RAILYARD_OTHER_LIBFABRIC-}" "$2/bin/softefa" --gpu p5 "$top/scripts/loopback.sh" "$3" doctor
}

# suits NAME: whether this machine would meet the package's Depends if its libfabric had that name.
suits() {
  mkdir -p status && sed -E "s/^Package: libfabric1(-aws)?$/Package: $1/" /var/lib/dpkg/status >status/status
  dpkg-checkbuilddeps --admindir=status -I -d "$(dpkg-deb --field railyard.deb Depends)" /dev/null
}
check "deb: the distribution's libfabric will do" suits libfabric1
check "deb: the EFA installer's libfabric will do" suits libfabric1-aws
check "deb: one of them is needed" fails_with "Unmet.*libfabric1" suits nothing
check "deb: it installs beside the other plugin" passes_with "Setting up railyard" in_root -i railyard.deb
works deb "$work/root/opt/railyard" root/usr/bin/railyard
in_root --purge railyard >/dev/null
check "deb: removed, it leaves the other plugin and nothing else" [ "$(files_in_root)" = "$before" ]

stands_alone() {
  needed=$(find "$1/bin" "$1/lib" -type f -exec readelf -d {} + | grep NEEDED) &&
    ! echo "$needed" | grep -vE '\[(ld-linux|lib(fabric|nccl-net-railyard|m|gcc_s|c|dl|pthread)\.)'
}
keeps_its_copies_to_itself() { ! nm -D "$1"/lib/libnccl-net-railyard.so "$1"/lib/railyard-probe.so | grep -E ' (hwloc|udev)_'; }
# sees_alike ARGUMENT...: with the linked hwloc as with the system's.
sees_alike() {
  linked=$("$build/softefa" p5 "moved here/bin/railyard" topo "$@") &&
    [ "$linked" = "$("$build/softefa" p5 "$build/railyard" topo "$@")" ]
}
tar -xzf railyard.tar.gz && mv railyard "moved here"
check "tarball: it needs only libfabric and the C runtime" stands_alone "moved here"
check "tarball: its hwloc cannot meet the process's" keeps_its_copies_to_itself "moved here"
check "tarball: its hwloc reads a PCI tree" sees_alike --json
check_unless "$([ -d "${RAILYARD_DATA-}/hwloc" ] || echo "set RAILYARD_DATA")" "tarball: its hwloc reads a real machine's XML" \
  sees_alike --json "${RAILYARD_DATA-}/hwloc/p5.48xl.xml"
works tarball "$work/moved here" "moved here/bin/railyard"
finish
