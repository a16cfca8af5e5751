#!/bin/sh
# Runs a command on a host of its own: a network namespace whose links rail0 to rail3 lead to a second one.
#   scripts/two-hosts.sh COMMAND...
# RAILYARD_OTHER_HOST is the second one's file, for `nsenter --net=` or setns(2). It needs no root where users may make
# namespaces, and leaves nothing behind.
set -eu
[ "${1-}" = --inside ] || exec unshare --map-root-user --net "$0" --inside "$@"
shift

unshare --net sleep infinity &
other=$!
trap 'kill $other' EXIT
export RAILYARD_OTHER_HOST=/proc/$other/ns/net
until [ "$(readlink "$RAILYARD_OTHER_HOST")" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
there() { nsenter --net="$RAILYARD_OTHER_HOST" "$@"; }

ip link set lo up
there ip link set lo up
for rail in 0 1 2 3; do
  ip link add rail$rail mtu 9000 type veth peer name rail$rail mtu 9000 netns $other
  ip address add 10.77.$rail.1/24 dev rail$rail
  there ip address add 10.77.$rail.2/24 dev rail$rail
  ip link set rail$rail up
  there ip link set rail$rail up
done
# The kernel takes up to a second to see a link's carrier, and libfabric lists no interface without one.
until [ "$({ ip link && there ip link; } | grep -c 'state UP')" = 8 ]; do sleep 0.05; done

FI_PROVIDER=tcp OFI_NCCL_DEVICES=rail0+rail1+rail2+rail3 "$@"
