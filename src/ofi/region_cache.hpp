// Shares one registration between all who register the same memory, and tells what each was good for.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "ofi/domains.hpp"

namespace railyard::ofi {

// Only an identical range is a hit. NCCL says nothing when it frees memory, so a wider registration that lived on for
// the sake of a part could be handed out for pages that have since been replaced. Here each holder vouches for it all.
// A CUDA graph can hold a registration past the memory's end, so GPU memory must also be the same allocations.
class RegionCache {
 public:
  using Allocations = std::vector<std::uint64_t>;

  RegionCache(Domains& domains, bool enabled) : domains_(domains), enabled_(enabled) {}

  // GPU memory whose `allocations` are unknown is never shared.
  Result<Region*> acquire(const Range& range, Allocations allocations);

  // Returns the region if that was its last reference. The caller closes it once no transfer uses it.
  std::unique_ptr<Region> release(const Region& region);

 private:
  struct Entry {
    std::unique_ptr<Region> region;
    Allocations allocations;
    std::size_t references = 1;
  };

  Region* share(const Range& range, const Allocations& allocations);

  Domains& domains_;
  const bool enabled_;
  std::mutex mutex_;  // Never held while the NIC pins memory, which can take seconds.
  std::unordered_multimap<std::uintptr_t, Entry> entries_;  // By first address.
};

// What a region was used for, as a line of the log.
std::string describe_use(const Region& region);

}  // namespace railyard::ofi
