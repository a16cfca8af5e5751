#include "support/pattern.hpp"

// TSan would spend most of a test on these loops, and libfabric's own accesses are hidden from it anyway.
#define RAILYARD_BULK __attribute__((no_sanitize("thread")))

namespace railyard::test {
namespace {

struct [[gnu::packed, gnu::may_alias]] UnalignedWord {
  std::uint64_t value;
};

}  // namespace

RAILYARD_BULK void fill_pattern(std::span<std::byte> bytes, std::uint64_t message) {
  auto* const words = reinterpret_cast<UnalignedWord*>(bytes.data());
  std::size_t at = 0;
  for (const std::size_t size = bytes.size(); size - at >= 8; at += 8)
    words[at / 8].value = pattern_word(message, at / 8);
  for (; at < bytes.size(); ++at) bytes[at] = pattern_byte(message, at);
}

RAILYARD_BULK std::size_t first_mismatch(std::span<const std::byte> bytes, std::uint64_t message) {
  const auto* const words = reinterpret_cast<const UnalignedWord*>(bytes.data());
  std::size_t at = 0;
  for (const std::size_t size = bytes.size(); size - at >= 8 && words[at / 8].value == pattern_word(message, at / 8);)
    at += 8;
  while (at < bytes.size() && bytes[at] == pattern_byte(message, at)) ++at;
  return at;
}

}  // namespace railyard::test
