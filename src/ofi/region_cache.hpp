// Shares one registration between a communicator's connections that register the same memory, and tells what each was
// good for.
#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ofi/domains.hpp"

namespace railyard::ofi {

// Only an identical range is a hit. NCCL says nothing when it frees memory, so a wider registration that lived on for
// the sake of a part could be handed out for pages that have since been replaced. Here each holder vouches for it all.
// A CUDA graph can hold a registration past the memory's end, so GPU memory must also be the same allocations.
//
// Communicators never share: an abort may have to close a registration to stop a late write, which fails all that is
// under way in it.
class RegionCache {
 public:
  using Allocations = std::vector<std::uint64_t>;
  // A context, and where NCCL's ABI has none, the thread that made the connection.
  using Communicator = std::pair<std::uintptr_t, std::thread::id>;

  RegionCache(Domains& domains, bool enabled) : domains_(domains), enabled_(enabled) {}

  // GPU memory whose `allocations` are unknown is never shared.
  Result<Region*> acquire(const Range& range, Allocations allocations, Communicator communicator);

  // Returns the region if that was its last reference. The caller closes it once no transfer uses it.
  std::unique_ptr<Region> release(const Region& region);

  // Closes the region's registrations and gives it new ones, with other keys. `change(swap)` must call `swap` at a
  // moment when nobody reads them. If there can be no new ones, the region is left with keys that open nothing.
  template <class Change>
  Status renew(const transport::Memory& memory, Change change) {
    Entry& entry = entry_of(memory);
    Status status;
    const std::unique_ptr<Region> other = register_again(entry, status);
    change([&] { entry.region->swap_registrations(*other); });
    status.also(domains_.close(*other));
    return status;
  }

  // Closes every registration. The regions stay until they are released.
  Status close_all();

 private:
  struct Entry {
    Entry(std::unique_ptr<Region> made, const Range& of, Allocations behind, Communicator owner);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    std::unique_ptr<Region> region;
    Range range;  // Its dmabuf's descriptor is our own copy once it is shared, and -1 until then.
    Allocations allocations;
    Communicator communicator;
    std::size_t references = 1;
    bool is_usable = true;
  };
  using Entries = std::unordered_multimap<std::uintptr_t, Entry>;  // By first address.

  Region* share(const Range& range, const Allocations& allocations, Communicator communicator);
  Entries::iterator find(const transport::Memory& memory);
  Entry& entry_of(const transport::Memory& memory);
  std::unique_ptr<Region> register_again(Entry& entry, Status& status);

  Domains& domains_;
  const bool enabled_;
  std::mutex mutex_;  // Never held while the NIC pins memory, which can take seconds.
  Entries entries_;
};

// What a region was used for, as a line of the log.
std::string describe_use(const Region& region);

}  // namespace railyard::ofi
