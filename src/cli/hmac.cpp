#include "cli/hmac.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace railyard::cli {
namespace {

constexpr std::size_t kBlockBytes = 64;
constexpr std::size_t kHashRounds = 64;
using HashState = std::array<std::uint32_t, 8>;

// The standard's constants are the first 32 bits of the fractions of the roots of the first primes.
template <std::size_t Count>
std::array<std::uint32_t, Count> root_fractions(double power) {
  std::array<std::uint32_t, Count> fractions{};
  unsigned prime = 1;
  for (std::uint32_t& fraction : fractions) {
    for (unsigned divisor = 0; divisor != prime;) {
      ++prime;
      for (divisor = 2; prime % divisor != 0;) ++divisor;
    }
    fraction = static_cast<std::uint32_t>(std::ldexp(std::fmod(std::pow(prime, power), 1), 32));
  }
  return fractions;
}

void compress(HashState& state, std::string_view block) {
  using std::rotr;
  static const auto constants = root_fractions<kHashRounds>(1.0 / 3);
  std::array<std::uint32_t, kHashRounds> words{};
  for (std::size_t at = 0; at < kBlockBytes; ++at)
    words[at / 4] = words[at / 4] << 8 | static_cast<std::uint8_t>(block[at]);
  for (std::size_t at = kBlockBytes / 4; at < kHashRounds; ++at) {
    const std::uint32_t far = words[at - 15];
    const std::uint32_t near = words[at - 2];
    words[at] = words[at - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + words[at - 7] +
                (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
  }
  HashState mixed = state;
  for (std::size_t round = 0; round < kHashRounds; ++round) {
    const auto [a, b, c, d, e, f, g, h] = mixed;
    const std::uint32_t first =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + constants[round] + words[round];
    const std::uint32_t second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    mixed = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t at = 0; at < state.size(); ++at) state[at] += mixed[at];
}

void append_big_endian(std::string& bytes, std::uint64_t number, int bits) {
  for (int shift = bits - 8; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
}

std::string sha256(std::string bytes) {
  const std::uint64_t bits = bytes.size() * 8;
  bytes += '\x80';
  while ((bytes.size() + sizeof bits) % kBlockBytes != 0) bytes += '\0';
  append_big_endian(bytes, bits, 64);
  HashState state = root_fractions<8>(0.5);
  for (std::size_t at = 0; at < bytes.size(); at += kBlockBytes)
    compress(state, std::string_view(bytes).substr(at, kBlockBytes));
  std::string digest;
  for (const std::uint32_t word : state) append_big_endian(digest, word, 32);
  return digest;
}

}  // namespace

std::string hmac(std::string_view key, std::string_view text) {
  const auto padded_key = [&](char pad) {
    std::string block = key.size() > kBlockBytes ? sha256(std::string(key)) : std::string(key);
    block.resize(kBlockBytes);
    for (char& byte : block) byte = static_cast<char>(byte ^ pad);
    return block;
  };
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  for (const char byte : sha256(padded_key(0x5c) + sha256(padded_key(0x36).append(text))))
    digits += {kDigits[static_cast<std::uint8_t>(byte) >> 4], kDigits[byte & 0xf]};
  return digits;
}

}  // namespace railyard::cli
