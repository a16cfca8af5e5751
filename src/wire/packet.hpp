// The packets of the wire protocol (docs/protocol.md). Each is a Header, then the body that its type names.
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

inline constexpr std::uint8_t kVersion = 2;
inline constexpr unsigned kMaxRails = 4;
inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;

// Every 32-bit counter starts just short of wrapping, so that no connection runs long before it has wrapped.
inline constexpr std::uint32_t kFirstSerial = -40U;

// The significant bytes of an endpoint's address. An EFA address and an IPv6 socket address both fit.
using Address = std::array<std::byte, 24>;

// Whether one such counter is ahead of another.
constexpr bool is_after(std::uint32_t one, std::uint32_t other) { return static_cast<std::int32_t>(one - other) > 0; }

enum class Type : std::uint8_t {
  hello = 1,
  welcome,
  eager,
  batch,  // The bodies of several eager packets.
  report,
  demand,
  bye,
  ping,
  // With failover only.
  landed,  // Followed by the immediate data of writes.
  fence,
  fenced,
  // These have no body and no place in a sequence.
  ack,    // Its `sequence` is the next that its sender expects.
  probe,  // Its `connection` is its sender's engine, as is an echo's.
  echo,
  // Without failover only. They have a BriefHeader.
  brief_eager,   // Followed by the payload. It has the tag of the last undirected eager message.
  brief_report,  // Followed by one BriefAdvert. The receiver has delivered every eager message that it has seen.
};

constexpr bool carries_message(Type type) {
  return type == Type::eager || type == Type::batch || type == Type::brief_eager;
}

// The same in every version, as is the value of `hello`, so that a listener can tell which version called.
struct Header {
  std::uint8_t version;
  Type type;
  std::uint16_t count;       // Adverts in a report; messages in a batch; bytes of text in a bye; writes in a `landed`.
  std::uint32_t sequence;    // Position among the connection's packets in this direction.
  std::uint64_t connection;  // The addressee's id for the connection. In a hello, the listener's id.
};

// EFA takes a packet of up to this size from the doorbell's own write, and does not have to fetch it.
inline constexpr std::size_t kInlineBytes = 32;

// For packets that fit that by leaving out what has not changed. The connection has settled the version.
struct [[gnu::packed]] BriefHeader {
  // In a report, the low bits of `eager_seen`. In an eager message its length, and above that how many more adverts
  // the sender had seen than for the last.
  std::uint8_t count;
  Type type;
  std::uint16_t sequence;  // Its low bits.
  std::uint64_t connection;
};
inline constexpr std::size_t kBriefBodyBytes = kInlineBytes - sizeof(BriefHeader);
inline constexpr unsigned kBriefLengthBits = 5;
inline constexpr unsigned kMostBriefAdverts = UINT8_MAX >> kBriefLengthBits;

constexpr bool is_brief(Type type) { return type == Type::brief_eager || type == Type::brief_report; }

// The sequence number with these low bits that is nearest to `near`.
constexpr std::uint32_t widen(std::uint16_t low, std::uint32_t near) {
  return low == static_cast<std::uint16_t>(near) ? near : near + static_cast<std::int16_t>(low - near);
}

struct RailEntry {
  Address control;      // Takes packets.
  Address sink;         // Takes writes. It may be the same endpoint, and either may make them.
  std::uint32_t epoch;  // Counts the sinks that the rail has had before this one.
};

inline constexpr std::size_t kMaxChoicesText = 384;

// Hello and welcome.
struct Greeting {
  std::uint64_t engine;
  std::uint64_t connection;
  std::uint64_t tuning;        // The hash of the tuner's profile, or 0 for none.
  std::int32_t eager_limit;    // Bytes; -1 for no eager messages.
  std::uint16_t eager_window;  // In a welcome: how many may await a receive.
  std::uint8_t rails;
  std::uint8_t home_rail;  // Carries the connection's packets, both ways.
  std::array<RailEntry, kMaxRails> rail;
  std::array<char, 64> host;
  std::array<char, kMaxChoicesText> choices;  // Lines of text, which must be equal at both ends.
};

// Followed by `length` bytes.
struct Eager {
  std::uint32_t tag;
  std::uint32_t length;
  std::uint32_t directed;  // 1 for an empty message that answers an advert, else 0.
  std::uint32_t target;    // If directed, the advert's slot. Otherwise the count of adverts that the sender had seen.
};

// The receiver's counters. Followed by adverts.
struct Report {
  std::uint32_t eager_seen;       // Undirected messages that it has delivered or parked.
  std::uint32_t eager_delivered;  // Those of them that take no room any more.
  std::uint32_t pieces_landed;    // Writes and directed messages.
  std::uint16_t into_gpu;         // 1 once a receive has been in GPU memory, where a write is quicker than a packet.
  std::uint16_t eager_window{};   // It may have grown since the welcome.
};

using Keys = std::array<std::uint64_t, kMaxRails>;

struct Advert {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t tag;
  std::uint32_t slot;    // The upper bits of the immediate data.
  std::uint32_t pieces;  // The most writes that the sender may use.
  Keys keys;
};

// The start of an Advert, with `pieces` in the low bits of `slot`. It has the keys of the advert before it.
struct [[gnu::packed]] BriefAdvert {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t tag;
  std::uint32_t slot;
};

struct Demand {
  std::uint32_t adverts;  // 1 to advertise every receive, 0 to advertise only when the eager window is stuck.
  std::uint32_t reserved;
};

// `broken` says that an earlier packet could not be sent, so this bye does not wait for its turn.
enum class Reason : std::uint32_t { closed, misused, failed, broken };

// Followed by text that explains any reason but `closed`.
struct Bye {
  Reason reason;
  std::uint32_t pieces_posted;  // From the sender: a bye can overtake them.
};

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
inline constexpr unsigned kMaxPieces = 8;
inline constexpr unsigned kMaxEagerWindow = 32;
inline constexpr unsigned kMaxAdvertsInReport = 16;
inline constexpr std::size_t kMaxByeText = 512;
inline constexpr std::size_t kEagerOverhead = sizeof(Header) + sizeof(Eager);
// The most that a packet of eager messages takes: one of the limit's size, or two of half of it.
constexpr std::size_t eager_packet_bytes(std::size_t limit) { return kEagerOverhead + sizeof(Eager) + limit; }
// Every other packet fits.
inline constexpr std::size_t kControlPacketBytes = 1024;

static_assert(sizeof(Header) == 16 && sizeof(Greeting) == 688 && sizeof(Eager) == 16 && sizeof(Report) == 16);
static_assert(sizeof(Advert) == 56 && sizeof(Demand) == 8 && sizeof(Bye) == 8 && sizeof(Fence) == 8 &&
              sizeof(Fenced) == 32);
static_assert(sizeof(BriefHeader) == 12 && offsetof(BriefHeader, type) == offsetof(Header, type) &&
              sizeof(BriefAdvert) == kBriefBodyBytes && offsetof(BriefAdvert, slot) == offsetof(Advert, slot));
static_assert(sizeof(Header) + sizeof(Report) + kMaxAdvertsInReport * sizeof(Advert) <= kControlPacketBytes);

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

// Of a packet that is as long as the shorter header.
inline Type type_of(std::span<const std::byte> packet) { return get<Type>(packet.data() + offsetof(Header, type)); }

// With its payload.
inline std::size_t size_of_first_eager(std::span<const std::byte> body) {
  return sizeof(Eager) + get<Eager>(body.data()).length;
}

inline bool is_batch_of(unsigned count, std::span<const std::byte> body) {
  for (; count > 0; --count) {
    if (body.size() < sizeof(Eager) || body.size() < size_of_first_eager(body)) return false;
    body = body.subspan(size_of_first_eager(body));
  }
  return body.empty();
}

// Whether `body` is exactly as long as its header and its own fields say. Nothing reads a body before this holds.
inline bool is_well_formed(const Header& header, std::span<const std::byte> body) {
  if (header.version != kVersion) [[unlikely]] {
    return false;
  }
  switch (header.type) {
    case Type::eager:
      return body.size() >= sizeof(Eager) && body.size() - sizeof(Eager) == get<Eager>(body.data()).length;
    case Type::batch: return is_batch_of(header.count, body);
    case Type::report: return body.size() == sizeof(Report) + header.count * sizeof(Advert);
    case Type::hello:
    case Type::welcome: {
      if (body.size() != sizeof(Greeting)) return false;
      const auto greeting = get<Greeting>(body.data());
      return greeting.rails <= kMaxRails && greeting.home_rail < greeting.rails && greeting.eager_limit >= -1 &&
             greeting.eager_window <= kMaxEagerWindow;
    }
    case Type::demand: return body.size() == sizeof(Demand);
    case Type::bye: return header.count <= kMaxByeText && body.size() == sizeof(Bye) + header.count;
    case Type::landed: return header.count <= kMaxLandings && body.size() == header.count * sizeof(std::uint32_t);
    case Type::fence: return body.size() == sizeof(Fence);
    case Type::fenced: return body.size() == sizeof(Fenced);
    case Type::ping:
    case Type::ack:
    case Type::probe:
    case Type::echo: return body.empty();
    case Type::brief_eager:
    case Type::brief_report: break;
  }
  return false;
}

inline bool is_well_formed(const BriefHeader& header, std::span<const std::byte> body) {
  if (header.type != Type::brief_eager) return body.size() == sizeof(BriefAdvert);
  return body.size() <= kBriefBodyBytes && (body.size() ^ header.count) % (1U << kBriefLengthBits) == 0;
}

}  // namespace railyard::wire
