#!/bin/sh
# NVTX ranges, as a stand-in for the profiler takes them.
# shellcheck source=tests/support/setup.sh
. "${srcdir-}/tests/support/setup.sh"
profiler=NVTX_INJECTION64_PATH=$PWD/tests/functional/fake_profiler.so
peer='[^ ]+ \(pid [0-9]+\)'

if [ ! -x bench/net_bench ]; then
  skip "net_bench was not built: install CLI11" "NVTX ranges"
  finish
fi
# Ten messages with the one to warm up, and how often each line about them came.
loop() { on_loopback "$@" bench/net_bench loop --size 70000 --count 9 2>&1 | grep -v "^[0-9]" | sort | uniq -c; }
flushes() {
  on_softefa --gpu p5 OFI_NCCL_NVTX=1 "$profiler" tests/functional/plugin_tests --gtest_filter='Gpu.AFlushCovers*'
}

check "a range for each send and receive" passes_with \
  "^ +10 Railyard: receive from $peer on lo, 524288 bytes. +10 Railyard: send to $peer on lo, 70000 bytes$" \
  loop OFI_NCCL_NVTX=1 "$profiler"
check "none unless asked for" test -z "$(loop "$profiler" || echo failed)"
check "a warning without a profiler" passes_with "OFI_NCCL_NVTX has no effect: no profiler.*nsys" \
  loop OFI_NCCL_NVTX=1 NCCL_DEBUG=WARN
check "a warning for a profiler that does not load" passes_with "does not load: /nowhere.so" \
  loop OFI_NCCL_NVTX=1 NCCL_DEBUG=WARN NVTX_INJECTION64_PATH=/nowhere.so
check_unless "$no_other" "a range for each flush" passes_with "Railyard: flush after $peer on " flushes
finish
