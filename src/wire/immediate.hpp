// The 32 bits that a write carries: slot index:20 | generation:6 | piece:3 | pieces - 1:3.
#pragma once

#include <cstdint>

namespace railyard::wire {

inline constexpr std::uint32_t kMaxSlots = 1U << 20;
inline constexpr std::uint32_t kPieceBits = 0x3f;

// The bits that an advert fixes: a slot, and which use of it.
constexpr std::uint32_t slot_name(std::uint32_t index, std::uint32_t generation) {
  return index << 12 | (generation & 0x3f) << 6;
}

struct Immediate {
  std::uint32_t bits;

  static constexpr Immediate of(std::uint32_t slot_name, unsigned piece, unsigned pieces) {
    return {slot_name | piece << 3 | (pieces - 1)};
  }
  constexpr std::uint32_t slot_name() const { return bits & ~kPieceBits; }
  constexpr std::uint32_t slot_index() const { return bits >> 12; }
  constexpr unsigned piece() const { return bits >> 3 & 7; }
  constexpr unsigned pieces() const { return (bits & 7) + 1; }
};

}  // namespace railyard::wire
