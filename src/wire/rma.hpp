// What one-sided operations put on the wire (docs/protocol.md).
#pragma once

#include "wire/immediate.hpp"
#include "wire/packet.hpp"

namespace railyard::wire {

// Each write and each signal packet of a connection has a sequence number, of which the low 8 bits are sent.
inline constexpr unsigned kMaxRmaCredits = 256;
inline constexpr unsigned kMaxRmaConnections = 1U << 14;
inline constexpr unsigned kSignalCodes = 251;

// owner:2 | connection:14 | sequence:8 | signal code:8. The code 0 is for no signal.
struct RmaImmediate {
  std::uint32_t bits;

  static constexpr Immediate of(std::uint32_t connection, std::uint32_t sequence, unsigned code) {
    return {first_slot_name(SlotOwner::rma, 0) | connection << 16 | (sequence & 0xff) << 8 | code};
  }
  constexpr unsigned connection() const { return bits >> 16 & (kMaxRmaConnections - 1); }
  constexpr std::uint8_t sequence() const { return static_cast<std::uint8_t>(bits >> 8); }
  constexpr std::uint8_t code() const { return static_cast<std::uint8_t>(bits); }
};

// The 8 bytes that a signal adds to: window:27 | offset / 8:37. Windows are numbered from 1, so it is never 0.
struct SignalWord {
  static constexpr std::uint32_t kMaxWindows = 1U << 27;
  static constexpr std::uint64_t kMaxWindowBytes = std::uint64_t{1} << 40;

  std::uint64_t bits;

  static constexpr SignalWord of(std::uint32_t window, std::uint64_t offset) {
    return {std::uint64_t{window} << 37 | offset / 8};
  }
  constexpr std::uint32_t window() const { return static_cast<std::uint32_t>(bits >> 37); }
  constexpr std::uint64_t offset() const { return bits * 8 % kMaxWindowBytes; }
};

}  // namespace railyard::wire
