#!/bin/sh
# softefa itself: its rules and faults, its command line, and a program that is not ours on top of it.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
tests=tests/softefa/device_tests
if [ ! -x $tests ]; then
  skip "it was not built: install libibverbs-dev and GoogleTest" softefa
  finish
fi
TMPDIR=$(mktemp -d)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR

add_tally ./softefa p6-b200 $tests --gtest_filter=-Overrun.*
check "an overrun fails the run" fails_with "overran a completion queue of 4.*1 passed" \
  ./softefa p6-b200 $tests --gtest_filter=Overrun.*
check "a fault from the command line strikes" fails_with "Device.MovesBytesByEachVerb" \
  ./softefa --fault dead:1 p6-b200 timeout 2 $tests --gtest_filter=Device.Moves*
check "a fault can kill a process" passes_with "status 137" ./softefa --fault silent:all p6-b200 sh -c \
  "./softefa fault kill:0@1 && $tests --gtest_filter=Device.Moves*; echo status \$?"
check_unless "$no_other" "several threads move every byte" passes_with "1 passed" \
  on_softefa --fast --threads=2 p5 tests/functional/plugin_tests --gtest_filter='Peers.ThatAllSend*'
check "a wrong fault is named" fails_with '"99" is not a NIC' ./softefa p5 ./softefa fault dead:99
check "a wrong platform is named" fails_with '"p9" is not one of p3dn' ./softefa p9 true
check "the command's status is passed on" passes_with "status 7" sh -c './softefa p5 sh -c "exit 7"; echo status $?'

leaves_nothing() {
  orphan=$(./softefa p4d sh -c 'sleep 600 >/dev/null & echo $!') && [ ! -e "/proc/$orphan" ] && [ -z "$(ls -A "$TMPDIR")" ]
}
check "no process and no file is left behind" leaves_nothing

# Its two ends first meet over TCP, so they get a network namespace with nothing but loopback.
pingpong=${RAILYARD_OLD_EFA_LIBFABRIC-}/../bin/fi_pingpong
no_pingpong=$([ -x "$pingpong" ] || echo "there is no libfabric 1.22: set RAILYARD_OLD_EFA_LIBFABRIC to its lib folder")
unshare -rn ip link set lo up 2>/dev/null || no_pingpong="there are no network namespaces, or no ip"
for platform in p4d p5en; do
  # shellcheck disable=SC2016
  check_unless "$no_pingpong" "libfabric's fi_pingpong checks its data on $platform" passes_with "1m +20 +=20" \
    timeout 120 unshare -rn ./softefa $platform sh -c 'ip link set lo up; "$@" >/dev/null & sleep 1
      until "$@" 127.0.0.1; do kill -0 $! || exit; sleep 1; done; wait $!' - "$pingpong" -p efa -e rdm -c -I 20
done
finish
