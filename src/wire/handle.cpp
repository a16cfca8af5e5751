#include "wire/handle.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace railyard::wire {
namespace {

constexpr std::size_t kMaskBytes = sizeof(Address) / 8;

struct Encoded {
  std::array<char, 4> magic{'R', 'A', 'I', 'L'};
  std::uint32_t checksum = 0;
  std::uint8_t version = 0;
  std::uint8_t rails = 0;
  std::uint16_t reserved = 0;
  std::uint32_t fabric = 0;
  std::uint64_t engine = 0;
  std::uint64_t listener = 0;
  // For each address, a bit for each byte that differs from the address before, and then those bytes. Then the host.
  std::array<std::byte, 96> rest{};
};
static_assert(sizeof(Encoded) == kHandleBytes);

std::uint32_t checksum_of(Encoded encoded) {
  encoded.checksum = 0;
  return checksum(std::as_bytes(std::span(&encoded, 1)));
}

// False if `rest` ends too soon.
bool take_address(std::span<const std::byte>& rest, Address& address) {
  std::size_t used = kMaskBytes;
  for (std::size_t at = 0; at < address.size() && used <= rest.size(); ++at) {
    if ((rest[at / 8] >> at % 8 & std::byte{1}) != std::byte{} && used++ < rest.size()) address[at] = rest[used - 1];
  }
  if (used > rest.size()) return false;
  rest = rest.subspan(used);
  return true;
}

}  // namespace

std::uint32_t checksum(std::span<const std::byte> bytes) {
  std::uint32_t hash = 2166136261U;
  for (const std::byte byte : bytes) hash = (hash ^ std::to_integer<std::uint32_t>(byte)) * 16777619U;
  return hash;
}

Status encode_handle(const Handle& handle, std::byte* out) {
  Encoded encoded{.version = handle.version,
                  .rails = handle.rails,
                  .fabric = handle.fabric,
                  .engine = handle.engine,
                  .listener = handle.listener};
  std::vector<std::byte> rest;
  Address before{};
  for (const Address& address : std::span(handle.addresses).first(std::min<unsigned>(handle.rails, kMaxRails))) {
    const std::size_t mask = rest.size();
    rest.resize(mask + kMaskBytes);
    for (std::size_t at = 0; at < address.size(); ++at) {
      if (std::exchange(before[at], address[at]) == address[at]) continue;
      rest[mask + at / 8] |= std::byte{1} << at % 8;
      rest.push_back(address[at]);
    }
  }
  if (rest.size() > encoded.rest.size()) {
    return make_error(Fault::usage,
                      "the addresses of {} rails of this provider do not fit NCCL's handle. Use fewer rails",
                      unsigned{handle.rails});
  }
  std::ranges::copy(std::as_bytes(std::span(handle.host)), std::back_inserter(rest));
  std::copy_n(rest.begin(), std::min(rest.size(), encoded.rest.size()), encoded.rest.begin());
  encoded.checksum = checksum_of(encoded);
  put(out, encoded);
  return {};
}

Result<Handle> decode_handle(const std::byte* in) {
  const auto encoded = get<Encoded>(in);
  if (encoded.magic != Encoded{}.magic) {
    return make_error(Fault::usage,
                      "the peer's handle was not made by Railyard, but perhaps by aws-ofi-nccl. Every rank must load "
                      "the same plugin: check "
                      "NCCL_NET_PLUGIN on each host, and whether a rank fell back to another transport");
  }
  Handle handle{encoded.version, encoded.rails, encoded.fabric, encoded.engine, encoded.listener};
  bool is_whole = encoded.checksum == checksum_of(encoded) && handle.rails > 0 && handle.rails <= kMaxRails;
  std::span<const std::byte> rest = encoded.rest;
  Address address{};
  for (unsigned rail = 0; is_whole && rail < handle.rails; ++rail) {
    is_whole = take_address(rest, address);
    handle.addresses[rail] = address;
  }
  if (!is_whole) {
    return make_error(Fault::argument, "the peer's handle is damaged. Pass all {} bytes that listen wrote, unchanged",
                      kHandleBytes);
  }
  const std::string_view host(reinterpret_cast<const char*>(rest.data()), rest.size());
  handle.host = printable(host.substr(0, host.find('\0')));
  return handle;
}

std::string describe_fabric(std::uint32_t id) {
  if ((id & kEfa) == 0) return (id & kTcp) != 0 ? "tcp" : "another provider than efa and tcp";
  return fmt::format("{}{}",
                     (id & kDirect) == 0        ? "efa"
                     : (id & kUnsolicited) != 0 ? "efa-direct with unsolicited writes"
                                                : "efa-direct without unsolicited writes",
                     (id & kOrdered) != 0 ? ", in 128-byte order" : ", in no order");
}

}  // namespace railyard::wire
