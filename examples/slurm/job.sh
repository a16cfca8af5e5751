#!/bin/sh
# sbatch job.sh all_reduce_perf -b 8 -e 8G -f 2
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --exclusive
set -eu

export LD_LIBRARY_PATH="/opt/railyard/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export NCCL_NET=Libfabric OFI_NCCL_REQUIRE_EFA=1 # An error in place of a slow job.

# The prolog checks the node. This checks the job's own variables and limits.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --label /opt/railyard/bin/railyard doctor
srun --kill-on-bad-exit "$@"
