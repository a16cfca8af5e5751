#!/bin/sh
# The tests of tests/functional/plugin, on each libfabric and each layout of endpoints.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/functional/plugin_tests
general='-Efa*:Gpu.*:OneSided*:*Failover.*'
# Restarts are slow on tcp, and efa.sh has them too.
is_long_tier && [ -z "$SANITIZERS" ] || general="$general:Restarts.*"
# With a sanitizer, the quick tier leaves these to efa.sh as well.
is_long_tier || [ -z "$SANITIZERS" ] || general="$general:Peers.*:Aborts.*:Resources.StayFlatOverInit*"

# The first column of the tables of messages, against the source with its strings joined.
quotes_only_real_messages() {
  source=$(find "$top/src" -name '*.?pp' -exec cat {} + | tr '\n' ' ' | sed 's/" *"//g')
  # shellcheck disable=SC2016
  quoted=$(sed -n '/^## By message/,$s/^| \(`[^|]*\)|.*/\1/p' "$top/docs/troubleshooting.md" |
    grep -o '`[^`]*`' | tr -d '`' | sed 's/ \.\.\. /\n/g')
  [ -n "$quoted" ] && ! printf '%s\n' "$quoted" | while read -r words; do
    case $source in *"$words"*) ;; *) echo "no message has: $words" ;; esac
  done | grep .
}
check "docs/troubleshooting.md quotes only messages that exist" quotes_only_real_messages

if [ ! -x $tests ]; then
  skip "it was not built: install GoogleTest" plugin_tests
  finish
fi
# The layout with the most threads comes first.
if [ -n "$no_other" ]; then
  skip "$no_other" "plugin_tests on another libfabric"
else
  subtests on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=1 OFI_NCCL_DEVICES=lo+lo $tests --gtest_filter="$general"
  if is_long_tier; then subtests on_other_libfabric OFI_NCCL_TCP_THREAD_MIN_CPUS=0 $tests --gtest_filter="$general"; fi
fi
if is_long_tier || [ -n "$no_other" ]; then subtests on_loopback $tests --gtest_filter="$general"; fi

# The library is linked as a build on that release would link it.
needs_no_later_release() {
  c++ -shared -o "$linked" -Wl,--whole-archive src/.libs/libofi.a -Wl,--no-whole-archive src/.libs/libcore.a \
    "$RAILYARD_OTHER_LIBFABRIC/libfabric.so.1" &&
    [ "$(readelf -V "$linked" | grep -o 'FABRIC_[0-9.]*' | sort -V | tail -n 1)" = FABRIC_1.3 ]
}
linked=$(mktemp)
trap 'rm -f "$linked"' EXIT
check_unless "$no_other" "a build on libfabric 2.x needs no symbol that 1.17 lacks" needs_no_later_release
finish
