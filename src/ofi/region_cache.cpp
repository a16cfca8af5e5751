#include "ofi/region_cache.hpp"

#include <algorithm>

namespace railyard::ofi {

Result<Region*> RegionCache::acquire(const Range& range, Allocations allocations) {
  if (Region* shared = share(range, allocations)) return shared;
  auto region = domains_.register_range(range, range.gpu ? kGpuAccess : FI_WRITE | FI_REMOTE_WRITE);
  if (!region) return region.error();
  Region* const made = region->get();
  const std::lock_guard lock(mutex_);
  entries_.emplace(made->begin, Entry{std::move(*region), std::move(allocations)});
  return made;
}

Region* RegionCache::share(const Range& range, const Allocations& allocations) {
  if (!enabled_ || (range.gpu && allocations.empty())) return nullptr;
  const std::lock_guard lock(mutex_);
  auto [entry, end] = entries_.equal_range(reinterpret_cast<std::uintptr_t>(range.data));
  for (; entry != end; ++entry) {
    Region& region = *entry->second.region;
    // A dmabuf may map the memory for another path than an address does.
    if (region.size != range.size || region.on_gpu != range.gpu.has_value() ||
        region.by_dmabuf != range.dmabuf.has_value() || entry->second.allocations != allocations) {
      continue;
    }
    ++entry->second.references;
    ++region.hits;
    return &region;
  }
  return nullptr;
}

std::unique_ptr<Region> RegionCache::release(const Region& region) {
  const std::lock_guard lock(mutex_);
  const auto [first, end] = entries_.equal_range(region.begin);
  const auto entry = std::find_if(first, end, [&](const auto& one) { return one.second.region.get() == &region; });
  if (--entry->second.references > 0) return nullptr;
  return std::move(entries_.extract(entry).mapped().region);
}

std::string describe_use(const Region& region) {
  const std::string traffic = region.sent + region.received == 0
                                  ? "it carried nothing"
                                  : concat("sent ", region.sent, " and received ", region.received, " bytes");
  return concat("released ", region.size, " bytes of ", region.on_gpu ? "GPU" : "host", " memory at ",
                std::bit_cast<void*>(region.begin), region.by_dmabuf ? " (dmabuf)" : "", ": registrations ",
                region.hits + 1, ", cache hits ", region.hits, ", ", traffic);
}

}  // namespace railyard::ofi
