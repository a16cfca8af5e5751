#include "ofi/domains.hpp"

#include <sys/resource.h>

#include <mutex>

namespace railyard::ofi {

Status Domain::open(const Interface& interface, bool single_threaded) {
  name_ = interface.name;
  info_.reset(fi_dupinfo(interface.info.get()));
  if (!info_) throw std::bad_alloc();
  if (single_threaded) info_->domain_attr->threading = FI_THREAD_DOMAIN;
  int code = fi_fabric(info_->fabric_attr, fabric_.out(), nullptr);
  if (code == 0) code = fi_domain(fabric_.get(), info(), domain_.out(), nullptr);
  return code == 0 ? Status{} : failure("open a domain", code);
}

Status Domain::close() {
  Status status = domain_.close("a domain");
  status.also(fabric_.close("a fabric"));
  return status;
}

Error Domain::failure(const std::string& what, long code, const std::string& limit) const {
  std::string remedy = "FI_LOG_LEVEL=warn may say why";
  if (code == -FI_EMFILE) remedy = "Raise the limit on open files (ulimit -n)";
  if (code == -FI_ENOMEM) {
    rlimit locked{};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    remedy = concat("Check free memory, and the limit on locked memory, which is ",
                    locked.rlim_cur == RLIM_INFINITY ? "unlimited" : size_text(locked.rlim_cur),
                    " here: lift it with `ulimit -l unlimited`, or `--ulimit memlock=-1` for a container");
  }
  if (!limit.empty() && (code == -FI_ENOMEM || code == -FI_EINVAL || code == -FI_ENOSPC))
    remedy = concat(limit, ". ", remedy);
  return make_error(Fault::system, "cannot ", what, " on ", name_, ": ", describe_code(code), ". ", remedy);
}

Status Domains::open(std::span<const Interface* const> rails, const Quirks& quirks, bool sinks) {
  quirks_ = quirks;
  has_sinks_ = sinks;
  for (const Interface* interface : rails) {
    Status status = rails_.at(rail_count_).open(*interface, are_private(quirks));
    if (status && sinks) status = sinks_.at(rail_count_).open(*interface, true);
    if (!status) return status;
    ++rail_count_;
  }
  return {};
}

Status Domains::close() {
  Status status;
  for (Domain& domain : sinks_) status.also(domain.close());
  for (Domain& domain : rails_) status.also(domain.close());
  return status;
}

Result<std::unique_ptr<Region>> Domains::register_range(void* data, std::size_t size, std::uint64_t access) {
  auto region = std::make_unique<Region>();
  region->domains = this;
  region->begin = reinterpret_cast<std::uintptr_t>(data);
  region->size = size;
  region->remote_begin = (rails_[0].info()->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0 ? region->begin : 0;
  for (unsigned rail = 0; rail < rails() && size > 0; ++rail) {
    Status status = register_in(rails_[rail], region->registrations[rail], data, size, access);
    fid_mr* target = region->registrations[rail].get();
    if (status && has_sinks_ && (access & FI_REMOTE_WRITE) != 0) {
      const std::lock_guard lock(sink_lock_);
      status = register_in(sinks_[rail], region->sink_registrations[rail], data, size, access);
      target = region->sink_registrations[rail].get();
    }
    if (!status) {
      status.also(close(*region));
      return status.error();
    }
    region->descriptors[rail] = fi_mr_desc(region->registrations[rail].get());
    region->keys[rail] = fi_mr_key(target);
  }
  return region;
}

Status Domains::register_in(const Domain& domain, Owned<fid_mr>& registration, void* data, std::size_t size,
                            std::uint64_t access) {
  const std::uint64_t key = (domain.info()->domain_attr->mr_mode & FI_MR_PROV_KEY) != 0 ? 0 : next_key_++;
  const int code = fi_mr_reg(domain.get(), data, size, access, 0, key, 0, registration.out(), nullptr);
  if (code == 0) return {};
  return domain.failure(
      concat("register ", size, " bytes at ", data), code,
      quirks_.is_efa ? concat("The NIC holds ", domain.info()->domain_attr->mr_cnt, " registrations for all processes")
                     : "");
}

Status Domains::close(Region& region) {
  Status status;
  for (auto& registration : region.registrations) status.also(registration.close("a memory registration"));
  if (!has_sinks_) return status;
  const std::lock_guard lock(sink_lock_);
  for (auto& registration : region.sink_registrations) status.also(registration.close("a memory registration"));
  return status;
}

}  // namespace railyard::ofi
