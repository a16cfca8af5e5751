// Payloads in which every byte depends on the message and on its position, so that a misplaced one shows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace railyard::test {

[[gnu::always_inline]] inline std::uint64_t pattern_word(std::uint64_t message, std::size_t index) {
  const std::uint64_t mixed = (message * 0xd1342543de82ef95 + index + 1) * 0x9e3779b97f4a7c15;
  return mixed ^ mixed >> 29;
}

inline std::byte pattern_byte(std::uint64_t message, std::size_t offset) {
  return static_cast<std::byte>(pattern_word(message, offset / 8) >> offset % 8 * 8);
}

void fill_pattern(std::span<std::byte> bytes, std::uint64_t message);

// The offset of the first wrong byte, or the size if there is none.
std::size_t first_mismatch(std::span<const std::byte> bytes, std::uint64_t message);

inline void fill_with(std::span<std::byte> bytes, std::byte value) {
  if (!bytes.empty()) std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

inline bool is_filled_with(std::span<const std::byte> bytes, std::byte value) {
  return bytes.empty() || (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace railyard::test
