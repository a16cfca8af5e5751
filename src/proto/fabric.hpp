// What the protocol needs of a network. libfabric provides it in the product, and a simulator in the tests.
//
// The rules are those of EFA: operations are reliable but unordered, a write carries 32 bits of immediate data, a send
// holds one packet, and any post may be refused for now.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/result.hpp"
#include "wire/packet.hpp"

namespace railyard::proto {

using Time = std::chrono::nanoseconds;

// Where `refusal_means_gone`: how long posts may be refused, and what is then said of the peer.
inline constexpr Time kGoneAfterRefusals = std::chrono::milliseconds(500);
inline constexpr const char* kSeemsGone = "its process seems to have ended or aborted. Look at that rank's log";

// A peer's endpoint, once its address has been inserted.
using Destination = std::uint64_t;

struct RailAddress {
  unsigned rail;
  wire::Address address;
};

// A range that is registered on every rail.
struct Memory {
  std::uintptr_t begin = 0;
  std::size_t size = 0;
  std::uint64_t remote_begin = 0;  // What a peer calls `begin`: the same address, or an offset of 0.
  std::array<void*, wire::kMaxRails> descriptors{};
  wire::Keys keys{};
  bool on_gpu = false;  // Only the NIC may touch it.
  // Bytes, over all engines that share it.
  mutable std::uint64_t sent = 0;
  mutable std::uint64_t received = 0;

  void count_sent(std::size_t bytes) const { std::atomic_ref(sent).fetch_add(bytes, std::memory_order_relaxed); }
  void count_received(std::size_t bytes) const {
    std::atomic_ref(received).fetch_add(bytes, std::memory_order_relaxed);
  }
  std::uint64_t remote_address(const void* data) const {
    return reinterpret_cast<std::uintptr_t>(data) - begin + remote_begin;
  }
  bool contains(const void* data, std::size_t length) const {
    std::size_t end = 0;
    return !__builtin_add_overflow(reinterpret_cast<std::uintptr_t>(data) - begin, length, &end) && end <= size;
  }
};

// Belongs to the fabric from its post until its completion, or until the endpoints close.
struct Operation {
  // `gather` is a send whose payload the NIC takes from GPU memory. An errand is a read or write within this engine.
  enum class Kind : std::uint8_t { receive, send, write, gather, errand };

  std::array<void*, 8> provider_space{};
  Kind kind = Kind::write;
  std::uint8_t rail = 0;
};

struct Write : Operation {
  bool is_timed = false;  // Its completion must mean that it has arrived, and not just that it has left.
  std::uint32_t immediate = 0;
  const std::byte* source = nullptr;
  std::size_t length = 0;
  void* descriptor = nullptr;
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

enum class Posted : std::uint8_t { yes, later, failed };

// What an operation's error points to.
enum class Blame : std::uint8_t { rail, endpoint_gone, memory };

struct Mishap {
  std::string text;  // With the remedy.
  Blame blame = Blame::rail;
};

// A rail's endpoints that failover replaces: the one that makes all posts, and the one that writes land at.
enum class Part : std::uint8_t { writer, sink };

struct FabricTraits {
  static constexpr std::size_t kSendPackets = 128;
  static constexpr std::size_t kStagingPackets = 32;
  static constexpr std::size_t kPayloadAlignment = 128;

  std::uint32_t id = 0;  // Equal on fabrics that can talk to each other.
  unsigned rails = 0;
  std::size_t packet_bytes = 0;
  std::size_t posted_receives = 0;   // On each rail.
  std::size_t transmit_depth = 0;    // Sends and writes that a rail takes before it refuses.
  std::size_t immediate_budget = 0;  // Incoming writes whose completions each rail's queue is sure to have room for.
  // Closing a registration does not stop a transfer that has begun. Only closing the endpoints does.
  bool moves_bytes_in_software = true;
  // A peer that was reached before, and to which posts are now refused for no other reason, has gone.
  bool refusal_means_gone = false;
  bool packets_are_costly = false;
  bool inserts_slowly = false;  // The address of a new peer, unless the engine's user has prepared for it.
  // Writes land at endpoints of their own, which discard any packet and are polled by `poll_sinks`.
  bool has_separate_sinks = false;
  // Failover is on. Each rail has a writer and a sink besides the endpoint that takes packets, all on one queue.
  bool recovers = false;
  bool reaches_gpu = false;
  bool gathers_from_gpu = false;

  // The port's come first. Then, for GPU memory, one that flushes read into and those that stage eager messages.
  std::size_t port_packets() const { return kSendPackets + rails * posted_receives; }
  std::size_t packet_count() const { return port_packets() + (reaches_gpu ? 1 + kStagingPackets : 0); }
  std::size_t packet_stride() const { return (packet_bytes / kPayloadAlignment + 2) * kPayloadAlignment; }
};

// What `poll` calls. It may post from inside.
struct CompletionHandler {
  // With `more`, another receive of this rail completes in the same poll.
  void on_completion(Operation& operation, std::size_t received_bytes, bool more);
  void on_immediate(unsigned rail, std::uint32_t immediate, std::size_t written_bytes);
  void on_error(Operation& operation, const Mishap& mishap);
  void on_breakdown(const std::string& cause);  // The rail itself is unusable.
};

template <class F>
concept Fabric = requires(F fabric, unsigned rail, wire::Address address, Destination destination, std::byte* bytes,
                          std::size_t size, Operation operation, Write write, CompletionHandler handler) {
  { fabric.traits() } -> std::same_as<const FabricTraits&>;
  { fabric.address(rail) } -> std::same_as<wire::Address>;
  { fabric.sink_address(rail) } -> std::same_as<wire::Address>;
  { fabric.describe(rail, address) } -> std::same_as<std::string>;
  { fabric.insert(rail, address) } -> std::same_as<Result<Destination>>;
  { fabric.remove(rail, address) } -> std::same_as<Status>;
  // Registered room for packet_count() packets, aligned for payloads. Sends and receives use no other memory.
  { fabric.packet_memory() } -> std::same_as<std::byte*>;
  { fabric.packet_descriptor(rail) } -> std::same_as<void*>;
  // The last argument promises that another receive follows at once.
  { fabric.receive(bytes, size, operation, false) } -> std::same_as<Posted>;
  { fabric.send(destination, bytes, size, operation) } -> std::same_as<Posted>;
  // The packet goes on with the source of `write`.
  { fabric.gather(destination, bytes, size, write, operation) } -> std::same_as<Posted>;
  { fabric.write(destination, write) } -> std::same_as<Posted>;
  // From the address and key of `write` into packet memory.
  { fabric.read(destination, bytes, write) } -> std::same_as<Posted>;
  { fabric.last_failure() } -> std::same_as<std::string>;
  { fabric.poll(rail, handler) } -> std::same_as<std::size_t>;
  // The same, where it is likely to find nothing.
  { fabric.poll_quiet(rail, handler) } -> std::same_as<std::size_t>;
  // Only if the sinks are separate. It is called in every round, and reads them only if they are `wanted`. Writes
  // may complete here too.
  { fabric.poll_sinks(handler, true) } -> std::same_as<std::size_t>;
  // A failure that no poll reports. It is asked at each tick.
  { fabric.breakdown() } -> std::same_as<std::optional<std::string>>;
  // Into memory that a GPU may be watching.
  fabric.copy(bytes, bytes, size);
  // Only if it `recovers`. Nothing lands at a closed sink, and a closed writer refuses posts. Of what either had under
  // way, nothing completes once the rail has been polled dry. A new sink has an address that no earlier one had.
  { fabric.close_part(Part::sink, rail) } -> std::same_as<Status>;
  { fabric.open_part(Part::sink, rail) } -> std::same_as<Status>;
  // Afterwards no operation completes and no memory is touched.
  { fabric.close_endpoints() } -> std::same_as<Status>;
  { fabric.now() } -> std::same_as<Time>;
};

}  // namespace railyard::proto
