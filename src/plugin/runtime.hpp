// All that exists between the first `init` and the last `finalize`, and the calls of NCCL's service threads on it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "plugin/comm.hpp"
#include "plugin/discovery.hpp"
#include "plugin/engine_set.hpp"

namespace railyard::plugin {

class Runtime {
 public:
  // What it throws has been logged as a failure to start.
  explicit Runtime(Host host);

  const Host& host() const { return host_; }
  EngineSet& engines() { return engines_; }
  Status check_device(int device) const;

  Result<Comm*> listen(ContextId context, int device, std::byte* handle);
  // These two give null until the connection is made.
  Result<Comm*> connect(ContextId context, int device, const std::byte* handle);
  Result<Comm*> accept(Comm& listener);

  // Checks a range that NCCL gives as of a pointer type, and fills in where it is.
  Result<ofi::RegionCache::Allocations> locate(ofi::Range& range, int type) const;
  Result<ofi::Region*> register_memory(Comm& comm, ofi::Range range, int type);
  Status deregister_memory(Comm& comm, ofi::Region* region);

  // These release all that they can, and report all that they could not.
  Status close(Comm& comm);
  Status close_context(ContextId context);

  const std::shared_ptr<rma::Claims> claims = std::make_shared<rma::Claims>();

 private:
  using Attempt = std::pair<ContextId, std::uint64_t>;  // The second is the listener's id.

  template <class Start>
  Result<Comm*> open_comm(Comm::Kind kind, ContextId context, int device, Start start);
  Comm& keep(Comm comm);
  Error abandon(Comm& comm, const Error& why);

  const Host host_;
  EngineSet engines_;
  std::mutex mutex_;  // For the maps below, and the regions of each comm.
  std::map<const Comm*, std::unique_ptr<Comm>> comms_;
  std::map<Attempt, Comm*> connecting_;
};

}  // namespace railyard::plugin
