// Reads the counters of running processes. It disturbs none, and a stopped or hung one is read like any other.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "counters/layout.hpp"

namespace railyard::counters {

// All text has been made `printable`, but may not be UTF-8.
struct PeerView {
  std::string name;  // Such as "host (pid 12)".
  PeerCounts counts;
  // Over the communicators that share the peer: sums, the longest wait and the worst health. `is_lost` says that none
  // can reach it. A peer that closed in good order is not lost, and has no connections.
  PeerState state;
};

struct DeviceView {
  std::uint32_t number = 0;  // As NCCL knows it.
  std::vector<std::string> rails;
  PeerCounts totals;  // With the peers that are no longer listed, so none of it ever falls.
  std::vector<PeerView> peers;
};

struct ProcessView {
  pid_t process = 0;  // In the reader's namespace.
  std::string command;
  std::string host;
  std::string provider;
  std::vector<DeviceView> devices;  // Those that it has used.
};

// Every process that the reader's namespace shows, in order.
std::vector<pid_t> list_processes();

// Nothing if it has no counters or has ended. The error is `Fault::usage` if it is not the reader's to look into, as
// most are not, and `Fault::system` if it has counters that cannot be read.
Result<std::optional<ProcessView>> read_process(pid_t process);

}  // namespace railyard::counters
