// Faults, as the command line and `softefa fault` spell them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "softefa/device/wire.hpp"

namespace softefa {

inline constexpr const char* kFaultHelp =
    R"(A NIC is a name or a number, with HOST/ before it for another host than 0, or "all".
A fault may end in @SECONDS, to come that much later.
  dead:NIC               Its own work fails at once, and work towards it after the timeout
  silent:NIC             Work from it and towards it waits, with no error
  slow:NIC:MB_PER_S      It carries no more than that
  late-write:NIC         Its next write fails, and lands a timeout later
  twice:NIC              Its writes place each byte twice before they complete
  ghost:NIC              Its writes land again after they have ended, whether or not their queue pair is there
  lag:NIC                What it writes to a GPU shows only after its next read from a GPU
  no-peer-memory:NIC, no-dmabuf:NIC    It cannot register GPU memory by address, or by dmabuf
  heal:NIC               Ends all of those
  drop-all, allow-all    As a security group does with no rule, and with one
  kill:N                 Kills the Nth process that has used the device, from 0
  locked-memory:BYTES    A limit for each process
  registrations:N, endpoints:N, handles:N    Limits for each NIC
  slow-handles:MS        Creating an address handle takes that long
  foreign-device         Another maker's device is listed before the EFA devices, and cannot be opened
)";

struct Fault {
  Clock::duration delay;
  std::function<void()> strike;
};

struct FaultTargets {
  Objects& objects;
  Wire& wire;
  std::filesystem::path folder;
  std::function<void(std::size_t)> kill;  // It takes the number of a process.
};

// Throws if `text` is no fault.
Fault parse_fault(const std::string& text, const FaultTargets& targets);

}  // namespace softefa
