#include "softefa/device/memory.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <system_error>
#include <vector>

namespace softefa {
namespace {

iovec there(std::uint64_t address, std::size_t size) { return {std::bit_cast<void*>(address), size}; }
iovec here(std::span<const std::byte> bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

bool move(decltype(&process_vm_readv) call, pid_t process, std::span<const iovec> local, const iovec& remote) {
  const ssize_t moved = call(process, local.data(), local.size(), &remote, 1, 0);
  if (moved >= 0) return static_cast<std::size_t>(moved) == remote.iov_len;
  if (errno == EFAULT || errno == ESRCH) return false;
  throw std::system_error(errno, std::generic_category(),
                          "the device may not reach a process's memory. It needs process_vm_writev, which "
                          "kernel.yama.ptrace_scope above 1 and some sandboxes forbid");
}

bool move(decltype(&process_vm_readv) call, pid_t process, std::uint64_t address, std::span<const std::byte> bytes) {
  const iovec local = here(bytes);
  const iovec remote = there(address, bytes.size());
  return bytes.empty() || move(call, process, {&local, 1}, remote);
}

}  // namespace

bool read_from(pid_t process, std::uint64_t address, std::span<std::byte> bytes) {
  return move(process_vm_readv, process, address, bytes);
}

void write_to(pid_t process, std::uint64_t address, std::span<const std::byte> bytes) {
  move(process_vm_writev, process, address, bytes);
}

// The kernel copies one part after another, but the bytes within one in any order. So each part ends just before a
// line's last word, and that word is a part of its own.
void write_in_order(pid_t process, std::uint64_t address, std::span<const std::byte> bytes) {
  constexpr std::size_t kLine = 128;
  constexpr std::size_t kLastWord = kLine - 8;
  std::vector<iovec> parts;
  while (!bytes.empty()) {
    std::size_t size = 0;
    for (parts.clear(); size < bytes.size() && parts.size() < IOV_MAX; size += parts.back().iov_len) {
      const std::size_t at = (address + size) % kLine;
      parts.push_back(
          here(bytes.subspan(size, std::min((at < kLastWord ? kLastWord : kLine) - at, bytes.size() - size))));
    }
    const iovec remote = there(address, size);
    move(process_vm_writev, process, parts, remote);
    address += size;
    bytes = bytes.subspan(size);
  }
}

bool is_mapped(pid_t process, std::uint64_t address, std::uint64_t length) {
  std::byte probe{};
  return move(process_vm_readv, process, address, {&probe, 1}) &&
         move(process_vm_readv, process, address + length - 1, {&probe, 1});
}

}  // namespace softefa
