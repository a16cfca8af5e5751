#!/bin/sh
# `railyard why`: its launchers, records, and seeded faults in a job of 16 ranks.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
# shellcheck source=tests/support/talker.sh
. "$top/tests/support/talker.sh"

# Other tests' processes run beside ours.
job="why $$ \"é"
why() { ./railyard why --seconds 0.5 --stall 2 --job "$job" "$@"; }
says() { status=$1 filter=$2 && shift 2 && report_has "$status" "$filter" why --json "$@"; }
records() { find "$work/records" -name '*.railyard' 2>/dev/null | wc -l; }
has_records() { [ "$(records)" = "$1" ]; }

start on_loopback OFI_NCCL_JOB_ID="$job" OFI_NCCL_RECORD_DIR="$work/records" OFI_NCCL_PEER_TIMEOUT=1 $talker
tell send 4 100000
check "a sound job is well" says 0 '.ok and .verdict == "well" and .ranks_read == 2'
check "a standstill leaves records" soon has_records 2
goes_with_traffic() { tell send 1 8 && has_records 0; }
check "which go when traffic resumes" soon goes_with_traffic

tell starve
hung=".verdict == \"hung_rank\" and (.process | endswith(\"(pid $sender)\"))"
check "a rank that is awaited and waits for nobody is hung" soon says 1 "$hung and .notes == []"
check "and that is said in words" fails_with \
  "^Hung rank: .*\(pid $sender\).*\(pid $receiver\) has waited [0-9]+ s for a message.*To do: .*Read: 2 of 2 ranks of job $job" why

no_mpirun=$(command -v "${MPIRUN:-mpirun}" >/dev/null || echo "there is no mpirun: install openmpi-bin")
check_unless "$no_mpirun" "through mpirun" says 1 "$hung" -- "$top/scripts/loopback.sh" "${MPIRUN:-mpirun}" -n 2 --tag-output
no_pdsh=$(command -v pdsh >/dev/null || echo "there is no pdsh: install it")
check_unless "$no_pdsh" "through pdsh" says 1 "$hung" -- pdsh -R exec -w 'node[1-2]'

# Stand-ins that print as the real ones do. One node and one pod cannot be reached.
cat >"$work/srun" <<'END'
#!/bin/sh
shift
"$@" | sed 's/^/0: /'
echo "srun: error: Task launch failed on node b" >&2
exit 1
END
cat >"$work/kubectl" <<'END'
#!/bin/sh
case $* in
"-n ml get pods --selector app=x --output name") printf 'pod/%s\n' a b c ;;
"-n ml exec pod/a -- "*) shift 5 && exec "$@" ;;
"-n ml exec pod/b -- "*) exec sleep 60 ;;
"-n ml exec "*) echo 'error: unable to upgrade connection' >&2 && exit 1 ;;
*) echo "No resources found in default namespace." >&2 ;;
esac
END
chmod +x "$work/srun" "$work/kubectl"
check "through srun, whose failure is a note" says 1 "$hung and (.notes[0] | test(\"status is 1.*failed on node b\"))" \
  --save "$work/saved" -- "$work/srun" --label
check "through kubectl, with a pod that hangs and one that fails" says 1 \
  "$hung and (.notes | join(\";\") | test(\"pod b: it was stopped.*pod c: .*unable to upgrade\"))" \
  --pods app=x --remote "$PWD/railyard" --timeout 3 -- "$work/kubectl" -n ml
check "no pod is no verdict" says 3 '.headline | test("lists no pod for app=x: No resources")' --pods app=x -- "$work/kubectl"
check "nor is a launcher that is missing" says 3 '.headline | test("cannot run")' -- "$work/none"
check "saved snapshots are not overwritten" says 3 '.headline | test("is not empty")' --save "$work/saved"
head -c 150 "$work/saved/job.railyard" >"$work/saved/cut"
echo '{"version": "0.1.0"}' >"$work/saved/stats.json"
check "a folder is read, and its bad files are named" says 1 \
  "$hung and (.notes | join(\";\") | test(\"cut: 1 of its lines are cut off.*stats.json: it has no output\"))" --from "$work/saved"

recorded() { says 1 "$1" --from "$work/records"; }
check "the records of a hang name the hung rank" soon recorded "$hung"
start on_loopback OFI_NCCL_JOB_ID="$job" OFI_NCCL_RECORD_DIR="$work/death" $talker
tell starve
dead=$sender
kill -9 "$sender" && sender=
check "those of a death name the dead process" soon says 1 \
  ".verdict == \"dead_process\" and (.process | endswith(\"(pid $dead)\"))" --from "$work/death"
start on_loopback OFI_NCCL_RECORD_DIR="$work/aborted" OFI_NCCL_ABORT_ON_ERROR=1 $talker
kill -9 "$receiver"
echo offer 1 1000000 >&3
check "a rank that aborts leaves its error first" soon grep -rq 'record=1.* error=[a-z]*:+peer' "$work/aborted"
stop

no_trials=${no_other:-${no_namespaces:-$([ -x softefa ] || echo "softefa was not built: install libibverbs-dev")}}
if [ -n "$no_trials$SANITIZERS" ]; then
  skip "${no_trials:-they are left to the build without sanitizers}" "faults in a job of 16 ranks"
  finish
fi
trial() { on_softefa --fast p5en unshare --map-root-user python3 "$top/tests/functional/why_trials.py" "$@" | tee -a "$work/trials"; }
count() { grep -c "$1" "$work/trials"; }
are_all_right() { trial "$@" && [ "$(count ^right)" = $# ]; }
check "a hung rank and a dead NIC are named in a job of 16 ranks" are_all_right 1 hung_rank dead_nic
end_of_quick_tier

: >"$work/trials"
for seed in $(seq 20); do check "the job of seed $seed runs" trial "$seed"; done
check "20 sound jobs raise no alarm" [ "$(count '^right sound')" = 20 ]
check "of 100 faults, $(count '^right .* at rank') are named rightly" [ "$(count '^right .* at rank')" -ge 95 ]
check "and none is blamed on a sound rank, host or NIC" [ "$(count ^WRONG)" = 0 ]
finish
