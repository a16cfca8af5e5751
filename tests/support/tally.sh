# shellcheck shell=sh
# For test scripts. Their last line is the tally that scripts/test.sh adds up.
passed=0
failed=0
skipped=0

# check NAME COMMAND...
check() {
  check_name=$1
  shift
  if "$@"; then
    passed=$((passed + 1))
    echo "ok: $check_name"
  else
    failed=$((failed + 1))
    echo "FAILED: $check_name"
  fi
}

# check_unless REASON NAME COMMAND...: skips if REASON is not empty.
check_unless() {
  if [ -n "$1" ]; then
    skipped=$((skipped + 1))
    echo "SKIPPED: $2: $1"
  else
    shift
    check "$@"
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

# add_tally COMMAND...: for a command whose own last line is a tally.
add_tally() {
  output=$("$@" 2>&1)
  status=$?
  printf '%s\n' "$output"
  IFS=' ,' read -r more_passed _ more_failed _ more_skipped _ <<END
$(printf '%s\n' "$output" | grep -E '^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$' | tail -n 1)
END
  passed=$((passed + ${more_passed:-0}))
  skipped=$((skipped + ${more_skipped:-0}))
  failed=$((failed + ${more_failed:-0}))
  [ "${more_failed:-0}" -eq 0 ] || return 0
  if [ "$status" -ne 0 ] && [ "$status" -ne 77 ]; then
    check "$* exited with status $status" false
  elif [ $((${more_passed:-0} + ${more_skipped:-0})) -eq 0 ]; then
    check "$* ran no test" false
  fi
}

skip() { check_unless "$1" "$2" false; }

# skip_if_sanitized NAME: ends a script that has nothing for a sanitizer to find.
skip_if_sanitized() { [ -z "${SANITIZERS-}" ] || { skip "it is left to the build without sanitizers" "$1" && finish; }; }

finish() {
  [ $((passed + failed + skipped)) -gt 0 ] || check "no test ran" false
  echo "$passed passed, $failed failed, $skipped skipped"
  [ "$failed" -eq 0 ] || exit 1
  [ "$passed" -gt 0 ] || exit 77 # Automake's code for a test that was skipped.
  exit 0
}
