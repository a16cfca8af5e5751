#!/bin/sh
# Checks the models of recovery, credits and signals with spin, and that each broken variant of them fails.
#   tests/model/run.sh [PEERS MESSAGES FAULTS]     With no size, two small ones and the variants.
set -u
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/tap.sh
. "$here/../support/tap.sh"
skip_if_sanitized "the model of recovery"
if ! command -v spin >/dev/null; then
  skip "install spin" "the model of recovery"
  finish
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
model=recovery

# search OPTIMISATION PEERS MESSAGES FAULTS [VARIANT]
search() {
  spin -a -DPEERS="$2" -DMESSAGES="$3" -DFAULTS="$4" ${5:+"-D$5"} "$here/$model.pml" &&
    cc "$1" -w -DSAFETY -DCOLLAPSE -DMEMLIM=100000 -o pan pan.c && ./pan -n -w24
}
holds() {
  passes_with 'errors: 0' search -O1 "$@" && ! output_has 'too small|not completed' >/dev/null &&
    echo "$output" | grep 'states, stored'
}

if [ $# != 0 ]; then
  [ $# = 3 ] && [ "$1" -gt 0 ] && [ "$2" -gt 0 ] || ! echo "Give PEERS MESSAGES FAULTS, the first two at least 1." || finish
  check "recovery holds" holds "$@"
  finish
fi
check "recovery holds for one peer, two messages and two faults" holds 1 2 2
check "recovery holds for two peers, one message each and one fault" holds 2 1 1
for variant in NO_FENCE NO_DRAIN IGNORE_MASK IGNORE_EPOCH; do
  check "$variant is caught" passes_with 'pan:1: assertion violated' search -O0 1 2 2 $variant
done
check "RELEASE_BEFORE_ACK is caught" passes_with 'pan:1: (invalid end state|assertion violated)' search -O0 1 1 1 RELEASE_BEFORE_ACK
model=credits
check "credits hold" holds 2 1 0
check "NO_REQUEST is caught" passes_with 'pan:1: assertion violated' search -O0 2 1 0 NO_REQUEST
for variant in NO_RESERVE NO_SHARE; do
  check "$variant is caught" passes_with 'pan:1: invalid end state' search -O0 2 1 0 $variant
done
model=signals
check "signals hold" holds 1 "$(is_long_tier && echo 5 || echo 4)" 0
for variant in NO_ORDER EARLY_CODE NO_CREDIT NO_CLAIM; do
  check "$variant is caught" passes_with 'pan:1: assertion violated' search -O0 1 4 0 $variant
done
finish
