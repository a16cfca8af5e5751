// For libFuzzer: any 128 bytes as a handle. One that decodes must come through another encoding unchanged.
#include <algorithm>
#include <cstdlib>

#include "wire/handle.hpp"

namespace {

void try_handle(std::span<const std::byte> input) {
  using namespace railyard;
  constexpr std::size_t kChecksumAt = 4;
  std::array<std::byte, wire::kHandleBytes> bytes{};
  std::ranges::copy(input.first(std::min(input.size(), bytes.size())), bytes.begin());
  static_cast<void>(wire::decode_handle(bytes.data()));
  // Again with the checksum, which a fuzzer would not find.
  wire::put(&bytes[kChecksumAt], std::uint32_t{0});
  wire::put(&bytes[kChecksumAt], wire::checksum(bytes));
  const Result<wire::Handle> handle = wire::decode_handle(bytes.data());
  if (!handle) return;
  if (handle->rails < 1 || handle->rails > wire::kMaxRails || !wire::encode_handle(*handle, bytes.data())) std::abort();
  const Result<wire::Handle> again = wire::decode_handle(bytes.data());
  if (!again || again->addresses != handle->addresses || again->listener != handle->listener) std::abort();
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try_handle(std::as_bytes(std::span(data, size)));
  return 0;
}
