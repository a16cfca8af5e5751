// Payloads in which every byte depends on the message and on its position, so that a misplaced one shows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace railyard::test {

inline std::uint64_t pattern_word(std::uint64_t message, std::size_t index) {
  const std::uint64_t mixed = (message * 0xd1342543de82ef95 + index + 1) * 0x9e3779b97f4a7c15;
  return mixed ^ mixed >> 29;
}

inline std::byte pattern_byte(std::uint64_t message, std::size_t offset) {
  return static_cast<std::byte>(pattern_word(message, offset / 8) >> offset % 8 * 8);
}

inline void fill_pattern(std::span<std::byte> bytes, std::uint64_t message) {
  std::size_t at = 0;
  for (; bytes.size() - at >= 8; at += 8) {
    const std::uint64_t word = pattern_word(message, at / 8);
    std::memcpy(&bytes[at], &word, 8);
  }
  for (; at < bytes.size(); ++at) bytes[at] = pattern_byte(message, at);
}

// The offset of the first wrong byte, or the size if there is none.
inline std::size_t first_mismatch(std::span<const std::byte> bytes, std::uint64_t message) {
  std::size_t at = 0;
  for (; bytes.size() - at >= 8; at += 8) {
    const std::uint64_t word = pattern_word(message, at / 8);
    if (std::memcmp(&bytes[at], &word, 8) != 0) break;
  }
  while (at < bytes.size() && bytes[at] == pattern_byte(message, at)) ++at;
  return at;
}

}  // namespace railyard::test
