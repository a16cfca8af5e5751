# shellcheck shell=sh
# For test scripts. They report in TAP, the Test Anything Protocol, which Automake's driver reads.
tap_count=0
tap_status=0

# check NAME COMMAND...: what the command prints becomes comments, so that none of it passes for a result.
check() {
  tap_name=$1 tap_log=$(mktemp) tap_result=ok
  shift
  "$@" >"$tap_log" 2>&1 || { tap_result="not ok" tap_status=1; }
  awk '{ print "# " $0 }' "$tap_log"
  rm -f "$tap_log"
  tap_count=$((tap_count + 1))
  printf '%s - %s\n' "$tap_result" "$tap_name"
}

# skip REASON NAME
skip() {
  tap_count=$((tap_count + 1))
  printf 'ok - %s # SKIP %s\n' "$2" "$1"
}

# check_unless REASON NAME COMMAND...: skips if REASON is not empty.
check_unless() {
  if [ -n "$1" ]; then skip "$1" "$2"; else shift && check "$@"; fi
}

# subtests COMMAND...: passes on the results of another script, or of a GoogleTest program.
subtests() {
  printf '# %s\n' "$*"
  output=$(export RAILYARD_TAP=1 && "$@" 2>&1)
  status=$?
  printf '%s\n' "$output" | sed -E '/^(not )?ok - /!s/^/# /'
  tap_results=$(printf '%s\n' "$output" | grep -acE '^(not )?ok - ')
  tap_count=$((tap_count + tap_results))
  if printf '%s\n' "$output" | grep -aq '^not ok - '; then
    tap_status=1
  elif [ "$status" -ne 0 ]; then
    check "$* exited with status $status" false
  elif [ "$tap_results" -eq 0 ] || ! printf '%s\n' "$output" | grep -aqx "1\.\.$tap_results"; then
    check "$* ran no test, or ended early" false
  fi
}

# Whether $output matches a regular expression, in which . matches line ends too.
output_has() {
  printf '%s' "$output" | grep -zqE -- "$1" && return
  printf '%s\n--- The output above lacks: %s\n' "$output" "$1"
  return 1
}

# passes_with PATTERN COMMAND...
passes_with() {
  pattern=$1
  shift
  output=$("$@" 2>&1) && output_has "$pattern" && return
  printf '%s\n' "$output"
  return 1
}

# fails_with PATTERN COMMAND...
fails_with() {
  pattern=$1
  shift
  if output=$("$@" 2>&1); then
    printf '%s\n--- That should have failed.\n' "$output"
    return 1
  fi
  output_has "$pattern"
}

finish() {
  [ "$tap_count" -gt 0 ] || check "no test ran" false
  echo "1..$tap_count"
  exit "$tap_status"
}

is_long_tier() { [ "${RAILYARD_TIER-}" = long ]; }

# The rest of the script is in the long tier.
end_of_quick_tier() { is_long_tier || finish; }

# long_tier_only NAME: ends a script that is wholly in the long tier.
long_tier_only() { is_long_tier || { skip "it is in the long tier" "$1" && finish; }; }

# skip_if_sanitized NAME: ends a script that has nothing for a sanitizer to find.
skip_if_sanitized() { [ -z "${SANITIZERS-}" ] || { skip "it is left to the build without sanitizers" "$1" && finish; }; }
