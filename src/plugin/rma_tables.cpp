// The tables for one-sided operations that NCCL looks up, one for each ABI version. They only adapt arguments.
#include <tuple>

#include "plugin/properties.hpp"
#include "plugin/rma_calls.hpp"

namespace railyard::plugin {
namespace {

namespace calls = rma_calls;
using Kind = rma::Operation::Kind;
using Offset = std::uint64_t;

rma::Place place(void* window, Offset offset) { return {static_cast<rma::Window*>(window), offset}; }

template <class... Arguments>
void** last_of(Arguments... arguments) {
  return std::get<sizeof...(arguments) - 1>(std::tuple(arguments...));
}

// Before version 14 the GPU has a name of its own for a window, which the proxy passes back in place of the handle.
nccl::Result register_window(void* comm, const ofi::Range& range, int type, std::uint64_t flags, void** window,
                             void** gpus_name = nullptr) {
  const nccl::Result result = calls::register_window(comm, range, type, flags, window);
  if (gpus_name != nullptr) *gpus_name = *window;
  return result;
}

// A trailing `auto...` stands for the number of a context, hints, and then the request.
constexpr auto kPut = [](void* comm, Offset from, void* source, std::size_t size, Offset to, void* target,
                         std::uint32_t rank, auto... rest) {
  rma::Operation put{Kind::put, place(source, from), place(target, to), size};
  return calls::submit(comm, rank, put, last_of(rest...));
};

// Every signal is strong, whatever is asked for.
constexpr auto kPutSignal = [](void* comm, Offset from, void* source, std::size_t size, Offset to, void* target,
                               std::uint32_t rank, Offset at, void* words, std::uint64_t value, std::uint32_t operation,
                               auto... rest) {
  if (words == nullptr || (operation != nccl::kSignalIncrement && operation != nccl::kSignalAdd)) [[unlikely]] {
    return calls::refuse_signal(words, operation, last_of(rest...));
  }
  rma::Operation put{Kind::put, place(source, from), place(target, to),
                     size,      place(words, at),    operation == nccl::kSignalAdd ? value : 1};
  return calls::submit(comm, rank, put, last_of(rest...));
};

template <int V>
constexpr nccl::Rma<V> make_rma_table() {
  nccl::Rma<V> table{};
  table.name = "Railyard";
  table.init = [](void** context, std::uint64_t, nccl::Logger) { return calls::init(context); };
  table.finalize = [](void*) { return nccl::Result::success; };
  table.devices = count_devices;
  table.get_properties = [](int device, typename nccl::Rma<V>::Properties* out) {
    const nccl::Result result = get_properties(device, out);
    out->device_type = nccl::kDeviceTypeProxy;
    // NCCL pins a queue of 32 descriptors times this for each context and rank.
    out->max_receives = 1;
    return result;
  };
  if constexpr (V >= 16) {
    table.get_rma_properties = [](void*, nccl::RmaProperties* out) { return *out = {false}, nccl::Result::success; };
  }

  table.listen = [](void*, int device, void* handle, void** comm) { return calls::listen(device, handle, comm); };
  if constexpr (V == 12) {
    table.connect = [](void*, void** handles, int ranks, int rank, int, int, void* listener, void** comm) {
      return calls::connect(handles, ranks, rank, listener, comm);
    };
  } else {
    table.connect = [](void*, auto... rest) { return calls::connect(rest...); };
  }
  // Earlier proxies do not ask for contexts.
  if constexpr (V >= 13) {
    table.create_context = [](void* comm, auto*, void** contexts, auto... device_handle) {
      ((*device_handle = nullptr), ...);
      *contexts = comm;
      return nccl::Result::success;
    };
    table.destroy_context = [](void*) { return nccl::Result::success; };
  }
  table.close_comm = calls::close_comm;
  table.close_listen = calls::close_listen;

  table.register_window = [](void* comm, void* data, std::size_t size, int type, std::uint64_t flags, auto... out) {
    return register_window(comm, {data, size}, type, flags, out...);
  };
  table.register_dmabuf = [](void* comm, void* data, std::size_t size, int type, Offset offset, int descriptor,
                             std::uint64_t flags, auto... out) {
    return register_window(comm, {data, size, {}, ofi::Dmabuf{descriptor, offset}}, type, flags, out...);
  };
  table.deregister_window = calls::deregister_window;

  if constexpr (V >= 13) {
    table.iput = [](void* comm, int, auto... rest) { return kPut(comm, rest...); };
    table.iput_signal = [](void* comm, int, auto... rest) { return kPutSignal(comm, rest...); };
    table.iget = [](void* comm, int, Offset from, void* source, std::size_t size, Offset to, void* target,
                    std::uint32_t rank, auto... rest) {
      rma::Operation get{Kind::get, place(target, to), place(source, from), size};
      return calls::submit(comm, rank, get, last_of(rest...));
    };
    table.iflush = [](void* comm, int, void*, std::uint32_t rank, void** request) {
      rma::Operation flush{Kind::flush};
      return calls::submit(comm, rank, flush, request);
    };
  } else {
    table.iput = kPut;
    table.iput_signal = kPutSignal;
  }
  table.test = calls::test;
  table.progress = calls::progress;
  table.query_last_error = calls::query_last_error;
  return table;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL chooses these names.
#pragma GCC visibility push(default)
extern "C" {
constinit nccl::Rma<11> ncclGinPlugin_v11 = make_rma_table<11>();
constinit nccl::Rma<12> ncclGinPlugin_v12 = make_rma_table<12>();
constinit nccl::Rma<13> ncclGinPlugin_v13 = make_rma_table<13>();
constinit nccl::Rma<13> ncclRmaPlugin_v13 = make_rma_table<13>();
constinit nccl::Rma<14> ncclRmaPlugin_v14 = make_rma_table<14>();
constinit nccl::Rma<15> ncclRmaPlugin_v15 = make_rma_table<15>();
constinit nccl::Rma<16> ncclRmaPlugin_v16 = make_rma_table<16>();
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace railyard::plugin
