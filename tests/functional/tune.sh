#!/bin/sh
# `railyard tune` from a sweep to a picture, on a made-up cluster.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
railyard=$PWD/railyard
if [ ! -x "$railyard" ]; then
  skip "it was not built: install CLI11" "the railyard command"
  finish
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
tune() { "$railyard" tune "$@"; }
# Like mpirun towards another host, `env -i` passes on no variable.
sweep() { tune sweep "$@" --timeout 3 -- env -i PATH="$PATH" HANG_AT_RING=hang "$top/tests/functional/fake_all_reduce_perf"; }

touch hang
check "a sweep goes on past runs that fail, hang or fall back" passes_with \
  "Tree LL: 13 sizes.*LL128: failed: the plugin refused.*Ring Simple: failed: it was stopped.*NVLSTree Simple: failed" sweep
rm hang
check "a sweep resumes" passes_with "Tree LL: done before.*Ring Simple: 13 sizes" sweep
check "a folder is not shared between commands" fails_with "logs of another command" tune sweep -- true
check "a command that prints no results stops the sweep" fails_with "no nccl-tests results" tune sweep -d other -- true
check "a command that is not there is named" fails_with "cannot run nothing-here" tune sweep -d other -- nothing-here

check "a fit reports its error" passes_with "left out.*Ring Simple +13 +[0-9.]+% +1\.[01]" tune fit sweep -o p.toml
check "the winners are the measured ones" passes_with \
  "4 ranks on 2 nodes.*1 KiB[^A-Z]*Tree LL.*64 MiB[^A-Z]*Ring Simple" tune explain --profile p.toml
check "one size shows every candidate" passes_with "Tree LL +40\.5 us  from measurements.*Tree LL128 +no evidence.*Best: Tree LL" \
  tune explain --profile p.toml --size 1k
check "another job is modelled" passes_with "Ring LL +[0-9.]+ us  modelled" tune explain --profile p.toml --nodes 16 --size 1M

no_jq=$(command -v jq >/dev/null || echo "jq is not installed")
check_unless "$no_jq" "a sweep reports in JSON" report_has 0 \
  '.collective == "AllReduce" and .runs[0].log == "sweep/default.log" and any(.runs[]; .name == "NVLSTree-Simple" and .error != null)' sweep --json
check_unless "$no_jq" "a fit reports in JSON" report_has 0 \
  'any(.series[]; .algorithm == "Ring" and .protocol == "Simple" and .sizes == 13 and .fitted.worst < 1.2)' tune fit --json sweep -o p.toml
check_unless "$no_jq" "costs come in JSON" report_has 0 \
  '.ranks == 4 and (.sizes[0] | .bytes == 1024 and .best.algorithm == "Tree" and (.candidates[0] | .measured and (.us * 10 | round) == 405))' \
  tune explain --json --profile p.toml --size 1k

printf '[[pin]]\nmax_bytes = "4k"\nalgorithm = "ring"\n' >>p.toml
check "a second fit keeps the pins" passes_with "Kept 1 of your pins" tune fit sweep/*.log -o p.toml
check "a pin wins" passes_with "Best: Ring LL, pinned" env OFI_NCCL_TUNER_PROFILE=p.toml "$railyard" tune explain --size 1k
cp sweep/Ring-LL.log kept
check "a file that is no profile is not overwritten" fails_with "not overwritten" tune fit -o sweep/Ring-LL.log sweep/T*.log
check "and is as it was" cmp kept sweep/Ring-LL.log
check "a missing log is named" fails_with "gone.log: cannot read it" tune fit gone.log -o q.toml

cp p.toml '<a&b>.toml'
tune explain --profile '<a&b>.toml' --svg map.svg >/dev/null
check "the picture has a row for each node count, and the file's name as text" passes_with \
  "&#60;a&#38;b&#62;.toml.*1024 nodes, 8 B: Ring LL.*>2 nodes, 64 MiB: Ring Simple" cat map.svg
check "a built-in profile is explained" passes_with "NVLSTree Simple" tune explain --product P5.48xlarge --nodes 4
check "with no profile there is nothing to explain" fails_with "Give --profile or --product" \
  env OFI_NCCL_FORCE_PRODUCT_NAME=g5 "$railyard" tune explain
finish
