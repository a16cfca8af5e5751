// An engine on libfabric, with the lock that lets NCCL's threads and our helper share it, and the waits of closing.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/spinlock.hpp"
#include "engine/engine.hpp"
#include "ofi/ofi_fabric.hpp"
#include "ofi/region_cache.hpp"
#include "plugin/discovery.hpp"

extern template class railyard::Engine<railyard::ofi::OfiFabric>;

namespace railyard::plugin {

using Engine = railyard::Engine<ofi::OfiFabric>;

class LockedEngine {
 public:
  // The engine, for as long as this lives.
  class Access {
   public:
    explicit Access(LockedEngine& owner) : owner_(owner), lock_(owner.lock_) {
      if (owner.signals_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        owner.take_signals();
      }
    }
    const LockedEngine& owner() const { return owner_; }
    Engine* operator->() const { return &*owner_.engine_; }
    Engine& operator*() const { return *owner_.engine_; }

   private:
    LockedEngine& owner_;
    std::lock_guard<Spinlock> lock_;
  };

  // The longest that closing a comm or releasing memory waits for peers.
  static constexpr transport::Time kCloseWait = std::chrono::milliseconds(500);

  LockedEngine(std::shared_ptr<ofi::Domains> domains, bool caches);
  // It fills in the rest of `config` from the settings.
  Status open(const Host& host, transport::Config config);
  // Releases all that is the engine's alone. It must have been shut down, and have drained.
  Status close();
  // Whether the endpoints of an engine that was shut down can be closed now. Each call makes progress towards that.
  bool has_drained();

  Access access() { return Access(*this); }
  ofi::Domains& domains() { return *domains_; }
  Spinlock& lock() { return lock_; }
  bool owns(const ofi::Region& region) const { return region.cache == &cache_; }
  // The device's name for NVTX ranges, or null if none are made.
  const char* traced_as() const { return traced_as_; }
  // A forked child sees its parent's engines, and must leave them alone.
  bool is_inherited() const;

  // Calls `connect` under the lock, with the slow part of reaching the handle's peer done outside it.
  void reach(const wire::Handle& handle, const std::function<void(Engine&)>& connect);
  // Does that part for one peer whose hello is waiting, or undoes it for a few that have gone.
  void tend_addresses();

  Result<ofi::Region*> acquire_region(const ofi::Range& range, ofi::RegionCache::Allocations allocations,
                                      ofi::RegionCache::Communicator communicator);
  // Drops a reference. After the last one, nothing touches the region's memory. If others remain, nothing does so for
  // `leaver`, the connection that now has none, if there is one.
  Status release_region(const ofi::Region& region, transport::Connection* leaver);

  // Ends a connection. For a bounded time, waits for the peer to confirm its sends and stop its writes.
  Status end_connection(transport::Connection& connection);
  // Afterwards nothing touches any memory for it.
  Status release_connection(transport::Connection& connection);

  using Condition = std::function<bool(Engine&)>;
  // Polls until `done` holds, or else until `deadline`.
  bool poll_until(transport::Time deadline, const Condition& done);
  // The same for a close. An abort closes connections one after another, so all such waits draw on one allowance.
  bool wait_for_peers(const Condition& done);

  // A connection was made. Its peer may soon need quick answers, and waiting for it may be worth while again.
  void note_connection();

  // For the helper. Asks for a tick if `tick`, and does the work itself if nobody has come since its last call.
  // Returns whether it should come again soon.
  bool attend(bool tick);

 private:
  enum Signal : unsigned { unattended = 1, tick_due = 2 };

  void take_signals();
  static void pause(transport::Time waited);
  Status stop_transfers(const Condition& have_stopped);
  Status renew(const transport::Memory& memory);
  Status fence_if_draining();
  void note_address_work();
  std::unique_lock<Spinlock> lock_private_domains();

  Spinlock lock_;
  std::atomic<unsigned> signals_{0};
  std::atomic<bool> has_new_work_{false};
  std::atomic<bool> has_address_work_{false};
  const std::shared_ptr<ofi::Domains> domains_;
  const char* traced_as_ = nullptr;
  ofi::OfiFabric fabric_;
  std::optional<Engine> engine_;
  ofi::RegionCache cache_;
  std::mutex release_mutex_;  // While it is held no region is freed. It is taken before the lock.
  const pid_t process_;
  transport::Time wait_left_ = kCloseWait;
  bool was_used_ = false;  // Since the helper last made a tick. Only it touches this.
  transport::Time last_wait_{};
};

}  // namespace railyard::plugin
