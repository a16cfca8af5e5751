// The device's access to the memory of other processes, which need not be running.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace softefa {

// These throw only if the system forbids the access. A NIC pins its pages and we cannot: a read is false unless all its
// bytes are still there, as when the process is dying, and a write skips what is not.
[[nodiscard]] bool read_from(pid_t process, std::uint64_t address, std::span<std::byte> bytes);
void write_to(pid_t process, std::uint64_t address, std::span<const std::byte> bytes);

// The last 8 bytes of each aligned 128 show only after the rest of them.
void write_in_order(pid_t process, std::uint64_t address, std::span<const std::byte> bytes);

// Going by its two ends.
bool is_mapped(pid_t process, std::uint64_t address, std::uint64_t length);

}  // namespace softefa
