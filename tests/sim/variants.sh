#!/bin/sh
# Breaks recovery in five ways, in a copy of its source, and checks that the simulator's jobs catch each.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
skip_if_sanitized "the broken variants"
if [ ! -x tests/unit/unit_tests ]; then
  skip "the unit tests were not built: install GoogleTest" "the broken variants"
  finish
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$top/src/proto" "$work"

# change FILE SED-SCRIPT
change() {
  cp "$work/proto/$1" "$work/before"
  sed -i "$2" "$work/proto/$1"
  ! cmp -s "$work/before" "$work/proto/$1" || { echo "$1 no longer fits: $2" && exit 1; }
}
change recovery.hpp 's/= port().fabric().close_part(/= IS(no_fence) \&\& part == Part::sink ? Status{} : port().fabric().close_part(/'
change recovery.hpp 's/^    reopen(Part::sink, rail);/if (!IS(no_fence)) &/'
change recovery.hpp '/close_part(/{n;s/drain(rail);/if (!IS(no_drain) || part != Part::sink) &/}'
change recovery.hpp 's/^      tell_landings(connection);/if (!IS(ignore_mask)) &/'
change replayer.hpp 's/!wire::is_after(fenced.epoch, piece.epoch)/(!IS(ignore_epoch) \&\& &)/'
change replayer.hpp 's/^    end_attempt(piece, false);/if (IS(release_before_ack) \&\& piece.may_land) { piece.has_landed = true; ++piece.request->errands; } &/'
change replayer.hpp 's/if (!connection.has_parted()) streams_.reject/if (IS(release_before_ack)) continue; &/'

# It comes first in the link, so its definitions replace those of the libraries.
# shellcheck disable=SC2086
${CXX:-g++} -std=c++20 -include cstdlib -include string_view '-DIS(name)=(std::getenv("VARIANT") == std::string_view(#name))' \
  -I"$work" -I"$top/src" -I"$top/tests" "$top/tests/sim/node.cpp" "$top/tests/unit/job_test.cpp" \
  tests/libcheck.a tests/libsim.a src/libcore.a -lgmock -lgtest -o "$work/jobs" || exit

run_jobs() { VARIANT=$1 RAILYARD_SEEDS=$2 "$work/jobs" --gtest_filter='Jobs.WithFailoverOutliveEvery*'; }
check "the copy passes unbroken" passes_with '1 passed' run_jobs none 100
for variant in no_fence no_drain ignore_mask ignore_epoch release_before_ack; do
  check "$variant is caught" fails_with 'invariant.*To replay' run_jobs $variant 100000
  echo "$output" | grep -E '^invariant|To replay' | cut -c1-120
done
finish
