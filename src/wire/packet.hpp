// The packets of the wire protocol (docs/protocol.md). Each is a header, then the body that its type names.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>

namespace railyard::wire {

static_assert(std::endian::native == std::endian::little, "structs are copied to the wire as they are");

using Bytes = std::span<const std::byte>;

inline constexpr std::uint8_t kVersion = 6;
inline constexpr unsigned kMaxRails = 4;
inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;
// Every packet fits, but for the payload of an eager message.
inline constexpr std::size_t kControlPacketBytes = 1024;
// EFA takes a packet of up to this size from the work request itself, and does not have to fetch it.
inline constexpr std::size_t kInlineBytes = 32;

// Every 32-bit counter starts just short of wrapping, so that no connection runs long before it has wrapped.
inline constexpr std::uint32_t kFirstSerial = -40U;

// Whether one such counter is ahead of another.
constexpr bool is_after(std::uint32_t one, std::uint32_t other) { return static_cast<std::int32_t>(one - other) > 0; }

// The significant bytes of an endpoint's address. An EFA address and an IPv6 socket address both fit.
using Address = std::array<std::byte, 24>;
using Keys = std::array<std::uint64_t, kMaxRails>;

template <class T>
concept Plain = std::has_unique_object_representations_v<T>;

// Appends `value` and returns the new end.
template <Plain T>
std::byte* put(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof value);
  return at + sizeof value;
}

template <Plain T>
T get(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

enum class Type : std::uint8_t {
  // These have no place in a connection's sequence.
  hello = 1,
  ping,
  ack,    // Its `sequence` is the next that its sender expects. Followed by the count of writes that have landed.
  reset,  // A bye that does not wait for its turn.
  probe,  // With failover. Followed by its sender's engine, as is an echo.
  echo,
  // The transport's.
  welcome,
  bye,
  credit_request,  // For one write.
  credit_grant,
  // Failover's.
  landed,  // Followed by the immediate data of writes.
  fence,
  fenced,
  // Those of ncclNet.
  adverts,  // Its `value` is the low bits of the count of eager messages that have arrived.
  window,
  demand,  // Its `value` says whether the sender wants adverts for host memory.
  eager,
  empty,
  // Those of ncclRma.
  rma_query,  // Followed by the number of a window.
  rma_window,
  rma_credit,
  rma_signal,  // Its `value` is the low bits of its number in the sequence of the writes.
};

constexpr bool is_sequenced(Type type) { return type >= Type::welcome; }
constexpr bool is_clients(Type type) { return type >= Type::adverts; }
constexpr bool carries_message(Type type) { return type == Type::eager || type == Type::empty; }
// A request may complete at one end while such a packet, which the other end needs, is still on its way.
constexpr bool must_arrive(Type type) {
  return carries_message(type) || type == Type::landed || type == Type::rma_signal;
}

// On the wire: value:8 | type:8 | connection:48, then the sequence number.
struct Header {
  Type type;
  std::uint64_t connection = 0;  // The addressee's id for it.
  std::uint32_t sequence = 0;    // Position among the connection's packets in this direction.
  std::uint8_t value = 0;
};
inline constexpr std::size_t kHeaderBytes = 12;
inline constexpr unsigned kConnectionBits = 48;

inline std::byte* put_header(std::byte* at, const Header& header) {
  const std::uint64_t word = header.value | static_cast<std::uint64_t>(header.type) << 8 | header.connection << 16;
  return put(put(at, word), header.sequence);
}

// These two are for a packet that is as long as a header.
inline Type type_of(Bytes packet) { return get<Type>(packet.data() + 1); }
inline Header header_of(Bytes packet) {
  return {type_of(packet), get<std::uint64_t>(packet.data()) >> 16, get<std::uint32_t>(packet.data() + 8),
          get<std::uint8_t>(packet.data())};
}

// A hello has this in place of a header. It is the same in every version, so that a listener can tell which called.
struct HelloHeader {
  std::uint8_t version = kVersion;
  Type type = Type::hello;
  std::array<std::byte, 6> unused{};
  std::uint64_t listener = 0;
};

struct RailEntry {
  Address control;          // Takes packets.
  Address sink;             // Takes writes. It may be the same endpoint, and either may make them.
  std::uint64_t probe_key;  // For `probe_address`.
  std::uint32_t epoch;      // Counts the sinks that the rail has had before this one.
  std::uint32_t unused;
};

inline constexpr std::size_t kMaxChoicesText = 384;

// Hello and welcome.
struct Greeting {
  std::uint64_t engine;
  std::uint64_t connection;
  std::uint64_t tuning;         // The hash of the tuner's profile, or 0 for none.
  std::uint64_t probe_address;  // A byte that the peer may read, to see that a rail works. 0 for none.
  std::uint32_t rails;
  std::uint32_t home_rail;  // Carries the connection's packets, both ways.
  std::uint32_t rank;       // These two are of the caller's group for one-sided operations, or 0.
  std::uint32_t ranks;
  std::int32_t job_rank;  // As its launcher counts, or -1. It is only for the counters.
  std::uint32_t unused;
  std::array<RailEntry, kMaxRails> rail;
  std::array<char, 64> host;
  std::array<char, kMaxChoicesText> choices;  // Lines of text, which must be equal at both ends.
};

// `rejected` answers a hello.
enum class Reason : std::uint32_t { closed, misused, failed, rejected };

// Followed by text that explains any reason but `closed`.
struct Bye {
  Reason reason;
  std::uint32_t writes;  // All that its sender has made. A bye can overtake them.
};
inline constexpr std::size_t kMaxByeText = 512;

// Asks the receiver to close the rail's sink, if that is still the one of this epoch.
struct Fence {
  std::uint32_t rail;
  std::uint32_t epoch;
};

// The rail has a new sink. Whatever landed at the earlier ones has been confirmed.
struct Fenced {
  Address sink;
  std::uint32_t epoch;
  std::uint32_t rail;
};
inline constexpr std::size_t kMaxLandings = 128;

// A receive buffer. One of these and a header are sent inline.
struct [[gnu::packed]] Advert {
  enum Flag : std::uint32_t {
    has_credit = 1,  // The receiver's completion queues have room for the message's writes.
    has_keys = 2,    // They follow. Otherwise they are those of the advert before.
    on_gpu = 4,
    all_flags = 7,
  };

  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t tag;
  std::uint32_t slot;  // The upper bits of the immediate data, and the flags.
};
inline constexpr unsigned kMaxAdvertsInPacket = 16;

// Lets the sender make eager messages until it has made `limit` in all.
struct Window {
  std::uint32_t limit;
  std::uint32_t largest;  // Bytes in a packet.
  std::uint32_t largest_tagged;
};
inline constexpr unsigned kMaxEagerWindow = 32;

// It and a header leave no room for a payload to go inline, which would have the CPU read that from GPU memory.
struct [[gnu::packed]] Eager {
  std::uint32_t tag;
  std::uint32_t length;
  std::uint32_t adverts_seen;
  std::uint64_t match = 0;  // Plus an offset, the tag of the tagged send with those bytes. If it is 0, they follow.

  std::size_t bytes_in_packet() const { return match == 0 ? length : 0; }
};
inline constexpr std::size_t kEagerOverhead = kHeaderBytes + sizeof(Eager);

// Answers a query.
struct RmaWindow {
  std::uint32_t number;
  std::uint32_t history = 0;  // Of the registrations that it repeats. 0 if it has been deregistered.
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  Keys keys{};
};

// Lets the initiator use the sequence numbers before `limit`.
struct RmaCredit {
  std::uint32_t limit;
  std::uint32_t index;  // What immediate data is to call the connection.
};

struct [[gnu::packed]] RmaSignal {
  std::uint64_t word;
  std::uint64_t value;
  std::uint32_t code;  // Unless it is 0: from here on, this in a write's immediate data adds 1 to the word.
};

static_assert(sizeof(RmaWindow) == 56 && sizeof(RmaCredit) == 8 && kHeaderBytes + sizeof(RmaSignal) == kInlineBytes);
static_assert(sizeof(HelloHeader) == 16 && sizeof(Greeting) == 760 && sizeof(Bye) == 8 && sizeof(Fence) == 8 &&
              sizeof(Fenced) == 32 && sizeof(Window) == 12 && kEagerOverhead == kInlineBytes);
static_assert(kHeaderBytes + sizeof(Advert) == kInlineBytes &&
              kHeaderBytes + kMaxAdvertsInPacket * (sizeof(Advert) + sizeof(Keys)) <= kControlPacketBytes);

inline bool is_greeting(Bytes body) {
  if (body.size() != sizeof(Greeting)) return false;
  const auto greeting = get<Greeting>(body.data());
  return greeting.rails <= kMaxRails && greeting.home_rail < greeting.rails;
}

inline bool are_adverts(Bytes body) {
  while (body.size() >= sizeof(Advert)) {
    const bool has_keys = (get<Advert>(body.data()).slot & Advert::has_keys) != 0;
    const std::size_t size = sizeof(Advert) + (has_keys ? sizeof(Keys) : 0);
    if (body.size() <= size) return body.size() == size;
    body = body.subspan(size);
  }
  return false;
}

// Whether `body` is exactly as long as its type and its own fields say. Nothing reads a body before this holds.
inline bool is_well_formed(Type type, Bytes body) {
  switch (type) {
    case Type::adverts: return are_adverts(body);
    case Type::eager:
      return body.size() >= sizeof(Eager) && body.size() - sizeof(Eager) == get<Eager>(body.data()).bytes_in_packet();
    case Type::window: return body.size() == sizeof(Window);
    case Type::rma_window: return body.size() == sizeof(RmaWindow);
    case Type::rma_credit: return body.size() == sizeof(RmaCredit);
    case Type::rma_signal: return body.size() == sizeof(RmaSignal);
    case Type::rma_query:
    case Type::empty:  // It names its slot.
    case Type::ack: return body.size() == sizeof(std::uint32_t);
    case Type::probe:
    case Type::echo: return body.size() == sizeof(std::uint64_t);
    case Type::welcome: return is_greeting(body);
    case Type::reset:
    case Type::bye: return body.size() >= sizeof(Bye) && body.size() <= sizeof(Bye) + kMaxByeText;
    case Type::landed:
      return body.size() % sizeof(std::uint32_t) == 0 && body.size() <= kMaxLandings * sizeof(std::uint32_t);
    case Type::fence: return body.size() == sizeof(Fence);
    case Type::fenced: return body.size() == sizeof(Fenced);
    case Type::ping:
    case Type::demand:
    case Type::credit_request:
    case Type::credit_grant: return body.empty();
    case Type::hello: break;
  }
  return false;
}

}  // namespace railyard::wire
