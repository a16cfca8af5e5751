// The 32 bits that a write carries: slot index:20 | generation:6 | piece:3 | pieces - 1:3.
#pragma once

#include <cstdint>

namespace railyard::wire {

// The upper half of the indices is for writes that an engine aims at itself.
inline constexpr std::uint32_t kMaxSlots = 1U << 19;
inline constexpr std::uint32_t kPieceBits = 0x3f;

// The bits that an advert fixes: a slot, and which use of it.
constexpr std::uint32_t first_slot_name(std::uint32_t index) { return index << 12; }
constexpr std::uint32_t next_slot_name(std::uint32_t name) { return (name & ~0xfffU) | ((name + 0x40) & 0xfffU); }

struct Immediate {
  std::uint32_t bits;

  static constexpr Immediate of(std::uint32_t slot_name, unsigned piece, unsigned pieces) {
    return {slot_name | piece << 3 | (pieces - 1)};
  }
  constexpr std::uint32_t slot_name() const { return bits & ~kPieceBits; }
  constexpr std::uint32_t slot_index() const { return bits >> 12; }
  constexpr bool is_whole_message() const { return (bits & kPieceBits) == 0; }
  constexpr unsigned piece() const { return bits >> 3 & 7; }
  constexpr unsigned pieces() const { return (bits & 7) + 1; }
};

}  // namespace railyard::wire
