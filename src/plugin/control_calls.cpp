// The calls that set up and tear down.
#include <cstdio>

#include "plugin/alias.hpp"
#include "plugin/nccl_settings.hpp"
#include "plugin/net_calls.hpp"

namespace railyard::plugin {
namespace {

Error wrong_comm(Comm::Kind wanted) {
  constexpr std::array kMakers{"listen", "connect", "accept"};
  return make_error(Fault::argument, "the comm is not one that {} returned",
                    kMakers.at(static_cast<std::size_t>(wanted)));
}

nccl::Result close(const char* call, void* pointer, Comm::Kind kind) noexcept {
  return guarded(call, [&]() -> Status {
    if (pointer == nullptr) return {};
    Comm* comm = as_comm(pointer, kind);
    if (comm == nullptr) return wrong_comm(kind);
    return comm->engine->is_inherited() ? Status{} : comm->runtime->close(*comm);
  });
}

nccl::Result register_range(const char* call, void* comm, const ofi::Range& range, int type, void** memory) noexcept {
  return guarded(call, [&]() -> Status {
    *memory = nullptr;
    if (comm == nullptr) return missing("comm");
    Comm& owner = *static_cast<Comm*>(comm);
    if (owner.engine->is_inherited()) return inherited();
    if (owner.kind == Comm::Kind::listen)
      return make_error(Fault::argument, "a listen comm carries no data. Register on the comm that accept returns");
    return hand_out(owner.runtime->register_memory(owner, range, type), memory);
  });
}

}  // namespace

nccl::Result report_exception(const char* call) noexcept {
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      return report(call, {Fault::system, "out of memory"});
    } catch (const std::exception& exception) {
      return report(call, {Fault::system, exception.what()});
    }
  } catch (...) {
    std::fprintf(stderr, "railyard: %s failed, and so did reporting why: probably out of memory\n", call);
    return nccl::Result::internal_error;
  }
}

nccl::Result report_wrong_comm(const char* call, Comm::Kind wanted) { return report(call, wrong_comm(wanted)); }

nccl::Result init(nccl::Logger logger, void** context) noexcept {
  try {
    if (context != nullptr) *context = nullptr;
    const Result<ContextId> opened = open_context(logger, context != nullptr);
    if (!opened) return result_code(opened.error().fault);
    answer_to_default_name();
    if (context != nullptr) *context = std::bit_cast<void*>(*opened);
    return nccl::Result::success;
  } catch (...) {
    return report_exception("init");
  }
}

nccl::Result finalize(void* context) noexcept {
  return guarded("finalize", [&] { return close_context(reinterpret_cast<ContextId>(context)); });
}

nccl::Result count_devices(int* count) noexcept {
  return guarded("devices", [&]() -> Status {
    *count = 0;
    const auto runtime = find_runtime();
    if (!runtime) return runtime.error();
    *count = static_cast<int>((*runtime)->host().devices.size());
    return {};
  });
}

nccl::Result describe_device(int device, DeviceProperties* properties) noexcept {
  return guarded("getProperties", [&]() -> Status {
    const auto runtime = find_runtime();
    if (!runtime) return runtime.error();
    if (Status known = (*runtime)->check_device(device); !known) return known;
    const Host& host = (*runtime)->host();
    host.nccl->review();
    *properties = {&host.devices[device], static_cast<float>(host.settings.net_latency), host.pointer_kinds};
    return {};
  });
}

nccl::Result listen(ContextId context, int device, void* handle, void** listen_comm) noexcept {
  return guarded("listen", [&]() -> Status {
    *listen_comm = nullptr;
    if (handle == nullptr) return missing("handle");
    const auto runtime = find_runtime(context);
    if (!runtime) return runtime.error();
    return hand_out((*runtime)->listen(context, device, static_cast<std::byte*>(handle)), listen_comm);
  });
}

nccl::Result connect(ContextId context, int device, void* handle, void** send_comm) noexcept {
  return guarded("connect", [&]() -> Status {
    *send_comm = nullptr;
    if (handle == nullptr) return missing("handle");
    const auto runtime = find_runtime(context);
    if (!runtime) return runtime.error();
    return hand_out((*runtime)->connect(context, device, static_cast<std::byte*>(handle)), send_comm);
  });
}

nccl::Result accept(void* listen_comm, void** receive_comm) noexcept {
  return guarded("accept", [&]() -> Status {
    *receive_comm = nullptr;
    Comm* listener = as_comm(listen_comm, Comm::Kind::listen);
    if (listener == nullptr) return wrong_comm(Comm::Kind::listen);
    if (listener->engine->is_inherited()) return inherited();
    return hand_out(listener->runtime->accept(*listener), receive_comm);
  });
}

nccl::Result register_memory(void* comm, void* data, std::size_t size, int type, void** memory) noexcept {
  return register_range("regMr", comm, {data, size}, type, memory);
}

nccl::Result register_dmabuf(void* comm, void* data, std::size_t size, int type, std::uint64_t offset, int descriptor,
                             void** memory) noexcept {
  return register_range("regMrDmaBuf", comm, {data, size, {}, ofi::Dmabuf{descriptor, offset}}, type, memory);
}

nccl::Result deregister_memory(void* comm, void* memory) noexcept {
  return guarded("deregMr", [&]() -> Status {
    if (memory == nullptr) return {};
    if (comm == nullptr) return missing("comm");
    Comm& owner = *static_cast<Comm*>(comm);
    if (owner.engine->is_inherited()) return {};
    return owner.runtime->deregister_memory(owner, static_cast<ofi::Region*>(memory));
  });
}

nccl::Result close_send(void* comm) noexcept { return close("closeSend", comm, Comm::Kind::send); }
nccl::Result close_receive(void* comm) noexcept { return close("closeRecv", comm, Comm::Kind::receive); }
nccl::Result close_listen(void* comm) noexcept { return close("closeListen", comm, Comm::Kind::listen); }

}  // namespace railyard::plugin
