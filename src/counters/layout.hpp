// A process's counters as they lie in memory that other processes read: a header, then rows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace railyard::counters {

// The memory has no name in any folder, so it ends with its process. It is found under /proc/PID/fd.
inline constexpr const char* kMemoryName = "railyard-counters";
inline constexpr std::uint32_t kLayoutVersion = 2;
inline constexpr std::size_t kMostRails = 4;
inline constexpr std::size_t kMostRows = 1 << 20;

enum class Health : std::uint8_t { up, suspect, down };

// What a connection that stands still is waiting for.
enum class Wait : std::uint8_t { nothing, connect, receive, delivery, message, own_nic };

// These only ever grow.
struct RailCounts {
  std::uint64_t bytes_sent = 0;  // Of payload. What failover writes again counts again.
  std::uint64_t bytes_received = 0;
  std::uint64_t errors = 0;   // Operations that the fabric failed.
  std::uint64_t outages = 0;  // Times that failover gave the rail up.

  RailCounts& operator+=(const RailCounts& more) {
    bytes_sent += more.bytes_sent;
    bytes_received += more.bytes_received;
    errors += more.errors;
    outages += more.outages;
    return *this;
  }
};

struct PeerCounts {
  std::uint64_t messages_sent = 0;
  std::uint64_t messages_received = 0;
  std::uint64_t puts = 0;  // These four count one-sided operations.
  std::uint64_t gets = 0;
  std::uint64_t signals_sent = 0;
  std::uint64_t signals_received = 0;
  std::uint64_t stalls = 0;    // Waits that outlasted the peer timeout.
  std::uint64_t failures = 0;  // Connections that ended in an error.
  std::array<RailCounts, kMostRails> rails{};

  PeerCounts& operator+=(const PeerCounts& more) {
    messages_sent += more.messages_sent;
    messages_received += more.messages_received;
    puts += more.puts;
    gets += more.gets;
    signals_sent += more.signals_sent;
    signals_received += more.signals_received;
    stalls += more.stalls;
    failures += more.failures;
    for (std::size_t rail = 0; rail < kMostRails; ++rail) rails[rail] += more.rails[rail];
    return *this;
  }
};

// How things stood at most a second ago.
struct PeerState {
  std::uint32_t connections = 0;
  std::uint32_t waited_seconds = 0;  // By the connection that has stood still longest.
  std::array<std::uint64_t, kMostRails> queued_bytes{};
  std::array<Health, kMostRails> health{};
  Wait waits_for = Wait::nothing;
  std::uint8_t rails = 0;    // That both ends have.
  std::uint8_t is_lost = 0;  // It has gone, or could not be reached.
};

// Each row has one writer at a time, and cache lines of its own.
struct alignas(64) Row {
  enum class Kind : std::uint8_t {
    free,
    device,  // Its name is its rails', parted by `+`. It counts for the former peers that have no row any more.
    peer,    // As one engine sees it.
    former_peer,
  };

  PeerCounts counts;
  PeerState state;
  std::uint32_t device = 0;
  Kind kind = Kind::free;
  std::array<char, 195> name{};
};

struct alignas(64) Header {
  std::uint32_t version = kLayoutVersion;  // First in every version, and then `process`.
  std::int32_t process = 0;                // Its id in its own namespace. A forked child has the memory too.
  std::uint32_t changes = 0;               // Odd while counts move from one row to another.
  std::uint32_t rows = 0;
  std::array<char, 64> host{};
  std::array<char, 64> provider{};
};

// The header takes the place of a row.
static_assert(sizeof(Row) == 448 && sizeof(Header) <= sizeof(Row));

// Text is cut to its field, and ends with a zero only if it is shorter.
template <std::size_t Size>
void set_text(std::array<char, Size>& field, std::string_view text) {
  std::array<char, Size> padded{};
  text.copy(padded.data(), Size);
  field = padded;
}

template <std::size_t Size>
std::string_view text_in(const std::array<char, Size>& field) {
  const std::string_view all(field.data(), Size);
  return all.substr(0, all.find('\0'));
}

}  // namespace railyard::counters
