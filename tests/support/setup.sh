# shellcheck shell=sh
# For the scripts that `make check` runs from the build folder, with $srcdir set.
set -u
top=$(cd "${srcdir:?run this through make check}" && pwd)
# shellcheck source=tests/support/tap.sh
. "$top/tests/support/tap.sh"
export NCCL_NET_PLUGIN="$PWD/libnccl-net-railyard.so"
# With it a failed `init` returns on a host with EFA too.
export NCCL_NET=Libfabric

# RAILYARD_OTHER_LIBFABRIC is the lib folder of a second release, for the same binary to run on.
# shellcheck disable=SC2034
no_other=$([ -e "${RAILYARD_OTHER_LIBFABRIC-}/libfabric.so.1" ] ||
  echo "there is no libfabric 2.x with the efa provider. Install micromamba and run scripts/test.sh again," \
    "or set RAILYARD_OTHER_LIBFABRIC to the lib folder of one")

export LSAN_OPTIONS="suppressions=$top/tests/support/lsan.supp:print_suppressions=0"
# libfabric clears megabytes for each NIC that is opened. Without these, most of a short test goes on page faults.
GLIBC_TUNABLES=$(printf 'glibc.malloc.%s:' mmap_threshold=33554432 trim_threshold=1073741824 top_pad=4194304)glibc.malloc.hugetlb=1
export GLIBC_TUNABLES TSAN_OPTIONS="no_huge_pages_for_shadow=0:${TSAN_OPTIONS-}"
# Each tcp domain would clear 16 MiB for unexpected tagged messages, of which the plugin sends none there.
is_long_tier || export FI_TCP_MAX_RX_SIZE=128

# For an MPI program, which does the same on each device.
# shellcheck disable=SC2034
few_devices=$(is_long_tier || echo --devices=2)

# on_loopback [NAME=VALUE...] COMMAND...
on_loopback() { timeout 600 "$top/scripts/loopback.sh" env "$@"; }
on_other_libfabric() { on_loopback LD_LIBRARY_PATH="$RAILYARD_OTHER_LIBFABRIC" "$@"; }

# on_softefa [--OPTION...] PLATFORM [NAME=VALUE...] COMMAND...
on_softefa() { on_softefa_with "$RAILYARD_OTHER_LIBFABRIC" "$@"; }
# The same, after the lib folder of a libfabric.
on_softefa_with() (
  libfabric=$1 options=
  shift
  while [ "${1#-}" != "$1" ]; do options="$options $1" && shift; done
  platform=$1
  shift
  # The libfabrics of the tests have no CUDA, so they cannot reach a GPU that this machine may have.
  if [ "${options#*--gpu}" = "$options" ] && [ -e /dev/nvidiactl ]; then export OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1; fi
  # shellcheck disable=SC2086
  LD_LIBRARY_PATH=$libfabric timeout 600 ./softefa $options "$platform" "$top/scripts/loopback.sh" env "$@"
)

# on_few_nics [--OPTION...] PLATFORM [NAME=VALUE...] COMMAND...: the quick tier has only the first 8 NICs of p5 or
# p5en, as `init` opens every NIC.
on_few_nics() {
  case " $* " in
  *" p5 "*) first_nics=rdmap67s0+rdmap69s0+rdmap68s0+rdmap70s0,rdmap83s0+rdmap85s0+rdmap84s0+rdmap86s0 ;;
  *" p5en "*) first_nics=rdmap67s0+rdmap68s0,rdmap69s0+rdmap70s0,rdmap83s0+rdmap84s0,rdmap85s0+rdmap86s0 ;;
  *) first_nics= ;;
  esac
  if is_long_tier || [ -z "$first_nics" ]; then on_softefa "$@"; else OFI_NCCL_DEVICES=$first_nics on_softefa "$@"; fi
}

# each_on_softefa FILTER [--OPTION...] PLATFORM [NAME=VALUE...]: those of plugin_tests, each in a process of its own.
# A peer that is forked after libfabric has started shares its parent's device files, so the kernel would keep its queue
# pairs after it has died.
each_on_softefa() {
  listed=$(tests/functional/plugin_tests --gtest_list_tests --gtest_filter="$1") || check "a pattern of $1 matches no test" false
  names=$(echo "$listed" | awk '/^[^ ]/ { suite = $1 } /^ / { print suite $1 }')
  [ -n "$names" ] || check "$1 matches no test" false
  shift
  for name in $names; do subtests on_few_nics "$@" tests/functional/plugin_tests --gtest_filter="$name"; done
}

# on_two_hosts [NAME=VALUE...] COMMAND...
on_two_hosts() { timeout 600 "$top/scripts/two-hosts.sh" env "$@"; }

# report_has STATUS FILTER COMMAND...: whether it exits so, having printed one JSON value that jq's FILTER is true of.
report_has() {
  wanted=$1 filter=$2
  shift 2
  report=$("$@")
  [ $? = "$wanted" ] && [ "$(printf %s "$report" | jq -s "length == 1 and (.[0] | $filter)")" = true ] && return
  printf '%s\n--- That should have had status %s, and: %s\n' "$report" "$wanted" "$filter"
  return 1
}
