// What NCCL holds as a listener for one-sided operations, as the comm that it becomes, and as that comm's contexts.
#pragma once

#include <list>

#include "gpu/gdrcopy.hpp"
#include "plugin/process.hpp"

namespace railyard::plugin {

// Each has a context of the process, and so as a rule an engine, to itself. NCCL's own contexts cannot serve: 2.29 has
// one only for its first communicator, and 2.30 passes the network's to `connect`.
class RmaComm {
 public:
  static Result<std::unique_ptr<RmaComm>> listen(int device, std::byte* handle);

  // After a failure it is closed.
  Status connect(std::span<void* const> handles, std::uint32_t rank);
  Result<rma::Window*> register_window(ofi::Range range, int type, bool is_never_reset);
  Status deregister_window(const void* handle);
  Status close();

  std::shared_ptr<LockedEngine> engine;
  rma::Group* group = nullptr;  // Null once it is closed.
  bool is_listening = true;     // NCCL has yet to close it as a listener.
  bool is_connected = false;    // And as a comm.
  unsigned tests_in_vain = 0;

 private:
  struct Window : rma::Window {
    std::unique_ptr<ofi::Region> region;
    gpu::Mappings mappings;
    ofi::RegionCache::Allocations allocations;
    std::size_t references = 0;
  };

  Status connect_to_all(std::span<void* const> handles, std::uint32_t rank);
  Status release(Window& window);

  std::shared_ptr<Runtime> runtime_;
  ContextId context_ = 0;
  std::mutex mutex_;  // For the windows. It is taken before the engine's lock.
  std::list<Window> windows_;
};

}  // namespace railyard::plugin
