#!/bin/sh
# The instructions that a message takes in the calling thread. They depend on the compiler, and hardly on the load.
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

# profile SITE FUNCTION ARGUMENT...: of each call of that function in net_bench. It leaves out the timers, whose share
# depends on the load. Of two options with the same pattern callgrind heeds only one.
profile() {
  site=$1 function=$2
  shift 2
  rm -f "$profiles"/*
  set -- OFI_NCCL_TCP_THREAD_MIN_CPUS=0 valgrind -q --tool=callgrind --separate-threads=yes --compress-strings=no \
    --compress-pos=no --dump-before="*::$function*" --dump-after="railyard::*::$function*" \
    --toggle-collect='*take_signals*' --collect-atstart=yes --callgrind-out-file="$profiles/out" bench/net_bench "$@"
  if [ "$site" = tcp ]; then on_other_libfabric "$@"; else on_softefa --fast --gpu "$site" "$@"; fi >/dev/null
}

# takes LIMIT CALL REPEATS: in the plugin's calls and all under them, or with ours=1 in the plugin alone. A count of none
# means that the profile was misread.
takes() {
  each=$(awk -v alone="${ours-}" '/^ob=/ { in_ours = /libnccl-net-railyard/ } /^cob=/ { to_ours = /libnccl-net-railyard/ }
    /^fn=/ { waits = /Spinlock::wait/ } /^[0-9]/ { if (alone ? in_ours && !call && !waits : !in_ours && to_ours) sum += $2; to_ours = 0 }
    { call = /^calls=/ } END { print int(sum / '"$3"') }' "$profiles/out.$(($2 * 2))-01")
  echo "$each instructions, of $1"
  [ "$each" -le "$1" ] && [ "$each" -gt 0 ]
}

# The work requests and the doorbells of a lone message, on a line for each size.
nic_work_is_within() {
  work=$(on_softefa --fast --gpu --doorbells p5en bench/net_bench proxy --size 4096 65536 524288 --count 32) && echo "$work" &&
    printf '%s\n' "$work" | awk -v limits="$*" 'BEGIN { split(limits, most) }
      NR % 2 && !($1 > 0 && $1 <= most[NR] && $2 > 0 && $2 <= most[NR + 1]) { exit 1 } END { if (NR != 6) exit 1 }'
}

[ -n "$cannot" ] || profile p5en counted_ proxy --size 4096 65536 524288 --count 64
check_unless "$cannot" "a message of 4 KiB between GPUs, with its flush" takes 6200 1 64
check_unless "$cannot" "one of 64 KiB" takes 5750 3 64
check_unless "$cannot" "one of 512 KiB, on two rails" takes 8300 5 64
check_unless "$cannot" "a test that finds nothing" takes 90 8 64
check_unless "$cannot" "the NIC's work for those messages" nic_work_is_within 3.1 3.3 3.1 3.2 5.1 5.2
end_of_quick_tier
ours=1
[ -n "$cannot" ] || profile tcp TimedLink::loop_back loop --size 65536 --count 2000
check_unless "$cannot" "a message of 64 KiB on tcp" takes 1670 2 2000
[ -n "$cannot" ] || profile tcp TimedLink::loop_back loop --size 8 --count 2000
check_unless "$cannot" "one of 8 B" takes 1135 2 2000
finish
