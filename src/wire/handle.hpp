// The 128 bytes that NCCL carries from `listen` to `connect`.
#pragma once

#include "base/result.hpp"
#include "wire/packet.hpp"

namespace railyard::wire {

// The layout is the same in every version, so that a caller can reach a listener of another one and have it fail too.
struct Handle {
  std::array<char, 4> magic{'R', 'A', 'I', 'L'};
  std::uint32_t checksum = 0;
  std::uint8_t version = kVersion;
  std::uint8_t rails = 0;
  std::uint16_t reserved = 0;
  std::uint32_t fabric = 0;  // Equal on ends whose providers can talk to each other.
  std::uint64_t engine = 0;
  std::uint64_t listener = 0;
  std::array<Address, kMaxRails> addresses{};
};
static_assert(sizeof(Handle) == 128);

void encode_handle(Handle handle, std::byte* out);
Result<Handle> decode_handle(const std::byte* in);

// FNV-1a. It catches damage and strangers' bytes, not forgery.
std::uint32_t checksum(std::span<const std::byte> bytes);

}  // namespace railyard::wire
