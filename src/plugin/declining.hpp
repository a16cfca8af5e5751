// Why there is no network to offer, and how loudly to say so.
#pragma once

#include <optional>
#include <string>
#include <system_error>

#include "base/result.hpp"
#include "base/settings.hpp"
#include "ofi/provider.hpp"

namespace railyard::plugin {

// Logs that the plugin cannot start, on standard error too. It ends the process where OFI_NCCL_REQUIRE_EFA says so,
// which by default is wherever a host with EFA would otherwise run on sockets.
Error refuse_to_start(const Error& error, const Settings& settings);

// For what the constructor of a thread has thrown.
Error no_thread(const std::system_error& error);

// For a provider with no device. That is quiet only on a host that was never meant to have EFA.
Error decline(const std::optional<std::string>& fi_provider, const ofi::Provider& provider, const Settings& settings);

// For a provider other than efa. It is quiet on a host that has no EFA device.
void warn_of_unused_efa(const std::optional<std::string>& fi_provider, const ofi::Provider& provider);

}  // namespace railyard::plugin
