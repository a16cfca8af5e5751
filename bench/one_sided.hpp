// One-sided operations, called as NCCL's GIN proxy calls them. Each measurement checks its bytes and its signals.
#pragma once

#include "bare.hpp"
#include "costs.hpp"

namespace railyard::bench {

// DeepEP's dispatch in decoding, under softefa --gpu --fast. Each rank has 128 tokens of 7 KiB. A token has 8 of 256
// experts and a context of its own, and goes once to each other rank with one of them, as a put with a +1 signal. One
// thread is the proxy of every rank in turn. It prints the puts in all `rounds`, and the seconds and the NIC operations
// for each. If `is_paced`, the device finishes its work between turns, and a profiler finds `counted_puts`.
void dispatch_tokens(test::Scope& scope, std::size_t ranks, std::size_t rounds, bool is_paced);

// Each rank is a process. It connects, makes DeepEP's 129 contexts with NCCL's windows for them, and puts to every
// other. It prints a rank's seconds, NIC operations, resident bytes and bytes of heap for that.
void set_up_contexts(std::size_t ranks);

// Seconds for each put with a signal in a stream from host memory, as BareLink::stream has it. Only the leader prints.
void stream_puts(test::Scope& scope, const Swap& swap, bool leads, Load load, const std::function<void()>& when_ready);

}  // namespace railyard::bench
