#!/bin/sh
# Checks the form of all code. It takes a configured build folder, for the flags that clang-tidy needs.
# shellcheck disable=SC2046
set -u
cd "$(dirname "$0")/.." || exit
# shellcheck source=tests/support/tap.sh
. tests/support/tap.sh
folder=${1:-build}
scripts/packages.sh clang-22 clang-format clang-tidy clang-tidy-22 flake8 mypy shellcheck || exit

check clang-format clang-format --dry-run -Werror $(git ls-files '*.cpp' '*.hpp')
# SC2317 takes a function that is only passed by name for dead code.
check shellcheck shellcheck -x -e SC2317 $(git ls-files '*.sh' '*_perf' .ci/run)
check flake8 flake8 --max-line-length 120 $(git ls-files '*.py')
check mypy mypy --strict --cache-dir="$folder/mypy" $(git ls-files '*.py' ':!tests' ':!examples')
check clang-tidy make -s -k -C "$folder" -j"$(nproc)" tidy
finish
