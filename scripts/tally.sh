#!/bin/sh
# Prints the log of each suite that failed, lists the tests that failed or were skipped, and adds up all results.
#   scripts/tally.sh FILE-OR-FOLDER...     It reads the .trs files that Automake's driver has left there.
set -u
find "$@" -name '*.log' -exec grep -aqE '^(FAIL|ERROR): ' {} \; -exec cat {} +
find "$@" -name '*.log' -exec grep -ahE '^(SKIP|FAIL|ERROR): ' {} +
find "$@" -name '*.trs' -exec cat {} + | awk '
  $1 == ":test-result:" { ++all; passed += $2 == "PASS"; skipped += $2 == "SKIP" }
  END {
    if (!all) { print "FAIL: no suite ran"; all = 1 }
    printf "%d passed, %d failed, %d skipped\n", passed, all - passed - skipped, skipped
    exit all != passed + skipped
  }'
