#!/bin/sh
# Hosts on which EFA cannot be used, or not all of it, on softefa.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
programs=tests/functional
unset FI_PROVIDER OFI_NCCL_DEVICES NCCL_NET

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $programs/ring ] || [ ! -x $programs/plugin_tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev, Open MPI and GoogleTest}" "start-up on the efa provider"
  finish
fi

skip_if_sanitized "start-up on the efa provider"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
job="$MPIRUN -n 2 $programs/nccl_connection $few_devices"

# on_efa [--OPTION...] PLATFORM [NAME=VALUE...] [COMMAND...]
# shellcheck disable=SC2086
on_efa() { on_softefa "$@" $job; }
# cannot_start PATTERN [NAME=VALUE...] [COMMAND...]
cannot_start() {
  cause=$1
  shift
  fails_with "railyard: cannot start: [^:]*$cause" on_efa p5 "$@"
}
check "a filter that leaves no NIC is named" cannot_start "FI_EFA_IFACE=.none. names no EFA" FI_EFA_IFACE=none
check "a provider list without efa is named" cannot_start "FI_PROVIDER=.\^efa. leaves out efa" FI_PROVIDER=^efa
check "a variable that would abort libfabric is named" cannot_start "FI_EFA_MTU_SIZE is retired" FI_EFA_MTU_SIZE=1
# shellcheck disable=SC2016
check "a missing driver is named" cannot_start "no driver is bound" FI_EFA_IFACE=none \
  sh -c 'rm "$SYSFS_PATH"/devices/pci/*/driver && exec "$@"' -
check "a line end in FI_PROVIDER is named" cannot_start "line ends for part of a name" "FI_PROVIDER=efa$(printf '\r')"
on_tcp() { on_softefa p5 OFI_NCCL_DEVICES=lo "$@" "$MPIRUN" -n 2 "$programs/nccl_connection"; }
check "tcp on a host with EFA is not silent" passes_with "railyard: running on tcp.*FI_PROVIDER=.tcp. leaves out efa" \
  on_tcp FI_PROVIDER=tcp
check "nor is a list of providers that comes down to tcp" passes_with "railyard: running on tcp.*FI_EFA_IFACE" \
  on_tcp FI_PROVIDER=efa,tcp FI_EFA_IFACE=none

# NCCL falls back whenever `init` returns an error, unless NCCL_NET is set.
returned="init returned"
ends() { fails_with "railyard: cannot start: .*Ending the process" "$@" && ! output_has "$returned" >/dev/null; }
returns() { fails_with "railyard: cannot start: .*$returned" "$@" && ! output_has "Ending the process" >/dev/null; }
for mistake in OFI_NCCL_PEER_TIMEOUT=soon OFI_NCCL_TUNER_PROFILE=/no/profile.toml FI_EFA_IFACE=none OFI_NCCL_REQUIRE_EFA=maybe; do
  check "$mistake stops a job on a host with EFA" ends on_efa p5en $mistake
done
for choice in OFI_NCCL_REQUIRE_EFA=0 NCCL_NET=Socket NCCL_NET=Libfabric; do
  check "with $choice that is left to NCCL" returns on_efa p5en OFI_NCCL_PEER_TIMEOUT=soon $choice
done
# shellcheck disable=SC2086
{
  check "and on a host without EFA" returns on_loopback SYSFS_PATH="$work" OFI_NCCL_PEER_TIMEOUT=soon OFI_NCCL_REQUIRE_EFA=Auto $job
  check "OFI_NCCL_REQUIRE_EFA=1 stops it there too, and on tcp" ends on_loopback SYSFS_PATH="$work" OFI_NCCL_REQUIRE_EFA=1 $job
}

no_gpu_direct="--gpu --fault=no-peer-memory:15 --fault=no-dmabuf:15 p5en"
# shellcheck disable=SC2086
{
  check "one NIC that cannot reach the GPU stops the job" fails_with "cannot start: no GPUDirect RDMA.* on rdmap[0-9]+s0" \
    on_efa $no_gpu_direct
  check "unless host memory is accepted" passes_with "through host memory.*passed" \
    on_efa $no_gpu_direct OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1
  check "or that NIC is left out" passes_with "works by dmabuf and by address.*passed" on_efa $no_gpu_direct OFI_NCCL_DEVICES=rdmap67s0
}
check "a way to register that one NIC lacks is not offered" passes_with "works by address. Not by dmabuf.*passed" \
  on_efa --gpu --fault=no-dmabuf:15 p5en

# The first device fits in four endpoints of a NIC, and the second does not.
crowded() { on_softefa --gpu --fault=endpoints:4 p5en OFI_NCCL_DEVICES=rdmap67s0,rdmap68s0+rdmap68s0+rdmap68s0 "$@"; }
# shellcheck disable=SC2086
check "init opens every device" fails_with "cannot start: [^:]* on rdmap68s0" crowded $job
no_cli=$([ -x railyard ] || echo "the command was not built: install CLI11")
check_unless "$no_cli" "so does doctor" fails_with "failure +start +cannot start: [^:]* on rdmap68s0" crowded ./railyard doctor
check_unless "$no_cli" "and selftest" fails_with "failure +host +[^:]* on rdmap68s0" crowded ./railyard selftest -o "$work/report"

# foreign LIBFABRIC [NAME=VALUE...] COMMAND...
foreign() {
  libfabric=$1
  shift
  on_softefa_with "$libfabric" --gpu --fault=foreign-device p6-b200 OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1 "$@"
}
new=$RAILYARD_OTHER_LIBFABRIC old=${RAILYARD_OLD_EFA_LIBFABRIC-}
no_old=$([ -e "$old/libfabric.so.1" ] || echo "there is no libfabric 1.22: set RAILYARD_OLD_EFA_LIBFABRIC to its lib folder")
# shellcheck disable=SC2086,SC2016
{
  check "another maker's device that cannot be opened hides no EFA device" passes_with "left out.*device 7: .*passed" foreign "$new" $job
  check_unless "$no_old" "nor on libfabric 1.22" passes_with "left out.*device 7: .*passed" foreign "$old" $job
  check "it is named where the program has loaded libfabric first" fails_with \
    "cannot start: the verbs device [^ ]* cannot be opened \(/dev/infiniband/uverbs.*out of the container" \
    foreign "$new" sh -c 'LD_PRELOAD="$LD_PRELOAD libfabric.so.1" exec "$@"' - $job
}
check_unless "$no_cli" "doctor passes with such a device" passes_with "each of 8.*will use EFA" foreign "$new" ./railyard doctor
check_unless "$no_cli" "and topo draws the host" passes_with "device 7: " foreign "$new" ./railyard topo

# In a network namespace whose first interface is as an EKS node's, and whose second has such an address first.
cat >"$work/eks" <<'END'
#!/bin/sh
ip link set lo up && ip link add agent type veth peer name data && ip address add 169.254.7.1/32 dev agent &&
  ip address add 169.254.7.2/32 dev data && ip address add 10.77.0.1/24 dev data && ip link set agent up && ip link set data up || exit
until [ "$(ip link | grep -c 'state UP')" = 2 ]; do sleep 0.05; done
exec env -u FI_TCP_IFACE -u OFI_NCCL_DEVICES "$@"
END
chmod +x "$work/eks"
no_namespaces=$(unshare -rn ip link set lo up 2>/dev/null || echo "there are no network namespaces, or no ip")
# shellcheck disable=SC2086
on_eks() { on_other_libfabric unshare -rn "$work/eks" "$@" $job; }
has_only() { passes_with "device 0: $1, .*passed" on_eks ${2:+"$2"} && ! output_has "device 1:" >/dev/null; }
check_unless "$no_namespaces" "tcp leaves out an interface with only a link-local address" has_only data
check_unless "$no_namespaces" "unless it is named" has_only agent OFI_NCCL_DEVICES=Agent
check_unless "$no_namespaces" "or named to libfabric" has_only agent FI_TCP_IFACE=agent
finish
