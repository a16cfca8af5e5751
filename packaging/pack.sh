#!/bin/sh
# The last step of `make deb` and `make tarball`: packs an installed tree into a file in the current folder.
#   pack.sh deb|tarball VERSION TREE     CXX and OBJCOPY are the build's.
set -eu
kind=$1 version=$2
top=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/root/opt/railyard
docs=$tree/share/doc/railyard
processor=$($CXX -dumpmachine | cut -d- -f1)

gather() {
  mkdir -p "$docs"
  cp -R -P "$1"/. "$tree"
  find "$tree" -type f ! -name '*.sh' | while read -r file; do $OBJCOPY --strip-debug "$file"; done
  cp -R "$top/CHANGELOG.md" "$top/LICENSE" "$top/README.md" "$top/docs" "$top/examples" "$docs"
}

# copy_licences PACKAGE...: of code that is compiled in.
copy_licences() {
  for package; do
    cp "/usr/share/doc/$package/copyright" "$docs/LICENSE.${package%-dev}" 2>/dev/null ||
      echo "note: the licence of ${package%-dev} was not found. Add it before you pass this file on." >&2
  done
}

# What AWS's EFA installer or the distribution calls libfabric, no older than the headers that were used.
libfabric_dependency() {
  least=$(echo FI_MAJOR_VERSION.FI_MINOR_VERSION | $CXX -E -P -imacros rdma/fabric.h -xc++ - | tr -cd '0-9.')
  echo "libfabric1-aws (>= $least) | libfabric1 (>= $least)"
}

# Those of the product. The tests' Open MPI is only suggested.
other_dependencies() (
  cd "$work" && mkdir debian && : >debian/control
  find "$tree/bin" "$tree/lib" -type f ! -name railyard-alias.so -exec \
    dpkg-shlibdeps -O --warnings=0 --ignore-missing-info -xlibfabric1 -xlibfabric1-aws {} + >found
  sed -n 's/^shlibs:Depends=//p' found
)

deb() {
  if [ "$processor" != "$(uname -m)" ]; then
    echo "A Debian package for $processor is built on $processor. \`make tarball\` works across processors." >&2
    exit 1
  fi
  architecture=$(dpkg --print-architecture)
  file=railyard_${version}_$architecture.deb
  mkdir -p "$work/root/DEBIAN" "$work/root/usr/bin" "$work/root/usr/share/doc/railyard"
  cp "$top/LICENSE" "$work/root/usr/share/doc/railyard/copyright"
  [ ! -e "$tree/bin/railyard" ] || ln -s ../../opt/railyard/bin/railyard "$work/root/usr/bin"
  libfabric=$(libfabric_dependency)
  others=$(other_dependencies)
  cat >"$work/root/DEBIAN/control" <<END
Package: railyard
Version: $version
Architecture: $architecture
Maintainer: The Railyard project
Installed-Size: $(du -sk "$work/root" | cut -f1)
Depends: $libfabric, $others
Suggests: openmpi-bin
Section: libs
Priority: optional
Description: NCCL network and tuner plugin for AWS EFA
 It lives in /opt/railyard, beside any other plugin, and a job uses it once
 /opt/railyard/lib is first on its LD_LIBRARY_PATH.
END
  chmod -R a+rX,go-w "$work/root"
  dpkg-deb --root-owner-group -Zxz --build "$work/root" "$file" >/dev/null
}

tarball() {
  file=railyard-$version-linux-$processor.tar.gz
  copy_licences libhwloc-dev libsodium-dev
  tar -czf "$file" -C "$tree/.." --sort=name --owner=0 --group=0 --mode=a+rX,go-w railyard
  glibc=$(find "$tree" -type f ! -path "$docs/*" -exec grep -aoh 'GLIBC_[0-9][0-9.]*' {} + | sort -uV | tail -n 1)
  echo "It needs glibc ${glibc#GLIBC_} or later."
}

gather "$3"
copy_licences libfmt-dev libtomlplusplus-dev libcli11-dev nlohmann-json3-dev
$kind
echo "Made $PWD/$file"
