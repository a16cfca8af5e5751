// NCCL's ABI for one-sided operations in proxy mode, for LP64 hosts: ncclGinPlugin_v11 to _v13, and ncclRmaPlugin_v13
// to _v16. The two tables of version 13 are the same. One template describes them all, as in net.hpp.
#pragma once

#include "nccl/net.hpp"

namespace nccl {

inline constexpr int kDeviceTypeProxy = 2;
inline constexpr std::uint32_t kSignalIncrement = 1;
inline constexpr std::uint32_t kSignalAdd = 2;
// A flag of a window: nothing but signals changes its words.
inline constexpr std::uint64_t kSignalsNeverReset = 2;

struct GinConfig {
  int signals;
  int counters;
  int contexts;
  int queue_depth;
  int traffic_class;
};

struct RmaConfig {
  int contexts;
  int traffic_class;
  int rank_stride;
};

struct RmaProperties {
  bool any_signal_flushes_all_puts;
};

template <int V>
struct Rma {
  using Offset = std::uint64_t;
  using Rank = std::uint32_t;
  using Properties = NetProperties<(V >= 13 ? 12 : 11)>;
  template <int From, class Newer, class Older>
  using Since = std::conditional_t<(V >= From), Newer, Older>;

  // What a put and a get share: (offset, window, size, offset, window, rank). Before version 13 the comm comes first
  // and the number of a context last. From then on a set of contexts and that number come first.
  template <class... More>
  using Transfer = Since<13, Call<void*, int, Offset, void*, std::size_t, Offset, void*, Rank, More..., void**>,
                         Since<12, Call<void*, Offset, void*, std::size_t, Offset, void*, Rank, More..., int, void**>,
                               Call<void*, Offset, void*, std::size_t, Offset, void*, Rank, More..., void**>>>;
  // Version 15 adds flags that are only hints.
  template <class... More>
  using Hinted = Since<15, Transfer<More..., std::uint32_t>, Transfer<More...>>;
  // (comm, data, size, pointer type, [offset, descriptor,] flags, window out, and before 14 the GPU's name for it)
  template <class... Dmabuf>
  using Register = Since<14, Call<void*, void*, std::size_t, int, Dmabuf..., std::uint64_t, void**>,
                         Call<void*, void*, std::size_t, int, Dmabuf..., std::uint64_t, void**, void**>>;

  const char* name;
  // (context out, communicator id, logger)
  Call<void**, std::uint64_t, Logger> init;
  Call<int*> devices;
  [[no_unique_address]] Member<(V >= 16), Call<void*, RmaProperties*>, 0> get_rma_properties;
  Call<int, Properties*> get_properties;
  // (context, device, handle out, listen comm out)
  Call<void*, int, void*, void**> listen;
  // (context, handles, ranks, rank, [contexts, queue depth,] listen comm, comm out)
  std::conditional_t<V == 12, Call<void*, void**, int, int, int, int, void*, void**>,
                     Call<void*, void**, int, int, void*, void**>>
      connect;
  // (comm, a config or the counts of signals, counters and contexts, set of contexts out, [device handle out])
  Since<14, Call<void*, RmaConfig*, void**>,
        Since<13, Call<void*, GinConfig*, void**, DeviceHandle**>,
              Since<12, Call<void*, int, int, int, void**, DeviceHandle**>,
                    Call<void*, int, int, void**, DeviceHandle**>>>>
      create_context;
  Register<> register_window;
  Register<Offset, int> register_dmabuf;
  Call<void*, void*> deregister_window;
  Call<void*> destroy_context;
  Call<void*> close_comm;
  Call<void*> close_listen;
  // The local offset and window come first.
  Hinted<> iput;
  // Also (the signal's offset, window, value and operation, and from version 14 whether it is strong).
  Since<14, Hinted<Offset, void*, std::uint64_t, std::uint32_t, bool>,
        Transfer<Offset, void*, std::uint64_t, std::uint32_t>>
      iput_signal;
  // The remote offset and window come first.
  [[no_unique_address]] Member<(V >= 13), Hinted<>, 1> iget;
  // (set of contexts, number, a window or null, rank, request out)
  [[no_unique_address]] Member<(V >= 13), Call<void*, int, void*, Rank, void**>, 2> iflush;
  // (comm, request, done out)
  Call<void*, void*, int*> test;
  Call<void*> progress;
  Call<void*, bool*> query_last_error;
  Call<void*> finalize;
};

template <int V>
constexpr bool has_rma_layout(std::size_t table, std::size_t listen, std::size_t test) {
  return sizeof(Rma<V>) == table && offsetof(Rma<V>, listen) == listen && offsetof(Rma<V>, iput) == listen + 72 &&
         offsetof(Rma<V>, test) == test && offsetof(Rma<V>, finalize) == table - 8;
}
static_assert(has_rma_layout<11>(152, 32, 120) && has_rma_layout<12>(152, 32, 120));
static_assert(has_rma_layout<13>(168, 32, 136) && has_rma_layout<14>(168, 32, 136) && has_rma_layout<15>(168, 32, 136));
static_assert(has_rma_layout<16>(176, 40, 144) && offsetof(Rma<16>, get_rma_properties) == 24);
static_assert(sizeof(GinConfig) == 20 && sizeof(RmaConfig) == 12 && sizeof(RmaProperties) == 1);

}  // namespace nccl
