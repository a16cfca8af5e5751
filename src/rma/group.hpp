// One rank of a group that makes one-sided operations: its windows, and its two connections with each rank.
#pragma once

#include <atomic>
#include <map>

#include "transport/connection.hpp"
#include "wire/rma.hpp"

namespace railyard::rma {

using transport::Buffer;
using transport::Connection;
using transport::Fabric;
using transport::Memory;
using transport::Request;
using wire::Bytes;

struct Group;

inline constexpr std::size_t kGpuPageBytes = 64 << 10;

// Memory that all ranks register together. They know it by its number, which counts the group's registrations.
struct Window {
  // The same window at another rank.
  struct Remote {
    std::uint64_t address = 0;
    std::uint64_t size = 0;  // Nothing fits until it is known.
    wire::Keys keys{};
    bool is_known = false;
  };

  std::byte* at(std::uint64_t offset) const { return std::bit_cast<std::byte*>(memory->begin + offset); }

  const Memory* memory = nullptr;
  bool is_never_reset = false;  // Only signals change its words.
  // Maps the page of GPU memory at an address for the CPU. It may be empty, or give null.
  std::function<std::byte*(std::uintptr_t page)> map_page;

  Group* group = nullptr;
  std::uint32_t number = 0;                      // Of its last registration.
  std::uint32_t history = 0;                     // A hash of the numbers of all of them.
  std::vector<Remote> remotes;                   // By rank, once it has been a target.
  std::vector<std::uint64_t> values;             // Of its words if it `is_never_reset`. 0 stands for unknown.
  std::vector<std::optional<std::byte*>> pages;  // What `map_page` has given.
};

struct Place {
  Window* window = nullptr;
  std::uint64_t offset = 0;
};

// What is left to start of a put, a get or a flush. One of no bytes has no `local` or `remote` window.
struct Operation {
  enum class Kind : std::uint8_t { put, get, flush };

  bool uses(const Window& window) const {
    return local.window == &window || remote.window == &window || signal.window == &window;
  }

  Kind kind;
  Place local{};
  Place remote{};
  std::size_t size = 0;
  Place signal{};  // If it has a window, a put ends by adding `value` there.
  std::uint64_t value = 0;
};

struct QueuedOperation : Link<> {
  Operation operation{};
  Request* request = nullptr;
  QueuedOperation* next_free = nullptr;
};

struct Member : Connection {
  Member(transport::Owner& owner, Group& group, std::uint32_t rank);

  // For the owner's `on_failure`.
  void report_end();

  Group& group;
  const std::uint32_t rank;
  std::uint32_t next = wire::kFirstSerial;   // The sequence number to be sent, or to be retired.
  std::uint32_t limit = wire::kFirstSerial;  // The first that there is no credit for.
  std::optional<std::uint32_t> index;        // What immediate data calls the connection.
  // The word that each code stands for, from 1. Both ends change it at the same point of the sequence.
  std::vector<wire::SignalWord> codes;
  bool has_ended = false;
};

// The initiator's end.
struct Outgoing final : Member {
  using Member::Member;

  counters::Wait wait() override { return queue.empty() ? counters::Wait::nothing : counters::Wait::receive; }
  std::string describe_wait() const override {
    return awaited_window ? fmt::format("window {} to be registered by", *awaited_window)
                          : "earlier one-sided operations to be taken in by";
  }

  List<QueuedOperation> queue;
  std::optional<std::uint32_t> awaited_window;
  unsigned open_gets = 0;  // Their transfers.
};

// The target's end.
struct Incoming final : Member, Link<Group> {
  // What `arrived` holds besides signal codes.
  static constexpr std::uint8_t kPacket = 254;
  static constexpr std::uint8_t kNothing = 255;

  Incoming(transport::Owner& owner, Group& group, std::uint32_t rank) : Member(owner, group, rank) {
    arrived.fill(kNothing);
  }

  bool holds_memory() const override { return takes_writes; }
  counters::Wait wait() override { return counters::Wait::nothing; }
  std::string describe_wait() const override { return ""; }

  std::uint32_t ranks = 0;    // As the initiator counts them.
  bool takes_writes = false;  // A completion may name its index.
  std::array<std::uint8_t, wire::kMaxRmaCredits> arrived;
  List<transport::Copy> signals;  // Packets that are not retired.
  std::optional<std::uint32_t> awaited_window;
};

// A signal that is due, or in a batch the sum of those for one word.
struct Addition {
  Place place;
  std::uint64_t value = 0;
  std::byte* word = nullptr;        // Its address, which outlasts the window.
  std::uint64_t* staged = nullptr;  // In packet memory, if the NIC makes the addition.
};

// Which group is between reading a word and writing it, by a hash of its address. Engines share it, as one word may be
// in windows on several devices. Nobody waits for an entry.
using Claims = std::array<std::atomic<const Group*>, 4093>;

// It is the connection that listens for the other ranks, and that holds what the group asks of its own NICs.
struct Group final : Connection, Link<Group> {
  enum class Stage : std::uint8_t { idle, loading, storing };

  using Connection::Connection;

  bool holds_memory() const override { return Connection::holds_memory() || members > 0; }
  counters::Wait wait() override { return counters::Wait::nothing; }
  std::string describe_wait() const override { return ""; }

  // Null if no window has that number, or none has any more.
  Window* find(std::uint32_t number) {
    if (last_found != nullptr && last_found->number == number) return last_found;
    const auto entry = windows.find(number);
    return entry == windows.end() ? nullptr : last_found = entry->second.window;
  }
  // For flushes, to which any byte of the GPU will do.
  Buffer gpu_byte() const { return {gpu_window->at(0), 1, 0, gpu_window->memory}; }

  // Whether the GPU sees a NIC's writes only after a flush.
  bool needs_flushes = false;
  std::shared_ptr<Claims> claims;
  // The first of any connection's. The other connections go on.
  std::optional<Error> failure;

  std::uint32_t rank = 0;
  std::uint32_t ranks = 0;          // 0 until it has joined.
  std::vector<Outgoing*> outgoing;  // By rank.
  std::map<std::uint32_t, Incoming*> incoming;
  std::size_t members = 0;      // Those that are not freed.
  std::uint32_t allowance = 0;  // The credits that are reserved for each incoming connection.

  struct Registration {
    Window* window;
    std::uint32_t history;
  };
  std::map<std::uint32_t, Registration> windows;
  std::uint32_t registrations = 0;
  Window* last_found = nullptr;
  Window* gpu_window = nullptr;

  // These have a bit for each rail that has delivered since the last flush of its kind began.
  std::uint8_t put_rails = 0;
  std::uint8_t get_rails = 0;
  std::uint8_t flushing_rails = 0;  // And this for each that the flushes under way read through.
  unsigned flush_reads = 0;

  std::vector<Addition> due;
  std::vector<Addition> batch;
  Stage stage = Stage::idle;
  Request* batch_request = nullptr;
};

[[gnu::cold]] inline Error too_many_ranks() {
  return make_error(
      Fault::system,
      "an engine takes one-sided operations from at most {} ranks, over all its communicators. Use smaller "
      "communicators, or raise OFI_NCCL_ENGINES_PER_DEVICE",
      wire::kMaxRmaConnections);
}

inline Member::Member(transport::Owner& owner, Group& group, std::uint32_t rank)
    : Connection(owner), group(group), rank(rank) {
  user = group.user;
}

// A rank that has closed in order is no failure, whatever happens to its connections afterwards.
inline void Member::report_end() {
  const bool is_failure = bye_reason != wire::Reason::closed || has_peer_failed;
  if (!std::exchange(has_ended, true) && is_failure && !group.failure) group.failure = error;
}

}  // namespace railyard::rma
