#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace railyard {

template <class Unit>
Unit load(const std::byte* from) {
  Unit value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Copies into memory that a GPU may be polling for LL or LL128 flags. Each aligned 8 bytes appear at once, and the
// last word of each 128-byte line appears after the rest of it. memcpy promises neither.
inline void ordered_copy(std::byte* to, const std::byte* from, std::size_t size) {
  using Word = std::uint64_t;
  using Pair [[gnu::vector_size(16)]] = Word;
  constexpr std::size_t kLine = 128;
  constexpr std::size_t kLastPair = kLine - sizeof(Pair);
  constexpr std::size_t kLastWord = kLine - sizeof(Word);

  std::size_t at = 0;
  // Both protocols align their buffers to at least a pair, so nobody watches any other.
  if (reinterpret_cast<std::uintptr_t>(to) % sizeof(Pair) == 0) {
    for (; size - at >= kLine; at += kLine) {
#pragma GCC unroll 8
      for (std::size_t pair = 0; pair < kLastPair; pair += sizeof(Pair)) {
        *reinterpret_cast<volatile Pair*>(to + at + pair) = load<Pair>(from + at + pair);
      }
      *reinterpret_cast<volatile Word*>(to + at + kLastPair) = load<Word>(from + at + kLastPair);
      __atomic_store_n(reinterpret_cast<Word*>(to + at + kLastWord), load<Word>(from + at + kLastWord),
                       __ATOMIC_RELEASE);
    }
    for (; size - at >= sizeof(Word); at += sizeof(Word)) {
      *reinterpret_cast<volatile Word*>(to + at) = load<Word>(from + at);
    }
  }
  if (at != size) std::memcpy(to + at, from + at, size - at);
}

}  // namespace railyard
