#!/bin/sh
# The test runners themselves: each must fail when it runs no test. Slow tools are replaced by scripts that print what
# they would.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
unset GTEST_FILTER
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# script FILE LINE...
script() {
  file=$work/$1
  shift
  mkdir -p "${file%/*}" && printf '%s\n' '#!/bin/sh' "$@" >"$file" && chmod +x "$file"
}
# exits STATUS COMMAND...
exits() {
  wanted=$1
  shift
  output=$("$@" 2>&1)
  status=$?
  [ "$status" = "$wanted" ] || ! printf '%s\n--- That had status %s, not %s.\n' "$output" "$status" "$wanted"
}

unit=tests/unit/unit_tests
no_gtest=$([ -x $unit ] || echo "the unit tests were not built: install GoogleTest")
check_unless "$no_gtest" "a filter that matches passes" exits 0 $unit --gtest_filter='Settings.*:-Job?.*'
for filter in 'Nothing.*' 'Settings.*:Settings.[A-Z]*' 'Settings.*-Nothing.*' '-*'; do
  check_unless "$no_gtest" "the filter $filter fails" fails_with "0 passed|matches no test" $unit --gtest_filter="$filter"
done
check_unless "$no_gtest" "so does listing by such a filter" exits 1 $unit --gtest_list_tests --gtest_filter='Settings.*:Nothing.*'
check_unless "$no_gtest" "GTEST_FILTER may exclude another program's tests" exits 0 env GTEST_FILTER='Settings.*-Nothing.*' $unit
check_unless "$no_gtest" "a run of no seed fails" fails_with "no seed" env RAILYARD_SEEDS=0 $unit --gtest_filter='Jobs.Outlast*'

tally() { sh -c ". \"\$0\"; $1; finish" "$top/tests/support/tally.sh"; }
check "a script with no check fails" exits 1 tally :
check "one that skips aloud counts as skipped" exits 77 tally "skip why what"
check "a command with no tally fails" exits 1 tally "check one true; add_tally true"
check "so does one with an empty tally" exits 1 tally "check one true; add_tally echo 0 passed, 0 failed, 0 skipped"
check "but not one that skipped" exits 0 tally "check one true; add_tally echo 0 passed, 0 failed, 1 skipped"

# all_suites LOG...: scripts/test.sh, where `make check` succeeds and leaves these logs.
all_suites() {
  rm -rf "$work/tree" && mkdir -p "$work/tree/build/tests"
  script tree/scripts/prepare.sh && script tree/scripts/packages.sh && cp "$top/scripts/test.sh" "$work/tree/scripts"
  for log; do
    shift
    set -- "$@" "echo '$log' >\$(mktemp build/tests/XXXXXX.log)"
  done
  script tree/bin/make "$@"
  PATH=$work/tree/bin:$PATH RAILYARD_OTHER_LIBFABRIC=none RAILYARD_OLD_EFA_LIBFABRIC=none "$work/tree/scripts/test.sh"
}
check "test.sh adds up the suites" passes_with "3 passed, 0 failed, 1 skipped" \
  all_suites "1 passed, 0 failed, 1 skipped" "2 passed, 0 failed, 0 skipped"
check "test.sh passes if all were skipped aloud" exits 0 all_suites "0 passed, 0 failed, 1 skipped"
check "test.sh fails with no suite" fails_with "no suite ran" all_suites
check "test.sh fails if one suite ran no test" fails_with "\.log ran no test" all_suites "1 passed, 0 failed, 0 skipped" ""

# fuzzers RUNS
fuzzers() {
  script fuzz/fuzzer "echo Done $1 runs"
  # shellcheck disable=SC2016
  script fuzz/clang++ 'until [ "$1" = -o ]; do shift; done' 'cp "${0%/*}/fuzzer" "$2"'
  PATH=$work/fuzz:$PATH SANITIZERS='' "$top/tests/fuzz/run.sh"
}
check "fuzzers that try inputs pass" exits 0 fuzzers 1000
check "fuzzers that only start fail" exits 1 fuzzers 2
no_spin=$(command -v spin >/dev/null || echo "install spin")
check_unless "$no_spin" "a model with no message fails" fails_with "at least 1" env SANITIZERS= "$top/tests/model/run.sh" 1 0 0
for runner in fuzz model; do
  check "the $runner runner says that it skips a sanitized build" passes_with "SKIPPED.*status 77" \
    sh -c "SANITIZERS=address '$top/tests/$runner/run.sh'; echo status \$?"
done

# instructions EACH: instructions.sh, where callgrind counts that many for each repeat.
instructions() (
  # shellcheck disable=SC2016
  script count/bin/valgrind 'for word; do case $word in --callgrind-out-file=*) file=${word#*=} ;; esac; done' \
    "printf 'ob=libnccl-net-railyard.so\\n1 %s\\n' \$((word * $1)) >\"\$file.1-01\""
  script count/softefa 'shift 2; exec "$@"' && script count/bench/net_bench && script count/bin/uname 'echo x86_64'
  cd "$work/count" && echo "CXXFLAGS = -O2" >Makefile && echo "GCC: (any) 12.2" >libnccl-net-railyard.so && : >libfabric.so.1 &&
    PATH=$PWD/bin:$PATH RAILYARD_OTHER_LIBFABRIC=$PWD srcdir=$top SANITIZERS='' "$top/tests/functional/instructions.sh"
)
check "fewer instructions pass" exits 0 instructions 10
check "more fail" exits 1 instructions 2000
check "and so does a count of none" exits 1 instructions 0
finish
