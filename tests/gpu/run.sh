#!/bin/sh
# Real NCCL through an installed plugin, on one GPU over TCP on loopback.
#
#   run.sh check PREFIX [BUILD]   every collective on 2 and 4 ranks, in C++ and through PyTorch
set -eu
top=$(cd "$(dirname "$0")/../.." && pwd)

[ "${1-}" = check ] || { sed -n '2,4s/^# \{0,1\}//p' "$0" >&2 && exit 2; }

prefix=$(cd "${2:?give the prefix that the plugin is installed in}" && pwd)
collectives=${3:-build}/tests/gpu/collectives
# shellcheck source=tests/gpu/installed.sh
. "$top/tests/gpu/installed.sh"

no_gpu=
nvidia-smi -L >/dev/null 2>&1 || no_gpu="there is no GPU"
no_cpp=$no_gpu
[ -x "$collectives" ] || no_cpp=${no_gpu:-"$collectives was not built: configure --with-cuda and --with-nccl"}
no_torch=$no_gpu
[ -n "$no_gpu" ] || python3 -c 'import torch' 2>/dev/null || no_torch="python3 has no PyTorch"

run() { timeout 600 "$top/scripts/loopback.sh" "$@"; }

for ranks in 2 4; do
  for rails in lo lo+lo; do
    check_unless "$no_cpp" "C++, $ranks ranks, rails $rails" run env OFI_NCCL_DEVICES=$rails "$collectives" --ranks $ranks
  done
  check_unless "$no_torch" "PyTorch, $ranks ranks" run python3 "$top/tests/gpu/torch_collectives.py" --ranks $ranks
done
for protocol in LL Simple; do
  check_unless "$no_cpp" "C++, NCCL_PROTO=$protocol" run env NCCL_PROTO=$protocol "$collectives"
done
check_unless "$no_cpp" "C++, NCCL's bootstrap through the plugin" run env NCCL_OOB_NET_ENABLE=1 "$collectives"
check_unless "$no_cpp" "C++, the tuner alone over NCCL's sockets" passes_with "TUNER/Railyard: AllReduce.*AWS.s choice" \
  run env NCCL_NET_PLUGIN=none NCCL_NET=Socket NCCL_TUNER_PLUGIN=railyard OFI_NCCL_FORCE_PRODUCT_NAME=p5en \
  NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING "$collectives" --ranks 8 --perf -e 4m -f 8
check_unless "$no_cpp" "C++, with a profile's pins" passes_with "Tree Simple, predicted [0-9.]+ us .pinned., at most 1" \
  run env OFI_NCCL_TUNER_PROFILE="$top/tests/gpu/pins.toml" NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING "$collectives"
check_unless "$no_cpp" "NCCL_PROTO=LL128 is an error" \
  fails_with 'NCCL_PROTO="LL128" asks for LL128' run env NCCL_PROTO=LL128 "$collectives"

# Through libfabric's efa provider, if the one in use has it.
no_efa=$no_cpp
libfabric=$(ldd "$prefix/lib/libnccl-net-railyard.so" | awk '/libfabric/ {print $3}')
grep -q efadv_query_device "$libfabric" || no_efa=${no_efa:-"$libfabric has no efa provider"}
[ -x "$prefix/bin/softefa" ] || no_efa=${no_efa:-"softefa is not installed"}
for platform in p4d p5 p5en p6-b200; do
  check_unless "$no_efa" "C++, softefa as $platform" on $platform "$collectives"
done
check_unless "$no_efa" "C++, softefa as p5, 4 ranks" on p5 "$collectives" --ranks 4
check_unless "$no_efa" "C++, softefa as p5en, NCCL_PROTO=LL128" on p5en NCCL_PROTO=LL128 "$collectives"
check_unless "${no_efa:-$no_torch}" "PyTorch, softefa as p5" on p5 python3 "$top/tests/gpu/torch_collectives.py" --ranks 2
lifecycle=$top/tests/gpu/torch_lifecycle.py
for scenario in graphs restarts; do
  check_unless "${no_efa:-$no_torch}" "PyTorch, softefa as p5en, $scenario" on p5en python3 "$lifecycle" $scenario
done
learns_as_over_sockets() {
  ours=$(on p5en python3 "$lifecycle" ddp | grep losses) &&
    [ "$ours" = "$(run env NCCL_NET_PLUGIN=none NCCL_NET=Socket python3 "$lifecycle" ddp | grep losses)" ]
}
check_unless "${no_efa:-$no_torch}" "PyTorch, softefa as p5en, DDP's losses are those over sockets" learns_as_over_sockets
check_unless "$no_efa" "NCCL takes the generated topology" passes_with "Loading topology file /proc.*PCI\\[48.0\\] - NIC" \
  on p5 NCCL_NET_PLUGIN="$prefix/lib/libnccl-net-railyard.so" NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=GRAPH \
  "$collectives" --perf -e 8
finish
