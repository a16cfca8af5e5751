#include "ofi/domains.hpp"

namespace railyard::ofi {

void Region::swap_registrations(Region& other) {
  std::swap(descriptors, other.descriptors);
  std::swap(keys, other.keys);
  for (unsigned rail = 0; rail < wire::kMaxRails; ++rail) registrations[rail].swap(other.registrations[rail]);
}

Status Domains::open(const Provider& provider, std::span<const std::size_t> nics, bool threads) {
  if (threads) threads_ = std::make_unique<tcp::CopyThreads>();
  for (const std::size_t nic : nics) {
    const Interface& interface = provider.interfaces.at(nic);
    Status status = rails_.at(rail_count_).open(interface, provider.quirks);
    if (status && provider.quirks.is_direct) status = address_handles_.open(rail_count_, rails_[rail_count_]);
    if (status && threads) status = threads_->add_rail(interface, provider.quirks);
    if (!status) return status;
    ++rail_count_;
  }
  return {};
}

Status Domains::close() {
  Status status = address_handles_.close();
  if (threads_) status.also(threads_->close());
  for (Domain& domain : rails_) status.also(domain.close());
  return status;
}

Result<std::unique_ptr<Region>> Domains::register_range(const Range& range, std::uint64_t access) {
  auto region = std::make_unique<Region>();
  region->begin = reinterpret_cast<std::uintptr_t>(range.data);
  region->size = range.size;
  region->on_gpu = range.gpu.has_value();
  region->by_dmabuf = range.dmabuf.has_value();
  region->remote_begin = (rails_[0].info()->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0 ? region->begin : 0;
  for (unsigned rail = 0; rail < rails() && range.size > 0; ++rail) {
    Owned<fid_mr>& registration = region->registrations[rail];
    Status status = threads_ ? threads_->register_range(rail, range, access, registration)
                             : rails_[rail].register_range(range, access, registration);
    if (!status) {
      status.also(close(*region));
      return status.error();
    }
    if (!threads_) region->descriptors[rail] = fi_mr_desc(registration.get());
    region->keys[rail] = fi_mr_key(registration.get());
  }
  return region;
}

Status Domains::close(Region& region) {
  const auto lock = threads_ ? threads_->lock_registrations() : std::unique_lock<Spinlock>();
  Status status;
  for (auto& registration : region.registrations) status.also(registration.close("a memory registration"));
  return status;
}

}  // namespace railyard::ofi
