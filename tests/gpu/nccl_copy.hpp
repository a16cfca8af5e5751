// A private copy of NCCL, so that ranks can be threads of one process and still see each other as separate hosts.
//
// Processes take turns on a GPU, at milliseconds a turn. Only kernels of one process run together, as they must for
// a timing to mean anything. NCCL keeps its host's identity in a global, hence a copy of the library for each rank.
#pragma once

#include <dlfcn.h>
#include <nccl.h>

#include <string>

namespace railyard::gpu_test {

class NcclCopy {
 public:
  // With `own_plugin`, the rank gets its own copy of NCCL_NET_PLUGIN too, as if it were a process.
  // Make all copies before any is called. They are never unloaded.
  NcclCopy(const std::string& library, int rank, bool own_plugin);

 private:
  template <class Function>
  Function* find(Function* /*type*/, const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

  void* handle_;

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define RAILYARD_NCCL_CALL(member, name) decltype(name)* const member = find(decltype(&name){}, #name)
  RAILYARD_NCCL_CALL(get_version, ncclGetVersion);
  RAILYARD_NCCL_CALL(get_unique_id, ncclGetUniqueId);
  RAILYARD_NCCL_CALL(get_last_error, ncclGetLastError);
  RAILYARD_NCCL_CALL(comm_init_rank, ncclCommInitRank);
  RAILYARD_NCCL_CALL(comm_get_async_error, ncclCommGetAsyncError);
  RAILYARD_NCCL_CALL(comm_destroy, ncclCommDestroy);
  RAILYARD_NCCL_CALL(comm_abort, ncclCommAbort);
  RAILYARD_NCCL_CALL(comm_split, ncclCommSplit);
  RAILYARD_NCCL_CALL(comm_shrink, ncclCommShrink);
  RAILYARD_NCCL_CALL(all_reduce, ncclAllReduce);
  RAILYARD_NCCL_CALL(all_gather, ncclAllGather);
  RAILYARD_NCCL_CALL(reduce_scatter, ncclReduceScatter);
  RAILYARD_NCCL_CALL(broadcast, ncclBroadcast);
  RAILYARD_NCCL_CALL(reduce, ncclReduce);
  RAILYARD_NCCL_CALL(send, ncclSend);
  RAILYARD_NCCL_CALL(receive, ncclRecv);
  RAILYARD_NCCL_CALL(group_start, ncclGroupStart);
  RAILYARD_NCCL_CALL(group_end, ncclGroupEnd);
#undef RAILYARD_NCCL_CALL
};

}  // namespace railyard::gpu_test
