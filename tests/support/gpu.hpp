// GPU memory for the tests, on a real GPU or on that of `softefa --gpu`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace railyard::test {

// How a test's buffers are allocated and registered.
enum class Memory : std::uint8_t { host, gpu, gpu_by_dmabuf };

// The CPU cannot touch a GPU's bytes. Use `edit` and `inspect`.
std::shared_ptr<std::byte> allocate(Memory kind, std::size_t size);

// Zeros, and quicker to make than a vector where that is not optimised.
struct HostBytes {
  explicit HostBytes(std::size_t size) : owner(allocate(Memory::host, size)), bytes(owner.get(), size) {}

  std::shared_ptr<std::byte> owner;
  std::span<std::byte> bytes;
};

using Editor = std::function<void(std::span<std::byte>)>;
using Inspector = std::function<void(std::span<const std::byte>)>;
// `write` must set every byte.
void edit_gpu(std::span<std::byte> bytes, const Editor& write);
void inspect_gpu(std::span<const std::byte> bytes, const Inspector& read);

template <class Write>
void edit(Memory kind, std::span<std::byte> bytes, Write write) {
  kind == Memory::host ? write(bytes) : edit_gpu(bytes, write);
}
template <class Read>
void inspect(Memory kind, std::span<const std::byte> bytes, Read read) {
  kind == Memory::host ? read(bytes) : inspect_gpu(bytes, read);
}

// A dmabuf of the pages that the bytes lie in, for the caller to close.
int export_dmabuf(std::span<const std::byte> bytes);

}  // namespace railyard::test
