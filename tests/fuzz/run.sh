#!/bin/sh
# Builds the libFuzzer targets with clang, under ASan and UBSan, and runs each.
#   tests/fuzz/run.sh [SECONDS [OPTIMISATION]]     30 s at -O1 unless given. An input that fails is saved in this folder.
set -u
top=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=tests/support/tap.sh
. "$top/tests/support/tap.sh"
[ $# -gt 0 ] || long_tier_only "the fuzzers"
skip_if_sanitized "the fuzzers"
seconds=${1:-30} optimisation=${2:--O1}
if ! command -v clang++ >/dev/null; then
  skip "install clang and libclang-rt-dev" "the fuzzers"
  finish
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# fuzz TARGET SOURCE...: libFuzzer counts two runs before it has made up any input.
fuzz() {
  target=$1
  shift
  printf '#include "%s.cpp"\n' base/fmt "fuzz/${target}_fuzz" base/text wire/handle "$@" >"$work/$target.cpp"
  clang++ -std=c++20 "$optimisation" -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I"$top/src" -I"$top/tests" -o "$work/$target" "$work/$target.cpp" &&
    passes_with 'Done [0-9]{2,} runs' "$work/$target" -max_total_time="$seconds" -len_control=0 -max_len=2048 -close_fd_mask=2 &&
    echo "$output" | tail -n 2
}
check "no handle breaks its decoder" fuzz handle
check "no packet breaks an engine" fuzz packet base/log base/repeats counters/table sim/fabric sim/network sim/node sim/pair \
  support/pattern
finish
