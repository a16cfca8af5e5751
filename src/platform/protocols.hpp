// Keeps NCCL to the protocols whose order of bytes the network keeps. NCCL has no property for that, only NCCL_PROTO.
#pragma once

#include <optional>
#include <string>

#include "base/result.hpp"
#include "platform/nccl_variables.hpp"

namespace railyard::platform {

// What order a provider places the bytes of one write in. Each promises all that the one before it does.
enum class Ordering {
  none,
  words,  // An aligned 8-byte word's second half never shows before its first: enough for LL.
  lines,  // The same for an aligned 128-byte line's last word: enough for LL128.
};

// Whether FI_PROVIDER has this value because the user wants a certain provider, and not merely to exclude some.
bool names_a_provider(const std::optional<std::string>& fi_provider);

// As libfabric reads the list: in any letter case, and with spaces as part of a name.
bool may_be_efa(const std::optional<std::string>& fi_provider);

// Whether a value of NCCL_PROTO or NCCL_ALGO enables `name` for a collective. Nothing if it leaves that to NCCL.
std::optional<bool> enables(const std::optional<std::string>& value, const std::string& collective,
                            const std::string& name);

// What NCCL_PROTO must be set to, or nothing if it is safe as it is on every release of NCCL. An unsafe protocol that
// is merely left enabled is taken out. One that the user asks for by name is an error.
Result<std::optional<std::string>> safe_protocols(const std::optional<std::string>& given, Ordering ordering,
                                                  const std::string& provider);

// For a network that keeps no order. ncclSend takes LL wherever it has buffers for it, whatever NCCL_PROTO says.
Status check_sends_avoid_ll(const Lookup& variable, const std::string& provider);

// For NCCL 2.19 to 2.21. A collective that NCCL_ALGO and NCCL_PROTO leave nothing for falls back on Ring there, with
// every protocol.
Status check_ring_is_enabled(const Lookup& variable);

}  // namespace railyard::platform
