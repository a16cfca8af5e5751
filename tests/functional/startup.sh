#!/bin/sh
# Hosts on which EFA cannot be used, on softefa.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
programs=tests/functional
unset FI_PROVIDER OFI_NCCL_DEVICES

if [ -n "$no_other" ] || [ ! -x softefa ] || [ ! -x $programs/ring ] || [ ! -x $programs/plugin_tests ]; then
  skip "${no_other:-they were not built: install libibverbs-dev, Open MPI and GoogleTest}" "start-up on the efa provider"
  finish
fi

skip_if_sanitized "start-up on the efa provider"
transfer=$programs/nccl_message_transfer

# cannot_start PATTERN [NAME=VALUE...] [COMMAND...]
cannot_start() {
  cause=$1
  shift
  fails_with "railyard: cannot start: [^:]*$cause" on_softefa p5 "$@" "$MPIRUN" -n 2 "$transfer"
}
check "a filter that leaves no NIC is named" cannot_start "FI_EFA_IFACE=.none. names no EFA.*falls back" FI_EFA_IFACE=none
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
check "OFI_NCCL_REQUIRE_EFA ends the process" cannot_start "not efa.*Ending the process" \
  OFI_NCCL_REQUIRE_EFA=1 FI_PROVIDER=tcp
finish
