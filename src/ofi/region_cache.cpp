#include "ofi/region_cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace railyard::ofi {
namespace {

std::uint64_t access_for(const Range& range) {
  return range.gpu ? kGpuAccess : FI_WRITE | FI_REMOTE_WRITE | FI_SEND | FI_RECV;
}

}  // namespace

RegionCache::Entry::Entry(std::unique_ptr<Region> made, const Range& of, Allocations behind, Communicator owner)
    : region(std::move(made)), range(of), allocations(std::move(behind)), communicator(std::move(owner)) {
  if (range.dmabuf) range.dmabuf->descriptor = -1;
}

RegionCache::Entry::~Entry() {
  if (range.dmabuf && range.dmabuf->descriptor >= 0) close(range.dmabuf->descriptor);
}

Result<Region*> RegionCache::acquire(const Range& range, Allocations allocations, Communicator communicator) {
  if (Region* shared = share(range, allocations, communicator)) return shared;
  auto region = domains_.register_range(range, access_for(range));
  if (!region) return region.error();
  Region* const made = region->get();
  made->cache = this;
  const std::lock_guard lock(mutex_);
  entries_.emplace(std::piecewise_construct, std::tuple(made->begin),
                   std::tuple(std::move(*region), range, std::move(allocations), communicator));
  return made;
}

Region* RegionCache::share(const Range& range, const Allocations& allocations, Communicator communicator) {
  if (!enabled_ || (range.gpu && allocations.empty())) return nullptr;
  const std::lock_guard lock(mutex_);
  for (auto [next, end] = entries_.equal_range(reinterpret_cast<std::uintptr_t>(range.data)); next != end; ++next) {
    Entry& entry = next->second;
    Region& region = *entry.region;
    // A dmabuf may map the memory for another path than an address does.
    if (!entry.is_usable || entry.communicator != communicator || region.size != range.size ||
        region.on_gpu != range.gpu.has_value() || region.by_dmabuf != range.dmabuf.has_value() ||
        entry.allocations != allocations) {
      continue;
    }
    // The caller closes its descriptor, and `renew` needs one.
    if (std::optional<Dmabuf>& kept = entry.range.dmabuf; kept && kept->descriptor < 0) {
      kept = {fcntl(range.dmabuf->descriptor, F_DUPFD_CLOEXEC, 0), range.dmabuf->offset};
      if (kept->descriptor < 0) return nullptr;
    }
    ++entry.references;
    ++region.hits;
    return &region;
  }
  return nullptr;
}

RegionCache::Entries::iterator RegionCache::find(const transport::Memory& memory) {
  const auto [first, end] = entries_.equal_range(memory.begin);
  return std::find_if(first, end, [&](const auto& one) { return one.second.region.get() == &memory; });
}

RegionCache::Entry& RegionCache::entry_of(const transport::Memory& memory) {
  const std::lock_guard lock(mutex_);
  return find(memory)->second;
}

std::unique_ptr<Region> RegionCache::release(const Region& region) {
  const std::lock_guard lock(mutex_);
  const auto entry = find(region);
  if (--entry->second.references > 0) return nullptr;
  return std::move(entries_.extract(entry).mapped().region);
}

std::unique_ptr<Region> RegionCache::register_again(Entry& entry, Status& status) {
  std::unique_lock lock(mutex_);
  const Range range = entry.range;
  lock.unlock();
  auto region = domains_.register_range(range, access_for(range));
  if (region) return std::move(*region);
  status = region.error();
  lock.lock();
  entry.is_usable = false;
  auto none = std::make_unique<Region>();
  none->keys.fill(FI_KEY_NOTAVAIL);
  return none;
}

Status RegionCache::close_all() {
  const std::lock_guard lock(mutex_);
  Status status;
  for (auto& [begin, entry] : entries_) {
    entry.is_usable = false;
    status.also(domains_.close(*entry.region));
  }
  return status;
}

std::string describe_use(const Region& region) {
  const std::string traffic = region.sent + region.received == 0
                                  ? "it carried nothing"
                                  : fmt::format("sent {} and received {} bytes", region.sent, region.received);
  return fmt::format("released {} bytes of {} memory at {}{}: registrations {}, cache hits {}, {}", region.size,
                     region.on_gpu ? "GPU" : "host", std::bit_cast<void*>(region.begin),
                     region.by_dmabuf ? " (dmabuf)" : "", region.hits + 1, region.hits, traffic);
}

}  // namespace railyard::ofi
