#!/bin/sh
# The instructions that the calling thread runs in the plugin. They depend on the compiler, and hardly on the load.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"

cannot=$no_other
command -v valgrind >/dev/null || cannot="install valgrind"
[ -x bench/net_bench ] && [ -x softefa ] || cannot="net_bench or softefa was not built"
if [ -n "$SANITIZERS" ] || [ "$(uname -m)" != x86_64 ] || ! grep -q '^CXXFLAGS = .*-O2' Makefile ||
  grep -aq 'clang version' "$NCCL_NET_PLUGIN" || ! grep -aq 'GCC: ([^)]*) 12\.' "$NCCL_NET_PLUGIN"; then
  cannot="the limits are for g++ 12 with -O2 on x86-64"
fi
profiles=$(mktemp -d)
trap 'rm -rf "$profiles"' EXIT

# count REPEATS SITE ARGUMENT...: in the last call of $loop. It leaves out the timers and the waits for the helper
# thread's lock, whose shares depend on the load. Of two options with the same pattern callgrind heeds only one.
count() {
  repeats=$1 site=$2
  shift 2
  rm -f "$profiles"/*
  set -- OFI_NCCL_TCP_THREAD_MIN_CPUS=0 valgrind -q --tool=callgrind --separate-threads=yes --compress-strings=no \
    --compress-pos=no --dump-before="*TimedLink::$loop*" --dump-after="railyard::test::TimedLink::$loop*" \
    --toggle-collect='*take_signals*' --collect-atstart=yes --callgrind-out-file="$profiles/out" \
    bench/net_bench "$@" --count "$repeats"
  if [ "$site" = tcp ]; then on_other_libfabric "$@"; else on_softefa --fast "$site" "$@"; fi >/dev/null &&
    for last_dump in "$profiles"/out.?-01; do :; done &&
    awk '/^ob=/ { ours = /libnccl-net-railyard/ } /^fn=/ { waits = /Spinlock::wait/ }
      ours && !waits && !call && /^[0-9]/ { sum += $2 } { call = /^calls=/ } END { print sum }' "$last_dump"
}

# takes LIMIT FIRST LAST LOOP SITE ARGUMENT...: for each repeat from FIRST to LAST. A count of none means that the profile
# was misread.
takes() {
  limit=$1 first=$2 last=$3 loop=$4
  shift 4
  # A timer may set off an ack, so on a busy machine a run can count a few too many.
  for _ in 1 2 3; do
    few=$(count "$first" "$@") && many=$(count "$last" "$@") || return
    each=$(((many - few) / (last - first)))
    echo "$each instructions, of $limit"
    [ "$each" -le "$limit" ] && [ "$each" -gt 0 ] && return
  done
  return 1
}

check_unless "$cannot" "one of 64 KiB" takes 1620 200 2200 loop_back tcp loop --size 65536
check_unless "$cannot" "a test that finds nothing" takes 160 100 900 test_in_vain p5 wait --size 65536
end_of_quick_tier
check_unless "$cannot" "a message of 8 B on tcp" takes 1090 200 2200 loop_back tcp loop --size 8
finish
