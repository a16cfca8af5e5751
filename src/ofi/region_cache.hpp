// Shares one registration between all who register the same range.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "ofi/domains.hpp"

namespace railyard::ofi {

// Only an identical range is a hit. NCCL says nothing when it frees memory, so a wider registration that lived on for
// the sake of a part could be handed out for pages that have since been replaced. Here each holder vouches for it all.
class RegionCache {
 public:
  RegionCache(Domains& domains, bool enabled) : domains_(domains), enabled_(enabled) {}

  Result<Region*> acquire(void* data, std::size_t size);

  // Returns the region if that was its last reference. The caller closes it once no transfer uses it.
  std::unique_ptr<Region> release(const Region& region);

 private:
  struct Entry {
    std::unique_ptr<Region> region;
    std::size_t references;
  };

  Domains& domains_;
  const bool enabled_;
  std::mutex mutex_;
  std::multimap<std::pair<std::uintptr_t, std::size_t>, Entry> entries_;
};

}  // namespace railyard::ofi
