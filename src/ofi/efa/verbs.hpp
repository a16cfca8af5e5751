// The efa provider lists the verbs devices once in a process, and gives up all of them if one cannot be opened. Before
// libfabric 2.2 it also does if one is another maker's. Neither it nor rdma-core has a setting to skip a device.
//
// So this library defines ibv_get_device_list. The loader binds libfabric to that wherever it loads libfabric for this
// library's sake, and the program has not made libibverbs global.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

namespace railyard::ofi::efa {

// A function of rdma-core in that version of its interface, or null. It is never this library's own.
void* find_verbs_function(const char* name, const char* version);
template <class Function>
Function* verbs_function(const char* name, const char* version = "IBVERBS_1.1") {
  return reinterpret_cast<Function*>(find_verbs_function(name, version));
}

// The start of an ibv_context.
struct VerbsContext {
  void* device;
  std::array<void*, 32> operations;
  int commands;
  int events;
};

// Null, with errno set, if it cannot be opened.
std::shared_ptr<VerbsContext> open_verbs_device(std::string_view name);

// While it lives, libfabric is shown on this thread only the EFA devices that can be opened, if there are any.
class VerbsFilter {
 public:
  VerbsFilter();
  VerbsFilter(const VerbsFilter&) = delete;
  VerbsFilter& operator=(const VerbsFilter&) = delete;
  ~VerbsFilter();
};

// A device that libfabric was shown all the same and must have failed on, with the remedy.
std::optional<std::string> unfiltered_device();

}  // namespace railyard::ofi::efa
