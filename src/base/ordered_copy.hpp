#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace railyard {

inline constexpr std::size_t kOrderedLine = 128;

template <class Unit>
Unit load(const std::byte* from) {
  Unit value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// For `ordered_copy`. `to` is aligned to a pair of words.
[[gnu::noinline]] inline void copy_lines(std::byte* to, const std::byte* from, std::size_t size) {
  using Word = std::uint64_t;
  using Pair [[gnu::vector_size(16)]] = Word;
  constexpr std::size_t kLastPair = kOrderedLine - sizeof(Pair);
  constexpr std::size_t kLastWord = kOrderedLine - sizeof(Word);

  for (const std::byte* const end = from + size; from != end; from += kOrderedLine, to += kOrderedLine) {
#pragma GCC unroll 8
    for (std::size_t pair = 0; pair < kLastPair; pair += sizeof(Pair)) {
      *reinterpret_cast<volatile Pair*>(to + pair) = load<Pair>(from + pair);
    }
    *reinterpret_cast<volatile Word*>(to + kLastPair) = load<Word>(from + kLastPair);
    __atomic_store_n(reinterpret_cast<Word*>(to + kLastWord), load<Word>(from + kLastWord), __ATOMIC_RELEASE);
  }
}

// Copies into memory that a GPU may be polling for LL or LL128 flags. Each aligned 8 bytes appear at once, and the
// last word of each 128-byte line appears after the rest of it. memcpy promises neither.
inline void ordered_copy(std::byte* to, const std::byte* from, std::size_t size) {
  using Word = std::uint64_t;
  std::size_t at = 0;
  // Both protocols align their buffers to at least a pair of words, so nobody watches any other.
  if (reinterpret_cast<std::uintptr_t>(to) % (2 * sizeof(Word)) == 0) {
    if (size >= kOrderedLine) copy_lines(to, from, at = size / kOrderedLine * kOrderedLine);
    for (const std::size_t words_end = size / sizeof(Word) * sizeof(Word); at != words_end; at += sizeof(Word)) {
      *reinterpret_cast<volatile Word*>(to + at) = load<Word>(from + at);
    }
  }
  if (at != size) std::memcpy(to + at, from + at, size - at);
}

}  // namespace railyard
