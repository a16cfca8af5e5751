// What passes between the verbs library in each process and the device, which runs in the `softefa` command.
//
// As with hardware, objects are made by a call (here over a socket) and data moves through rings in shared memory. No
// lock is shared, so a process can stop or die at any moment and the device goes on.
#pragma once

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace softefa {

inline constexpr const char* kFolderVariable = "SOFTEFA_DIR";
inline constexpr const char* kHostVariable = "SOFTEFA_HOST";
inline constexpr std::size_t kArenaBytes = std::size_t{8} << 30;  // Only what is touched takes memory.
inline constexpr unsigned kHosts = 8;
inline constexpr unsigned kMostNics = 32;

// As a published `fi_info -v` of a 0xefa1 device shows them.
inline constexpr std::uint32_t kPacketBytes = 8928;
inline constexpr std::uint32_t kInlineBytes = 32;
inline constexpr std::uint32_t kRdmaBytes = 1U << 30;
inline constexpr std::uint32_t kSendDepth = 4096;
inline constexpr std::uint32_t kReceiveDepth = 32768;
inline constexpr std::uint32_t kCompletionDepth = 1U << 20;
inline constexpr unsigned kSendSegments = 2;
inline constexpr unsigned kReceiveSegments = 3;
inline constexpr unsigned kQueuePairs = 256;
inline constexpr unsigned kCompletionQueues = 512;
inline constexpr unsigned kRegistrations = 262144;

inline constexpr std::uint32_t kRingBytes = 256;

// The bits of efadv's `device_caps`.
enum Ability : std::uint32_t { reads = 1, retries = 2, tells_source = 4, writes = 8, takes_unsolicited = 16 };

// EFA's completion statuses, which libfabric passes on as `prov_errno`.
enum class Status : std::uint8_t {
  ok = 0,
  flushed = 1,
  internal_error = 2,
  unsupported = 3,
  bad_handle = 4,
  bad_local_key = 5,
  too_long = 6,
  bad_remote_key = 7,
  no_such_queue_pair = 9,
  not_ready = 10,
  receive_too_short = 11,
  bad_response = 12,
  unresponsive = 13,
  unknown_to_peer = 14,
  unreachable = 15,
  feature_mismatch = 18,
};

using Gid = std::array<std::uint8_t, 16>;
using Id = std::uint32_t;  // Of any object. It is never reused, and a registration's is also its key.
inline constexpr std::uint16_t kNoHandle = 0xffff;

constexpr Gid gid_of(unsigned host, unsigned nic) {
  return {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x50, 0xf7, 0xef, 0xff, 0xfe, 0xa0, std::uint8_t(host), std::uint8_t(nic)};
}

// The start of the arena.
struct Board {
  std::atomic<bool> device_sleeps;
  unsigned nic_count;
  std::array<std::array<char, 32>, kMostNics> nic_names;
  std::uint32_t part_id;
  std::uint32_t abilities;
  unsigned gbits;
  bool announces_order;
  // Packets of up to kRingBytes travel in the rings. The kernel lets only one thread at a time reach a process's
  // memory.
  bool rings_carry_packets;
};

// One producer and one consumer. The entries follow it, each cut off after as much of its `bytes` as can be in use.
template <class T>
struct Ring {
  static constexpr std::size_t bytes_for(std::size_t capacity) { return sizeof(Ring) + capacity * sizeof(T); }

  std::uint64_t size() const { return added.load() - taken.load(); }
  void* at(std::uint64_t position) {
    return reinterpret_cast<std::byte*>(this + 1) + position % capacity * entry_bytes;
  }
  bool push(const T& entry) {
    if (size() == capacity) return false;
    std::memcpy(at(added.load()), &entry, entry_bytes);
    ++added;
    return true;
  }
  T pop() {
    T entry{};
    std::memcpy(&entry, at(taken.load()), entry_bytes);
    ++taken;
    return entry;
  }

  alignas(64) std::atomic<std::uint64_t> added;
  alignas(64) std::atomic<std::uint64_t> taken;
  alignas(64) std::uint64_t capacity;
  std::uint64_t entry_bytes;
};

struct Segment {
  std::uint64_t address;
  std::uint32_t length;
  Id key;
};

enum class Verb : std::uint8_t { send, write, read, receive, incoming_write };

struct Work {
  std::uint64_t cookie;
  Verb verb;
  bool has_immediate;
  bool is_inline;
  std::uint32_t immediate;
  Id handle;
  std::uint32_t queue_pair;
  std::uint32_t queue_key;
  std::array<Segment, kReceiveSegments> local;  // If it is inline, only the first one's length counts.
  Segment remote;
  std::array<std::byte, kRingBytes> bytes;

  std::uint64_t length() const { return std::uint64_t{local[0].length} + local[1].length + local[2].length; }
};

struct Completion {
  std::uint64_t cookie;
  Id owner;  // The queue pair.
  Verb verb;
  Status status;
  bool has_immediate;
  bool is_unsolicited;
  std::uint32_t immediate;
  std::uint32_t length;
  std::uint16_t source_queue_pair;
  std::uint16_t source_handle;
  Gid source;
  std::uint64_t place = 0;  // If not 0, where the reader is to put `length` of `bytes`.
  std::array<std::byte, kRingBytes> bytes{};
};

struct Request {
  enum class Kind : std::uint8_t {
    doorbell,
    domain,
    registration,
    allocation,
    handle,
    queue,
    queue_pair,
    enable,
    destroy,
    fault
  };
  enum Access : std::uint32_t { local_write = 1, remote_write = 2, remote_read = 4 };  // As in verbs.
  enum class Route : std::uint8_t { host, peer_memory, dmabuf };  // To registered memory. The last two are a GPU's.

  Kind kind{};
  Id object = 0;  // The one to change, or the domain to make one in.
  Gid gid{};      // A domain's or queue's own NIC, or the one that a handle leads to.
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint32_t access = 0;
  Route route = Route::host;
  std::uint64_t buffer_id = 0;  // CUDA's, for one of the GPU allocations that follow their registration.
  Id send_queue = 0;
  Id receive_queue = 0;
  std::uint32_t depth = 0;
  std::uint32_t receive_depth = 0;
  std::uint32_t queue_key = 0;
  std::uint8_t retries = 0;
  bool takes_unsolicited = false;
  bool is_low_latency = false;
  std::array<char, 128> text{};  // A fault, or an allocation's IPC handle.
};

// A control message, for a descriptor that goes with a request.
struct Attachment {
  std::size_t length = CMSG_LEN(sizeof(int));
  int level = SOL_SOCKET;
  int type = SCM_RIGHTS;
  int descriptor = -1;
};

struct Reply {
  int error = 0;  // An errno.
  Id object = 0;
  std::uint16_t number = 0;  // Of a queue pair or a handle.
  std::uint64_t ring = 0;    // Offsets in the arena.
  std::uint64_t receive_ring = 0;
  std::array<char, 256> text{};
};

}  // namespace softefa
