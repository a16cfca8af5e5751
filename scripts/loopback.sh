#!/bin/sh
# Runs a command with libfabric, Open MPI and NCCL all kept to TCP on loopback:
#   scripts/loopback.sh mpirun -n 2 build/tests/functional/ring
# OFI_NCCL_DEVICES may be set beforehand, to lo+lo for two rails. Under softefa, libfabric keeps to that device.
set -eu

export FI_TCP_IFACE=lo NCCL_SOCKET_IFNAME=lo
[ -n "${SOFTEFA_DIR-}" ] || export FI_PROVIDER=tcp OFI_NCCL_DEVICES="${OFI_NCCL_DEVICES:-lo}"

# Open MPI only hands over handles, so it gets shared memory and leaves libfabric alone.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,ofi,openib,uct,usnic OMPI_MCA_mtl=^ofi,psm,psm2 OMPI_MCA_osc=^ucx
export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
export OMPI_MCA_plm_rsh_agent=false OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Debian's libfabric loads a library that would otherwise catch SIGSEGV and SIGABRT and exit with status 1.
export IPATH_NO_BACKTRACE=1 HFI_NO_BACKTRACE=1

exec "$@"
