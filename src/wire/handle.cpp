#include "wire/handle.hpp"

namespace railyard::wire {
namespace {

std::uint32_t checksum_of(Handle handle) {
  handle.checksum = 0;
  return checksum(std::as_bytes(std::span(&handle, 1)));
}

}  // namespace

std::uint32_t checksum(std::span<const std::byte> bytes) {
  std::uint32_t hash = 2166136261U;
  for (const std::byte byte : bytes) hash = (hash ^ std::to_integer<std::uint32_t>(byte)) * 16777619U;
  return hash;
}

void encode_handle(Handle handle, std::byte* out) {
  handle.checksum = checksum_of(handle);
  put(out, handle);
}

Result<Handle> decode_handle(const std::byte* in) {
  const auto handle = get<Handle>(in);
  if (handle.magic != Handle{}.magic) {
    return make_error(Fault::usage,
                      "the peer's handle was not made by Railyard. Every rank must load the same plugin: check "
                      "NCCL_NET_PLUGIN on each host, and whether a rank fell back to another transport");
  }
  if (handle.checksum != checksum_of(handle) || handle.rails == 0 || handle.rails > kMaxRails) {
    return make_error(Fault::argument, "the peer's handle is damaged. Pass all ", sizeof(Handle),
                      " bytes that listen wrote, unchanged");
  }
  return handle;
}

}  // namespace railyard::wire
