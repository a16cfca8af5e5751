#include "ofi/efa/verbs.hpp"

#include <dlfcn.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>

#include "base/log.hpp"
#include "base/text.hpp"
#include "platform/sysfs.hpp"

namespace railyard::ofi::efa {
namespace {

using platform::VerbsDevice;

thread_local bool is_filtering = false;
std::atomic<bool> has_filtered = false;

std::string why_unusable(const VerbsDevice& device) {
  return device.open_error != 0
             ? fmt::format("{} cannot be opened ({}: {})", device.name, device.file, describe_errno(device.open_error))
             : device.name + " is not EFA";
}

// What is taken out of the list keeps a reference, to a record that libibverbs holds for the whole process anyway.
int keep_usable(void** list, int count) {
  const std::vector<VerbsDevice> devices = platform::verbs_devices();
  auto* const name_of = verbs_function<const char*(void*)>("ibv_get_device_name");
  if (name_of == nullptr || std::ranges::none_of(devices, &VerbsDevice::is_usable_efa)) return count;
  void** const end = std::remove_if(list, list + count, [&](void* listed) {
    const auto device = std::ranges::find(devices, name_of(listed), &VerbsDevice::name);
    if (device == devices.end() || device->is_usable_efa()) return false;
    const std::string text = why_unusable(*device) + ", so it is left out";
    device->is_efa ? log::alert(text) : log::info(text);
    return true;
  });
  *end = nullptr;
  has_filtered = true;
  return static_cast<int>(end - list);
}

}  // namespace

// A provider that is a library of its own may not be loaded yet.
void* find_verbs_function(const char* name, const char* version) {
  if (void* function = dlvsym(RTLD_NEXT, name, version)) return function;
  void* const library = dlopen(std::string_view(name).starts_with("efa") ? "libefa.so.1" : "libibverbs.so.1", RTLD_NOW);
  return library == nullptr ? nullptr : dlvsym(library, name, version);
}

std::shared_ptr<VerbsContext> open_verbs_device(std::string_view name) {
  int count = 0;
  const std::unique_ptr<void*, void (*)(void**)> list(verbs_function<void**(int*)>("ibv_get_device_list")(&count),
                                                      verbs_function<void(void**)>("ibv_free_device_list"));
  errno = ENODEV;
  for (void* device : std::span(list.get(), count)) {
    if (verbs_function<const char*(void*)>("ibv_get_device_name")(device) != name) continue;
    if (VerbsContext* context = verbs_function<VerbsContext*(void*)>("ibv_open_device")(device))
      return {context, verbs_function<int(VerbsContext*)>("ibv_close_device")};
  }
  return nullptr;
}

VerbsFilter::VerbsFilter() { is_filtering = true; }
VerbsFilter::~VerbsFilter() { is_filtering = false; }

std::optional<std::string> unfiltered_device() {
  if (has_filtered) return std::nullopt;
  const std::vector<VerbsDevice> devices = platform::verbs_devices();
  const bool skips_other_makers = fi_version() >= FI_VERSION(2, 2);
  const auto device = std::ranges::find_if(
      devices, [&](const VerbsDevice& one) { return one.open_error != 0 || (!one.is_efa && !skips_other_makers); });
  if (device == devices.end()) return std::nullopt;
  return fmt::format(
      "the verbs device {}, and libfabric then gives up all EFA devices. {}{}", why_unusable(*device),
      device->open_error != 0 ? "Let this user or container open that file" : "Use libfabric 2.2 or later",
      device->is_efa ? "" : fmt::format(", or keep {} out of the container", device->file));
}

}  // namespace railyard::ofi::efa

extern "C" [[gnu::visibility("default")]] void** ibv_get_device_list(int* count) {
  using namespace railyard::ofi::efa;
  auto* const list_all = verbs_function<void**(int*)>("ibv_get_device_list");
  int listed = 0;
  if (list_all == nullptr) errno = ENOSYS;
  void** const list = list_all == nullptr ? nullptr : list_all(&listed);
  try {
    if (list != nullptr && is_filtering) listed = keep_usable(list, listed);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "railyard: cannot look at the verbs devices: %s\n", error.what());
  }
  if (count != nullptr) *count = listed;
  return list;
}
