#!/bin/sh
# On each host, with torchrun's options and its own --node-rank:
#   run.sh --nnodes 2 --nproc-per-node 8 --master-addr FIRST-HOST --node-rank 0
set -eu
prefix=${RAILYARD_PREFIX:-/opt/railyard}

export LD_LIBRARY_PATH="$prefix/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export NCCL_NET=Libfabric OFI_NCCL_REQUIRE_EFA=1 # An error in place of a slow job.

"$prefix/bin/railyard" doctor
exec torchrun "$@" "$(dirname "$0")/all_reduce.py"
