// What the first `init` finds out: the settings, the provider and the devices.
#pragma once

#include <memory>
#include <vector>

#include "base/result.hpp"
#include "base/settings.hpp"
#include "nccl/net.hpp"
#include "ofi/provider.hpp"
#include "platform/devices.hpp"
#include "tuner/selection.hpp"

namespace railyard::plugin {

class NcclSettings;

struct Host {
  Settings settings;
  ofi::Provider provider;
  std::string name;
  std::vector<platform::DevicePlan> devices;  // Their rails are positions among the provider's interfaces.
  std::shared_ptr<const tuner::Selection> tuning;
  std::shared_ptr<NcclSettings> nccl{};
  platform::Instance instance{};
  bool copies_in_threads = false;
  int pointer_kinds = nccl::kPointerHost;  // Those that can be registered, as NCCL is told.
  Status one_sided{};                      // Whether one-sided operations are offered.
};

std::vector<platform::Nic> nics_of(const ofi::Provider& provider);
// Each once, in the order of the devices and their rails.
std::vector<std::size_t> nics_in_use(const Host& host);
// Whether libfabric emulates writes on a type that has them, and the user has not accepted that.
bool lacks_native_writes(const Host& host);

// How one-sided operations add signals to GPU memory, as a sentence.
std::string describe_signals();

// Also logs what it found. A failure has been logged as loudly as it deserves.
Result<Host> discover();

}  // namespace railyard::plugin
