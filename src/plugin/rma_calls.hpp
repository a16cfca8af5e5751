// NCCL's calls for one-sided operations, in one form for all ABI versions. None of them throws.
#pragma once

#include "nccl/rma.hpp"
#include "plugin/net_calls.hpp"

namespace railyard::plugin::rma_calls {

nccl::Result init(void** context) noexcept;
nccl::Result listen(int device, void* handle, void** listener) noexcept;
nccl::Result connect(void** handles, int ranks, int rank, void* listener, void** comm) noexcept;
nccl::Result register_window(void* comm, const ofi::Range& range, int type, std::uint64_t flags,
                             void** window) noexcept;
nccl::Result deregister_window(void* comm, void* window) noexcept;
nccl::Result close_comm(void* comm) noexcept;
nccl::Result close_listen(void* listener) noexcept;

// A comm stands for its contexts too. They share one sequence for each rank, which orders more than NCCL asks.
nccl::Result submit(void* comm, std::uint32_t rank, rma::Operation& operation, void** request) noexcept;
// For a signal that has no window, or an operation other than NCCL's two.
[[gnu::cold]] nccl::Result refuse_signal(const void* window, std::uint32_t operation, void** request) noexcept;
nccl::Result test(void* comm, void* request, int* done) noexcept;
nccl::Result progress(void* comm) noexcept;
nccl::Result query_last_error(void* comm, bool* has_error) noexcept;

}  // namespace railyard::plugin::rma_calls
