// The 32 bits that a write carries: owner:2 | slot index:20 | generation:6 | stripe:2 | stripes - 1:2.
#pragma once

#include <cstdint>

namespace railyard::wire {

// Whose slots the index counts. One-sided operations use the other 30 bits in their own way: see rma.hpp.
enum class SlotOwner : std::uint8_t { receiver, loopback, rma };
inline constexpr unsigned kSlotOwners = 4;

inline constexpr std::uint32_t kMaxSlots = 1U << 20;
inline constexpr std::uint32_t kStripeBits = 0xf;

// A slot's name is the bits that an advert fixes: which slot, and which use of it.
constexpr std::uint32_t first_slot_name(SlotOwner owner, std::uint32_t index) {
  return static_cast<std::uint32_t>(owner) << 30 | index << 10;
}
constexpr std::uint32_t next_slot_name(std::uint32_t name) { return (name & ~0x3ffU) | ((name + 0x10) & 0x3ffU); }

struct Immediate {
  std::uint32_t bits;

  static constexpr Immediate of(std::uint32_t slot_name, unsigned stripe, unsigned stripes) {
    return {slot_name | stripe << 2 | (stripes - 1)};
  }
  constexpr unsigned owner() const { return bits >> 30; }
  constexpr std::uint32_t slot_name() const { return bits & ~kStripeBits; }
  constexpr std::uint32_t slot_index() const { return bits >> 10 & (kMaxSlots - 1); }
  constexpr bool is_whole_message() const { return (bits & kStripeBits) == 0; }
  constexpr unsigned stripe() const { return bits >> 2 & 3; }
  constexpr unsigned stripes() const { return (bits & 3) + 1; }
};

}  // namespace railyard::wire
