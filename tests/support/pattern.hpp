// Payloads in which every byte depends on the message and on its position, so that a misplaced one shows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace railyard::test {

struct [[gnu::packed, gnu::may_alias]] UnalignedWord {
  std::uint64_t value;
};

// TSan would spend most of a test on these loops, and libfabric's own accesses are hidden from it anyway.
#define RAILYARD_BULK __attribute__((no_sanitize("thread"))) inline

RAILYARD_BULK std::uint64_t pattern_word(std::uint64_t message, std::size_t index) {
  const std::uint64_t mixed = (message * 0xd1342543de82ef95 + index + 1) * 0x9e3779b97f4a7c15;
  return mixed ^ mixed >> 29;
}

inline std::byte pattern_byte(std::uint64_t message, std::size_t offset) {
  return static_cast<std::byte>(pattern_word(message, offset / 8) >> offset % 8 * 8);
}

RAILYARD_BULK void fill_pattern(std::span<std::byte> bytes, std::uint64_t message) {
  auto* const words = reinterpret_cast<UnalignedWord*>(bytes.data());
  std::size_t at = 0;
  for (const std::size_t size = bytes.size(); size - at >= 8; at += 8)
    words[at / 8].value = pattern_word(message, at / 8);
  for (; at < bytes.size(); ++at) bytes[at] = pattern_byte(message, at);
}

// The offset of the first wrong byte, or the size if there is none.
RAILYARD_BULK std::size_t first_mismatch(std::span<const std::byte> bytes, std::uint64_t message) {
  const auto* const words = reinterpret_cast<const UnalignedWord*>(bytes.data());
  std::size_t at = 0;
  for (const std::size_t size = bytes.size(); size - at >= 8 && words[at / 8].value == pattern_word(message, at / 8);)
    at += 8;
  while (at < bytes.size() && bytes[at] == pattern_byte(message, at)) ++at;
  return at;
}

inline void fill_with(std::span<std::byte> bytes, std::byte value) {
  if (!bytes.empty()) std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

inline bool is_filled_with(std::span<const std::byte> bytes, std::byte value) {
  return bytes.empty() || (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace railyard::test
