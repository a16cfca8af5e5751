#!/bin/sh
# Other people's tests of EFA, as Debian and conda-forge package them, on softefa.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
long_tier_only "upstream's tests on softefa"
skip_if_sanitized "upstream's tests on softefa"
if [ ! -x softefa ] || ! unshare -rn ip link set lo up 2>/dev/null; then
  skip "it was not built, or there are no network namespaces, or no ip" "upstream's tests on softefa"
  finish
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# apart PLATFORM COMMAND...: in a network namespace with nothing but loopback.
# shellcheck disable=SC2016
apart() { timeout 120 unshare -rn sh -c 'ip link set lo up && exec ./softefa "$@"' - "$@"; }

# both_ends PLATFORM COMMAND...: a server, and then a client that meets it over TCP.
both_ends() {
  platform=$1
  shift
  # shellcheck disable=SC2016
  apart "$platform" sh -c '"$@" >/dev/null &
    until ss -Hlt | grep -q .; do kill -0 $! || exit; sleep 0.05; done
    "$@" 127.0.0.1 && wait $!' - "$@"
}

lacks() { command -v "$1" >/dev/null || echo "install $2"; }

check_unless "$(lacks ibv_devinfo ibverbs-utils)" "ibv_devinfo shows the published limits" passes_with \
  "part_id:\s+61345.*max_qp:\s+256.*max_cq:\s+512.*max_cqe:\s+32768.*max_msg_sz:\s+0x22e0" apart p5 ibv_devinfo -v -d rdmap67s0

# Debian keeps them among its docs, compressed.
pyverbs() {
  cp -r /usr/share/doc/rdma-core/tests "$scratch" && gunzip -q "$scratch"/tests/*.gz &&
    passes_with "Ran [1-9][0-9]+ tests in [0-9.]+s\s+OK\s*$" \
      apart p5en env PYTHONPATH="$scratch" /usr/bin/python3 "$scratch/tests/run_tests.py" --dev rdmap67s0 -k test_efa &&
    printf '%s\n' "$output" | grep '^Ran'
}
no_pyverbs=$([ -e /usr/share/doc/rdma-core/tests ] && /usr/bin/python3 -c 'import pyverbs' || echo "install rdma-core and python3-pyverbs")
check_unless "$no_pyverbs" "rdma-core's tests of EFA" pyverbs

# Debian's perftest posts with the older call, by which rdma-core's EFA provider takes only sends.
for run in "p4d rdmap64s21 ib_send_bw" "p5en rdmap67s0 ib_send_bw" "p5en rdmap67s0 ib_send_lat"; do
  # shellcheck disable=SC2086
  set -- $run
  check_unless "$(lacks "$3" perftest)" "perftest's $3 over SRD on $1" passes_with " 4096 +200 " \
    both_ends "$1" "$3" -c SRD -x 0 -d "$2" -n 200 -s 4096 -F
done

for pingpong in /usr/bin/fi_pingpong "${RAILYARD_OLD_EFA_LIBFABRIC-}/../bin/fi_pingpong"; do
  for run in "p4d rdm 1m" "p5en rdm 1m" "p5en dgram 4k"; do
    # shellcheck disable=SC2086
    set -- $run
    check_unless "$(lacks "$pingpong" "libfabric-bin, and set RAILYARD_OLD_EFA_LIBFABRIC")" "$pingpong checks its data: $1 $2" \
      passes_with "$3 +5 +=5" both_ends "$1" "$pingpong" -p efa -e "$2" -c -I 5
  done
done
finish
