#!/bin/sh
# For slurm.conf on EFA nodes: Prolog=/etc/slurm/prolog.sh
# If it fails, Slurm drains the node, and requeues and holds the job (see nohold_on_prolog_fail).
# A prolog has neither PATH nor the variables of the job.
export PATH=/usr/bin:/bin LD_LIBRARY_PATH=/opt/railyard/lib:/opt/amazon/efa/lib

report=$(timeout 60 /opt/railyard/bin/railyard doctor 2>&1) && exit
printf '%s\n' "$report" | logger --tag railyard --priority user.err
exit 1
