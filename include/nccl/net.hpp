// NCCL's network plugin ABI, versions 6 to 12, for LP64 hosts.
//
// Each version differs from the last in a few members, so one template describes them all. A member that a version
// lacks has an empty type and takes no space. The assertions at the end pin the resulting layouts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "nccl/common.hpp"

namespace nccl {

inline constexpr std::size_t kHandleBytes = 128;
inline constexpr int kPointerHost = 1;
inline constexpr int kPointerCuda = 2;
inline constexpr int kPointerDmabuf = 4;
inline constexpr int kDeviceTypeHost = 0;
inline constexpr std::int16_t kUndefinedId = -1;

struct DeviceHandle;  // Both only ever pass by pointer through a host plugin.
struct NetAttributes;

struct CommConfig {
  int traffic_class;
};

template <int Version>
struct VirtualDevice {
  int count;
  std::array<int, Version >= 12 ? 8 : 4> members;
};

// Empty members share an address only if their types differ, hence the number.
template <int Number>
struct Absent {};

template <bool Present, class T, int Number>
using Member = std::conditional_t<Present, T, Absent<Number>>;

template <int V>
struct NetProperties {
  const char* name;
  const char* pci_path;
  std::uint64_t guid;
  int pointer_support;
  [[no_unique_address]] Member<(V >= 8), int, 0> registration_is_global;
  [[no_unique_address]] Member<(V >= 9), int, 1> force_flush;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_receives;
  [[no_unique_address]] Member<(V >= 7), int, 2> device_type;
  [[no_unique_address]] Member<(V >= 7), int, 3> device_version;
  [[no_unique_address]] Member<(V >= 9), VirtualDevice<V>, 4> virtual_device;
  [[no_unique_address]] Member<(V >= 9), std::size_t, 5> max_p2p_bytes;
  [[no_unique_address]] Member<(V >= 9), std::size_t, 6> max_collective_bytes;
  [[no_unique_address]] Member<(V >= 11), int, 7> max_multi_request;
  [[no_unique_address]] Member<(V >= 12), std::int16_t, 8> rail_id;
  [[no_unique_address]] Member<(V >= 12), std::int16_t, 9> plane_id;
};

template <class... Arguments>
using Call = Result (*)(Arguments...);

template <int V>
struct Net {
  template <int From, class Newer, class Older>
  using Since = std::conditional_t<(V >= From), Newer, Older>;
  using RegionSize = Since<8, std::size_t, int>;
  using MessageSize = Since<9, std::size_t, int>;

  const char* name;
  // (context out, communicator id, config, logger, profiler)
  Since<11, Call<void**, std::uint64_t, CommConfig*, Logger, ProfilerCallback>,
        Since<10, Call<Logger, ProfilerCallback>, Call<Logger>>>
      init;
  Call<int*> devices;
  Call<int, NetProperties<V>*> get_properties;
  // (context, device, handle out, listen comm out)
  Since<11, Call<void*, int, void*, void**>, Call<int, void*, void**>> listen;
  // (context, device, config, handle, send comm out, device handle out)
  Since<11, Call<void*, int, void*, void**, DeviceHandle**>,
        Since<10, Call<int, CommConfig*, void*, void**, DeviceHandle**>,
              Since<7, Call<int, void*, void**, DeviceHandle**>, Call<int, void*, void**>>>>
      connect;
  // (listen comm, receive comm out, device handle out)
  Since<7, Call<void*, void**, DeviceHandle**>, Call<void*, void**>> accept;
  // (comm, data, size, pointer type, [offset, descriptor,] memory handle out)
  Call<void*, void*, RegionSize, int, void**> register_memory;
  Call<void*, void*, std::size_t, int, std::uint64_t, int, void**> register_dmabuf;
  Call<void*, void*> deregister_memory;
  // (comm, data, size, tag, memory handle, profiler handle, request out)
  Since<10, Call<void*, void*, MessageSize, int, void*, void*, void**>,
        Call<void*, void*, MessageSize, int, void*, void**>>
      isend;
  // (comm, count, then an array of each of isend's arguments, request out)
  Since<10, Call<void*, int, void**, MessageSize*, int*, void**, void**, void**>,
        Call<void*, int, void**, MessageSize*, int*, void**, void**>>
      irecv;
  // (comm, count, data, sizes, memory handles, request out)
  Call<void*, int, void**, int*, void**, void**> iflush;
  // (request, done out, sizes out)
  Call<void*, int*, int*> test;
  Call<void*> close_send;
  Call<void*> close_receive;
  Call<void*> close_listen;
  [[no_unique_address]] Member<(V >= 7), Call<void*, void*, void**>, 0> get_device_memory;
  [[no_unique_address]] Member<(V >= 7), Call<void*, int, void*>, 1> irecv_consumed;
  [[no_unique_address]] Member<(V >= 9), Call<int*, VirtualDevice<V>*>, 2> make_virtual_device;
  [[no_unique_address]] Member<(V >= 11), Call<void*>, 3> finalize;
  [[no_unique_address]] Member<(V >= 11), Call<void*, NetAttributes*>, 4> set_attributes;
};

template <int V>
constexpr bool has_layout(std::size_t table, std::size_t properties, std::size_t speed_offset) {
  return sizeof(Net<V>) == table && offsetof(Net<V>, isend) == 80 && offsetof(Net<V>, close_listen) == 128 &&
         sizeof(NetProperties<V>) == properties && offsetof(NetProperties<V>, speed_mbps) == speed_offset &&
         offsetof(NetProperties<V>, max_receives) == speed_offset + 16;
}
static_assert(has_layout<6>(136, 48, 28));
static_assert(has_layout<7>(152, 56, 28));
static_assert(has_layout<8>(152, 64, 32));
static_assert(has_layout<9>(160, 104, 36));
static_assert(has_layout<10>(160, 104, 36));
static_assert(has_layout<11>(176, 112, 36));
static_assert(has_layout<12>(176, 128, 36));
static_assert(offsetof(NetProperties<9>, virtual_device) == 64 && offsetof(NetProperties<9>, max_p2p_bytes) == 88);
static_assert(offsetof(NetProperties<11>, max_multi_request) == 104 && offsetof(Net<11>, finalize) == 160);
static_assert(offsetof(NetProperties<12>, max_p2p_bytes) == 104 && offsetof(NetProperties<12>, rail_id) == 124);

}  // namespace nccl
