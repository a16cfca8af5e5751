#include "ofi/region_cache.hpp"

namespace railyard::ofi {

Result<Region*> RegionCache::acquire(void* data, std::size_t size) {
  const std::lock_guard lock(mutex_);
  const std::pair range(reinterpret_cast<std::uintptr_t>(data), size);
  auto entry = enabled_ ? entries_.find(range) : entries_.end();
  if (entry == entries_.end()) {
    auto region = domains_.register_range(data, size, FI_WRITE | FI_REMOTE_WRITE);
    if (!region) return region.error();
    entry = entries_.emplace(range, Entry{std::move(*region), 0});
  }
  ++entry->second.references;
  return entry->second.region.get();
}

std::unique_ptr<Region> RegionCache::release(const Region& region) {
  const std::lock_guard lock(mutex_);
  auto entry = entries_.lower_bound({region.begin, region.size});
  while (entry->second.region.get() != &region) ++entry;
  if (--entry->second.references > 0) return nullptr;
  return std::move(entries_.extract(entry).mapped().region);
}

}  // namespace railyard::ofi
