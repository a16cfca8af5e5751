#!/bin/sh
# Builds the plugin in build/ and runs nccl_message_transfer on two ranks over loopback. Its options are passed on.
set -eu
cd "$(dirname "$0")/.."
scripts/prepare.sh build
make -s -C build -j"$(nproc)" railyard-alias.so tests/functional/nccl_message_transfer
NCCL_NET_PLUGIN=$PWD/build/libnccl-net-railyard.so \
  exec scripts/loopback.sh mpirun -n 2 build/tests/functional/nccl_message_transfer "$@"
