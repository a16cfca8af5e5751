// Wraps the plugin at RAILYARD_WRAPPED and misbehaves as RAILYARD_FAULTS lists, to show that the tests notice.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "nccl/net.hpp"

namespace {

using nccl::Result;
using Table = nccl::Net<12>;

const Table& real() {
  static const auto* table =
      static_cast<Table*>(dlsym(dlopen(std::getenv("RAILYARD_WRAPPED"), RTLD_NOW), "ncclNetPlugin_v12"));
  return *table;
}

bool has_fault(std::string_view name) {
  const char* faults = std::getenv("RAILYARD_FAULTS");
  return faults != nullptr && std::string_view(faults).find(name) != std::string_view::npos;
}

Result fail_if(std::string_view name, Result result) { return has_fault(name) ? Result::internal_error : result; }

Table wrap() {
  Table table = real();
  table.isend = [](void* comm, void* data, std::size_t size, int tag, void* memory, void* profiler, void** request) {
    if (has_fault("corrupt") && size > 100000) static_cast<char*>(data)[size - 1] = static_cast<char*>(data)[0];
    return real().isend(comm, data, size, tag, memory, profiler, request);
  };
  table.irecv = [](void* comm, int count, void** data, std::size_t* sizes, int* tags, void** memories, void** profilers,
                   void** request) {
    return fail_if("irecv", real().irecv(comm, count, data, sizes, tags, memories, profilers, request));
  };
  table.test = [](void* request, int* done, int* sizes) {
    const Result result = real().test(request, done, sizes);
    if (has_fault("miscount") && *done != 0) ++sizes[0];
    return result;
  };
  table.deregister_memory = [](void* comm, void* memory) {
    return fail_if("deregMr", real().deregister_memory(comm, memory));
  };
  table.close_send = [](void* comm) { return fail_if("closeSend", real().close_send(comm)); };
  table.close_receive = [](void* comm) { return fail_if("closeRecv", real().close_receive(comm)); };
  table.close_listen = [](void* comm) { return fail_if("closeListen", real().close_listen(comm)); };
  table.finalize = [](void* context) { return fail_if("finalize", real().finalize(context)); };
  return table;
}

}  // namespace

extern "C" {
[[gnu::visibility("default")]] Table ncclNetPlugin_v12 = wrap();  // NOLINT(readability-identifier-naming)
}
