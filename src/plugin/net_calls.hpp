// NCCL's network calls, in one form for all ABI versions. None of them throws.
#pragma once

#include <cstddef>
#include <exception>
#include <string>

#include "nccl/net.hpp"
#include "plugin/process.hpp"

namespace railyard::plugin {

struct DeviceProperties {
  const platform::DevicePlan* plan;
  float latency_us;
  int pointer_kinds;
};

// In control_calls.cpp.
nccl::Result init(nccl::Logger logger, void** context) noexcept;  // Older ABIs pass no `context`.
nccl::Result finalize(void* context) noexcept;
nccl::Result count_devices(int* count) noexcept;
nccl::Result describe_device(int device, DeviceProperties* properties) noexcept;
nccl::Result listen(ContextId context, int device, void* handle, void** listen_comm) noexcept;
nccl::Result connect(ContextId context, int device, void* handle, void** send_comm) noexcept;
nccl::Result accept(void* listen_comm, void** receive_comm) noexcept;
nccl::Result register_memory(void* comm, void* data, std::size_t size, int type, void** memory) noexcept;
nccl::Result register_dmabuf(void* comm, void* data, std::size_t size, int type, std::uint64_t offset, int descriptor,
                             void** memory) noexcept;
nccl::Result deregister_memory(void* comm, void* memory) noexcept;
nccl::Result close_send(void* comm) noexcept;
nccl::Result close_receive(void* comm) noexcept;
nccl::Result close_listen(void* comm) noexcept;

// In data_calls.cpp.
nccl::Result isend(void* comm, void* data, std::size_t size, int tag, void* memory, void** request) noexcept;
nccl::Result irecv(void* comm, int count, void** data, const std::size_t* sizes, const int* tags, void** memories,
                   void** request) noexcept;
nccl::Result iflush(void* comm, int count, void** data, int* sizes, void** memories, void** request) noexcept;
nccl::Result test(void* request, int* done, int* sizes) noexcept;

// In control_calls.cpp, for both.
[[gnu::cold]] nccl::Result report_exception(const char* call) noexcept;
[[gnu::cold]] nccl::Result report_wrong_comm(const char* call, Comm::Kind wanted);

template <class Body>
nccl::Result guarded(const char* call, Body body) noexcept {
  try {
    const Status status = body();
    return status ? nccl::Result::success : report(call, status.error());
  } catch (...) {
    return report_exception(call);
  }
}

template <class T>
Status hand_out(const Result<T*>& made, void** out) {
  if (!made) return made.error();
  *out = *made;
  return {};
}

inline Error missing(const char* what) { return make_error(Fault::argument, "the {} is null", what); }

inline Error inherited() {
  return make_error(Fault::usage, "the comm belongs to the process that this one was forked from. Make a new one");
}

// The comm, if it is of this kind.
inline Comm* as_comm(void* pointer, Comm::Kind kind) {
  auto* comm = static_cast<Comm*>(pointer);
  return comm != nullptr && comm->kind == kind ? comm : nullptr;
}

}  // namespace railyard::plugin
