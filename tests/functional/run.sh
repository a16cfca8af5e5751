#!/bin/sh
# `railyard run`, in an image that is set up for another plugin, and around and inside launchers.
# shellcheck disable=SC2016
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
skip_if_sanitized "railyard run"
[ -x railyard ] || { skip "it was not built: install CLI11" "railyard run" && finish; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
own=$(pwd -P)
unset NCCL_NET NCCL_NET_PLUGIN FI_PROVIDER SLURM_EXPORT_ENV

theirs=$work/ofi-nccl
mkdir "$theirs" "$work/bin"
cc -shared -xc /dev/null -o "$theirs/libnccl-net.so"
for name in net-ofi ofi-tuner tuner gin rma; do cp "$theirs/libnccl-net.so" "$theirs/libnccl-$name.so"; done
printf '%s\n' "NCCL_TUNER_PLUGIN=$theirs/libnccl-ofi-tuner.so" NCCL_GIN_TYPE=5 NCCL_PROFILER_PLUGIN=ofi >"$work/.nccl.conf"
in_image() {
  env HOME="$work" LD_LIBRARY_PATH="$theirs:${RAILYARD_OTHER_LIBFABRIC-}" NCCL_NET_PLUGIN="$theirs/libnccl-net-ofi.so" NCCL_NET=OFI "$@"
}

# With no EFA, doctor ends soon after it has looked for the libraries.
loads_only_railyard() {
  report_has 1 '[.checks[] | select(.check | test("plugin|tuner|gin")) | .verdict] == ["ok"] and all(.checks[]; .text | test("chooses another") | not)' \
    in_image ./railyard run -- ./railyard doctor --json --nccl "$1"
}
check "left out, the other plugin is loaded" fails_with "shadows Railyard" in_image ./railyard doctor --nccl 2.28.9
for release in 2.19.3 2.21.5 2.26.6 2.27.3 2.28.9 2.32.3; do
  check "by the rules of NCCL $release, only Railyard is" loads_only_railyard $release
done
check "it says what it replaces" passes_with "in place of NCCL_NET_PLUGIN=${theirs}[^,]*, NCCL_TUNER_PLUGIN=.*NCCL_GIN_TYPE=5.*PROFILER" \
  in_image ./railyard run true
check "on the first rank only" passes_with '^quiet$' in_image SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 ./railyard run echo quiet
check "NCCL's files stay out of the environment, and a profiler of the user's stays" passes_with '^unset inspector$' \
  env NCCL_CONF_FILE=/proc/self/fd/0 NCCL_PROFILER_PLUGIN=inspector ./railyard run sh -c 'echo ${NCCL_A-unset} $NCCL_PROFILER_PLUGIN' <<END
NCCL_A=1
END
check "a preloaded plugin is dropped" passes_with "^[^:]*: this job[^:]*.libm.so.6$" \
  env LD_PRELOAD="$theirs/libnccl-net.so libm.so.6" ./railyard run sh -c 'echo $LD_PRELOAD'
check "twice is as once" [ "$(./railyard run ./railyard run env | sort)" = "$(./railyard run env | sort)" ]
check "a dry run gives values and sources" report_has 0 '.command == ["false"] and (.variables | map(select(.name == "NCCL_GIN_TYPE"))
  == [{name: "NCCL_GIN_TYPE", value: "2", earlier: "5", source: "'"$work"'/.nccl.conf"}])' in_image ./railyard run -n --json false

check "without EFA the plugin says why the job fails" fails_with "railyard: cannot start: this host has no EFA" \
  env SYSFS_PATH="$work" FI_LOG_LEVEL=warn FI_EFA_IFACE=none ./railyard run ./railyard topo
mkdir "$work/broken" && : >"$work/broken/libfabric.so.1"
check_unless "$([ -x softefa ] || echo "softefa was not built")" "with EFA, a plugin that does not load is named" \
  passes_with "the plugin does not load here.*libfabric.so.1" ./softefa g5 env LD_LIBRARY_PATH="$work/broken" ./railyard run true

check "words stay as they are" [ "$(./railyard run printf '<%s>' '[1, 2]' '' --json -- -h '{}' NCCL_NET=IB)" = '<[1, 2]><><--json><--><-h><{}><NCCL_NET=IB>' ]
check "the process is the command's" sh -c 'exec ./railyard run sh -c "[ \$\$ = $$ ]"'
: >"$work/text"
for case in "7 sh -c exit\${IFS}7" "127 $work/none" "126 $work/text" "2 --"; do
  # shellcheck disable=SC2086
  check "exit status ${case%% *}" [ "$(./railyard run ${case#* } 2>/dev/null || echo $?)" = "${case%% *}" ]
done

# becomes WANTED WORD...: the command, without the options that name Railyard's variables to Open MPI.
becomes() {
  wanted=$1
  shift
  [ "$(./railyard run -n --json -- "$@" | jq -r '.command | join(" ")' | sed -E 's/( -x [A-Z_]+){6} / -x... /g')" = "$wanted" ]
}
check "mpirun is told, for each program" becomes "timeout 9 mpirun -x... -x NCCL_NET=Railyard -x A=b a : -x... b" \
  timeout 9 mpirun -x NCCL_NET=OFI -x A=b a : b
ln -s /bin/true "$work/bin/mpiexec.hydra" && cp /bin/true "$work/bin/mpiexec"
check "MPICH's passes on all" becomes "$work/bin/mpiexec -genv NCCL_NET_PLUGIN railyard a" "$work/bin/mpiexec" -genv NCCL_NET_PLUGIN ofi a
check "so does srun" becomes "srun --export=ALL,A=b env A=b LD_LIBRARY_PATH=$own:/x a" srun --export=ALL,A=b env A=b LD_LIBRARY_PATH=/x a
check "a program's argument is no launcher" becomes "nice echo ssh" nice echo ssh
for words in "srun --export=NONE" "srun --export ALL,NCCL_NET=OFI" "srun --container-image=x" "nice pdsh -w a" "docker run x" \
  "mpirun --mca mca_base_env_list A"; do
  # shellcheck disable=SC2086
  check "around $words it is refused" fails_with "Move .railyard run --. inside" ./railyard run -n -- $words a
done
check "and after sbatch --export=NONE" fails_with "SLURM_EXPORT_ENV=NONE" env SLURM_EXPORT_ENV=NONE ./railyard run -n srun a

isolated="unshare --map-root-user --net"
if [ ! -x tests/functional/nccl_connection ] || ! $isolated true 2>/dev/null; then
  skip "it needs Open MPI, and namespaces for users" "under mpirun"
  finish
fi
# In place of ssh. The other host is this one, with the image's variables and none of ours.
cat >"$work/bin/login" <<END
#!/bin/sh
shift
exec env -i PATH="$PATH" HOME="$work" NCCL_NET_PLUGIN="$theirs/libnccl-net-ofi.so" FI_PROVIDER=tcp FI_TCP_IFACE=lo \
  OFI_NCCL_DEVICES=lo sh -c "\$*"
END
chmod +x "$work/bin/login"
remotely() {
  # shellcheck disable=SC2086
  in_image $isolated sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' - timeout 60 "$top/scripts/loopback.sh" \
    env OMPI_MCA_plm_rsh_agent="$work/bin/login" OMPI_MCA_if_base_do_not_resolve=1 "$@"
}
job="-H other:2 -n 2 -x LD_LIBRARY_PATH=$theirs"
program="$own/tests/functional/nccl_connection --quick"
# shellcheck disable=SC2086
{
  check "around mpirun, ranks on another host connect through Railyard" passes_with "Railyard.*nccl_connection: passed" \
    remotely ./railyard run -- "$MPIRUN" $job $program
  end_of_quick_tier
  check "and inside it" passes_with "Railyard.*nccl_connection: passed" remotely "$MPIRUN" $job "$own/railyard" run -- $program
  check "and without it they get the other plugin" fails_with ncclNetPlugin remotely "$MPIRUN" $job $program
}
finish
