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
fake=$top/tests/functional/fake_all_reduce_perf
# Like mpirun towards another host, `env -i` passes on no variable.
sweep() { tune sweep "$@" --timeout 3 -- env -i PATH="$PATH" "$fake"; }
# with_fault NAME COMMAND...: see the fake benchmark.
with_fault() {
  touch "$1"
  fault=$1 && shift
  "$@"
  set -- $?
  rm "$fault"
  return "$1"
}

check "a sweep goes on past runs that fail, hang or are refused" with_fault hang passes_with \
  "NVLSTree Simple: failed.*Tree Simple: failed: it was stopped.*LL128: failed: the plugin refused.*Tree LL: 1[13] sizes" sweep
check "a sweep resumes" passes_with "Ring Simple: done before.*Tree Simple: 13 sizes" sweep --all-sizes
check "a folder is not shared between commands" fails_with "logs of another command" tune sweep -- true
mkdir mine && echo notes >mine/command.txt
check "nor is a user's file in it overwritten" fails_with "mine/command.txt" tune sweep -d mine -- true
check "an interrupted sweep ends its run" fails_with "interrupted" \
  tune sweep -d ended -- sh -c "sleep 60 & echo \$! >sleeper; kill \$PPID; wait"
check "and all its processes" fails_with "No such process" kill -0 "$(cat sleeper)"
check "a command that prints no results stops the sweep" fails_with "no nccl-tests results" tune sweep -d other -- true
check "a command that is not there is named" fails_with "cannot run nothing-here" tune sweep -d other -- nothing-here

check "wrong results fail a sweep" with_fault wrong fails_with \
  "Ring LL: failed: WRONG RESULTS.*Tree LL: failed: WRONG.*Ring-LL.failed: line [0-9]+: the row for 16 B has wrong" sweep -d bad
check "a second try does not hide them" fails_with "Ring LL: failed: WRONG RESULTS" sweep -d bad
check "they fail a fit" fails_with "Ring-LL.failed: line [0-9]+: .*WRONG DATA" tune fit bad -o bad.toml
check "a script that sets NCCL_ALGO itself fails a sweep" fails_with "set NCCL_ALGO=NVLSTree, but NCCL had Ring" \
  tune sweep -d set -- sh -c "NCCL_ALGO=Ring '$fake'"
check "so does another network" with_fault sockets fails_with "NCCL used the network Socket" sweep -d sockets.d

check "runs that have lost are stopped" with_fault slow-losers passes_with \
  "Ring Simple: 13 sizes.*Tree Simple: 11 sizes in [0-9] s, stopped after 16 MiB as it has clearly lost" sweep -d short
check "with all their processes" fails_with "No such process" kill -0 "$(cat sleeper)"
check "and count as done" passes_with "Tree Simple: done before" sweep -d short
check "a budget is shared among the runs" with_fault slow-winner passes_with \
  "Ring Simple: 11 sizes.*as the time is short.*Tree LL: 1[13] sizes.*again with no --budget" sweep -d timed --budget 4s
check "a sweep without one finishes them" passes_with "Ring Simple: 13 sizes.*Tree LL: done before" sweep -d timed

check "a fit reports its error" passes_with "left out.*Ring Simple +13 +[0-9.]+% +1\.[01]" tune fit sweep -o p.toml
check "the winners are the measured ones" passes_with \
  "4 ranks on 2 nodes.*1 KiB[^A-Z]*Tree LL.*64 MiB[^A-Z]*Ring Simple" tune explain --profile p.toml
check "one size shows every candidate" passes_with "Tree LL +40\.5 us  from measurements.*Tree LL128 +no evidence.*Best: Tree LL" \
  tune explain --profile p.toml --size 1k
check "another job is modelled" passes_with "Ring LL +[0-9.]+ us  modelled" tune explain --profile p.toml --nodes 16 --size 1M

no_jq=$(command -v jq >/dev/null || echo "jq is not installed")
check_unless "$no_jq" "a sweep reports in JSON" report_has 0 \
  '.collective == "AllReduce" and .runs[0].log == "sweep/Ring-Simple.log" and any(.runs[]; .name == "NVLSTree-Simple" and .error != null)' sweep --json
check_unless "$no_jq" "a fit reports in JSON" report_has 0 \
  'any(.series[]; .algorithm == "Ring" and .protocol == "Simple" and .sizes == 13 and .fitted.worst < 1.2)' tune fit --json sweep -o p.toml
check_unless "$no_jq" "costs come in JSON" report_has 0 \
  '.ranks == 4 and (.sizes[0] | .bytes == 1024 and .best.algorithm == "Tree" and (.candidates[0] | .measured and (.us * 10 | round) == 405))' \
  tune explain --json --profile p.toml --size 1k

printf '[[pin]]\nmax_bytes = "4k"\nalgorithm = "ring"\n' >>p.toml
check "a second fit keeps the pins" passes_with "Kept 1 of your pins" tune fit sweep/*.log -o p.toml
printf '# by Ann\nversion = 1\nproduct = "p5" # rack 7\n' >own.toml
chmod 640 own.toml
tune fit sweep/Ring-Simple.log -o own.toml >/dev/null
check "a log may come on standard input" passes_with "Ring Simple.*Profile" tune fit - -o own.toml <sweep/Tree-LL.log
check "a fit keeps the product, comments and earlier times" passes_with \
  '^# by Ann.*product = "p5" # rack 7.*measured[^[]*"Ring"[^[]*"Simple".*measured[^[]*"Tree"' cat own.toml
check "and the mode" test "$(stat -c %a own.toml)" = 640
check "stopped runs give the same winners" passes_with "1 KiB[^A-Z]*Tree LL.*64 MiB[^A-Z]*Ring Simple" \
  sh -c "'$railyard' tune fit short -o short.toml && '$railyard' tune explain --profile short.toml"

# json_log NWRONG: as nccl-tests writes it with -J, for two processes of two GPUs.
json_log() {
  half='{"time":200.000000,"alg_bw":41.943040,"bus_bw":62.914560,"nwrong":'$1'}'
  cat <<EOF
{"version":3,"args":["\/opt\/all_reduce_perf","-g","2"],"env":["NCCL_ALGO=tree","NCCL_PROTO=LL","A=b=c"],"config":{"nthreads":1,
"ngpus":2,"devices":[{"rank":0,"group":0,"hostname":"a","device":0},{"rank":2,"group":0,"hostname":"b","device":0}]},"results":
[{"size":8388608,"count":2097152,"type":"float","redop":"sum","root":"    -1","out_of_place":$half,"in_place":$half}]}
EOF
}
json_log 0.000000 >right.json
json_log 5.000000 >wrong.json
head -c 300 right.json >cut.json
check "nccl-tests' JSON is read" passes_with "AllReduce, 4 ranks on 2 nodes, Tree LL +1 " tune fit -o json.toml <right.json
check "with its wrong results" fails_with "result 1: the row for 8388608 B has wrong results .5." tune fit wrong.json -o json.toml
check "JSON that is cut short is named" fails_with "cut.json: it is not the whole JSON" tune fit cut.json -o json.toml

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
check "values are read as people type them" passes_with "512 ranks on 64 nodes.*1 KiB.*1536 MiB.*4 KiB.*8 KiB" \
  tune explain --product " ML.p5en.48xlarge" --nodes 064 --ranks-per-node " +08" --size 1,024 1.5G 4k,8k
check "a count may have commas" passes_with "on 1024 nodes" tune explain --product p5 --nodes 1,024 --size 1
check "one size or two is not guessed" fails_with "65536 for one size, or 65 536 for" tune explain --product p5 --size 65,536
check "nor are commas of both kinds" fails_with "Part them by spaces" tune explain --product p5 --size 1,024,4096
check "a count is decimal" fails_with '"0x10" is not a whole number from 1' tune explain --product p5 --nodes 0x10
check "a time may have a unit" fails_with "stopped after 0.1 s" tune sweep -d other --timeout 100ms -- sleep 9
check "with no profile there is nothing to explain" fails_with "Give --profile or --product" \
  env OFI_NCCL_FORCE_PRODUCT_NAME=g5 "$railyard" tune explain
finish
