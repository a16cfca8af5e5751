// The 128 bytes that NCCL carries from `listen` to `connect`.
#pragma once

#include "base/result.hpp"
#include "wire/packet.hpp"

namespace railyard::wire {

inline constexpr std::size_t kHandleBytes = 128;

// The encoding is the same in every version, so that a caller can reach a listener of another one and have it fail too.
struct Handle {
  std::uint8_t version = kVersion;
  std::uint8_t rails = 0;
  std::uint32_t fabric = 0;  // Equal on ends whose providers can talk to each other.
  std::uint64_t engine = 0;
  std::uint64_t listener = 0;
  std::array<Address, kMaxRails> addresses{};
  std::string host{};  // As much of it as the addresses leave room for.
};

// An error if the addresses have too little in common to fit. Those of EFA and of IP always do.
Status encode_handle(const Handle& handle, std::byte* out);
Result<Handle> decode_handle(const std::byte* in);

// The low byte of a fabric's id says what it is, and the rest is a hash of whatever else must be equal.
enum FabricBits : std::uint32_t { kTcp = 1, kEfa = 2, kDirect = 4, kUnsolicited = 8, kOrdered = 16, kFailover = 32 };
std::string describe_fabric(std::uint32_t id);

// FNV-1a. It catches damage and strangers' bytes, not forgery.
std::uint32_t checksum(std::span<const std::byte> bytes);

}  // namespace railyard::wire
