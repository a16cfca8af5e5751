# shellcheck shell=sh disable=SC2154
# For the scripts that test an installed plugin. They set $top and $prefix.
# shellcheck source=tests/support/tap.sh
. "$top/tests/support/tap.sh"

# NCCL_NET makes it an error, not a fallback, if the plugin does not start.
export LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" NCCL_NET_PLUGIN=railyard NCCL_NET=Libfabric

# on [OPTION...] PLATFORM [NAME=VALUE...] COMMAND...: runs it on softefa.
on() {
  options=
  while [ "${1#-}" != "$1" ]; do options="$options $1" && shift; done
  platform=$1
  shift
  # shellcheck disable=SC2086
  timeout "${RAILYARD_TIMEOUT:-600}" "$prefix/bin/softefa" $options "$platform" "$top/scripts/loopback.sh" env "$@"
}
