// What the transport needs of a network. libfabric provides it in the product, and a simulator in the tests.
//
// The rules are those of EFA: operations are reliable but unordered, a write carries 32 bits of immediate data, a send
// holds one packet, and any post may be refused for now.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>

#include "base/result.hpp"
#include "wire/packet.hpp"

namespace railyard::transport {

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

// A range that is registered on every rail, for one engine.
struct Memory {
  std::uintptr_t begin = 0;
  std::size_t size = 0;
  std::uint64_t remote_begin = 0;  // What a peer calls `begin`: the same address, or an offset of 0.
  std::array<void*, wire::kMaxRails> descriptors{};
  wire::Keys keys{};
  bool on_gpu = false;             // Only the NIC may touch it.
  mutable std::size_t uses = 0;    // Unfinished transfers and receives.
  mutable std::uint64_t sent = 0;  // Bytes.
  mutable std::uint64_t received = 0;

  std::uint64_t remote_address(const void* data) const {
    return reinterpret_cast<std::uintptr_t>(data) - begin + remote_begin;
  }
  bool contains(const void* data, std::size_t length) const {
    std::size_t end = 0;
    return !__builtin_add_overflow(reinterpret_cast<std::uintptr_t>(data) - begin, length, &end) && end <= size;
  }
};

// Belongs to the fabric from its post until its completion, or until its endpoint closes.
struct Operation {
  enum class Kind : std::uint8_t { write, read, ping, tagged_send, send, receive, tagged_receive };

  std::array<void*, 8> provider_space{};
  Kind kind = Kind::write;
  std::uint8_t rail = 0;
};

// An RDMA write or read, the payload of a send, or a tagged send or receive, whose match tag is its `key`.
struct WorkRequest : Operation {
  bool is_timed = false;  // Its completion must mean that it has arrived, and not just that it has left.
  std::uint32_t immediate = 0;
  std::byte* local = nullptr;
  std::size_t length = 0;
  void* descriptor = nullptr;
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

enum class Posted : std::uint8_t { yes, later, failed };

enum class Cause : std::uint8_t { rail, endpoint_gone, memory, own_nic, unanswered };

struct CompletionError {
  std::string text;  // With the remedy.
  Cause cause = Cause::rail;
};

// A rail's endpoints that failover replaces: the one that makes all posts, and the one that writes land at.
enum class Role : std::uint8_t { writer, sink };

struct FabricTraits {
  // Packet memory starts with a ping, room for pings that come in, and the byte that reads come from and go to.
  static constexpr std::size_t kPingInOffset = 32;
  static constexpr std::size_t kReadOffset = 64;
  static constexpr std::size_t kAlignment = 128;
  static constexpr std::size_t kStagingBuffers = 32;
  static constexpr std::size_t kSignalWords = 512;

  std::uint32_t id = 0;  // Equal on fabrics that can talk to each other.
  unsigned rails = 0;
  std::size_t packet_bytes = 0;  // The most that a receive takes.
  std::size_t largest_transfer = wire::kMaxMessageBytes;
  // On each rail. The send queues hold the sends and the transfers together.
  std::size_t posted_receives = 0;
  std::size_t max_sends = 0;
  std::size_t max_transfers = 0;
  std::size_t immediate_budget = 0;  // Incoming writes whose completions each rail's queue is sure to have room for.
  // Closing a registration does not stop a transfer that has begun. Only closing the endpoints does.
  bool moves_bytes_in_software = true;
  bool stops_with_peer = false;  // Such a transfer also ends soon after the peer's endpoint has closed.
  // A peer that was reached before, and to which posts are now refused, has gone.
  bool refusal_means_gone = false;
  bool inserts_slowly = false;     // The address of a new peer, unless the engine's user has prepared for it.
  bool loops_back = false;         // What an engine sends to itself goes through the NIC.
  bool reads_in_hardware = false;  // A read completes even if the process that it reads from is stopped.
  // For failover, each rail has a writer and a sink besides the endpoint that takes packets, all on one queue.
  bool replaces_endpoints = false;
  bool reaches_gpu = false;
  bool gathers_from_gpu = false;
  // Bytes, or 0 unless tagged sends are quicker than writes: the longest message for which they are, and the longest
  // send that completes without its receive.
  std::size_t largest_tagged = 0;
  std::size_t tagged_segment = 0;

  // After its first line, packet memory holds the send buffers, the receive buffers, room for a tagged send that is
  // discarded, and what stages messages and signals for a GPU.
  std::size_t buffer_stride() const { return (packet_bytes + kAlignment - 1) / kAlignment * kAlignment; }
  std::size_t receives_offset() const { return kAlignment + rails * max_sends * wire::kControlPacketBytes; }
  std::size_t discard_offset() const { return receives_offset() + rails * posted_receives * buffer_stride(); }
  std::size_t staging_offset() const { return discard_offset() + tagged_segment; }
  std::size_t words_offset() const { return staging_offset() + kStagingBuffers * buffer_stride(); }
  std::size_t packet_memory_bytes() const { return reaches_gpu ? words_offset() + 8 * kSignalWords : staging_offset(); }
};

// What `poll` and `check` call. It may post from inside.
struct CompletionHandler {
  void on_completion(Operation& operation, std::size_t received_bytes);
  void on_immediate(unsigned rail, std::uint32_t immediate, std::size_t written_bytes);
  void on_error(Operation& operation, const CompletionError& error);
  void on_rail_failure(unsigned rail, const std::string& cause);  // Its queues are unusable.
  // Unless this holds, a `poll` need not look for writes that have come in.
  bool expects_writes() const;
};

template <class F>
concept Fabric = requires(F fabric, unsigned rail, wire::Address address, Destination destination, std::byte* bytes,
                          std::size_t size, Operation operation, WorkRequest work, CompletionHandler handler) {
  { fabric.traits() } -> std::same_as<const FabricTraits&>;
  { fabric.address(rail) } -> std::same_as<wire::Address>;
  { fabric.sink_address(rail) } -> std::same_as<wire::Address>;
  { fabric.describe(rail, address) } -> std::same_as<std::string>;
  { fabric.insert(rail, address) } -> std::same_as<Result<Destination>>;
  { fabric.remove(rail, address) } -> std::same_as<Status>;
  // Sends and receives use no other memory.
  { fabric.packet_memory() } -> std::same_as<const Memory&>;
  { fabric.receive(bytes, size, operation) } -> std::same_as<Posted>;
  { fabric.send(destination, bytes, size, operation) } -> std::same_as<Posted>;
  // The packet goes on with the bytes of `work`.
  { fabric.gather(destination, bytes, size, work, operation) } -> std::same_as<Posted>;
  { fabric.write(destination, work) } -> std::same_as<Posted>;
  { fabric.read(destination, work) } -> std::same_as<Posted>;
  // A tagged send that has completed is matched before a later packet on its rail arrives. A discard has no completion.
  { fabric.send_tagged(destination, work) } -> std::same_as<Posted>;
  { fabric.receive_tagged(work) } -> std::same_as<Posted>;
  { fabric.discard_tagged(rail, work.key) } -> std::same_as<Posted>;
  // A tagged receive that has met no send then ends in an error.
  fabric.cancel(operation);
  { fabric.last_failure() } -> std::same_as<std::string>;
  // Those of the rails, a bit for each, that may have completions.
  { fabric.ready(1U << rail) } -> std::same_as<unsigned>;
  // Reads each of the rails that have a bit in the first argument once, and returns the number of completions.
  { fabric.poll(1U << rail, handler) } -> std::same_as<std::size_t>;
  // Looks for what is too rare to be looked for in each poll.
  fabric.check(handler);
  // Into memory that a GPU may be watching.
  fabric.copy(bytes, bytes, size);
  // Only if it `replaces_endpoints`. Nothing lands at a closed sink, and a closed writer refuses posts. Of what either
  // had under way, nothing completes once the rail has been polled empty. A new sink has a new address.
  { fabric.close_endpoint(Role::sink, rail) } -> std::same_as<Status>;
  { fabric.open_endpoint(Role::sink, rail) } -> std::same_as<Status>;
  // Afterwards no operation completes and no memory is touched.
  { fabric.close_endpoints() } -> std::same_as<Status>;
  { fabric.now() } -> std::same_as<Time>;
};

}  // namespace railyard::transport
