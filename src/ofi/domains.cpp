#include "ofi/domains.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <mutex>

#include "ofi/queue_sizes.hpp"

namespace railyard::ofi {
namespace {

rlim_t limit_of(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

// libfabric 1.20 added dmabufs and lengthened the attributes. Older headers have neither.
int register_on_gpu(fid_domain* domain, const Range& range, std::uint64_t access, fid_mr** out) {
  constexpr std::uint64_t kByDmabuf = std::uint64_t{1} << 40;
  struct {
    fi_mr_attr known;
    std::array<std::uint64_t, 8> later;
  } attributes{};
  struct {
    int descriptor;
    std::uint64_t offset;
    std::size_t size;
    std::uintptr_t base;
  } dmabuf{};
  const iovec by_address{range.data, range.size};
  attributes.known.mr_iov = &by_address;
  attributes.known.iov_count = 1;
  attributes.known.access = access;
  attributes.known.iface = FI_HMEM_CUDA;
  attributes.known.device.cuda = *range.gpu;
  if (!range.dmabuf) return fi_mr_regattr(domain, &attributes.known, 0, out);

  // A dmabuf is whole pages, and the kernel wants the offset to lie within its page as the address does. NCCL gives 0
  // for one that starts with the page of `data`.
  const auto address = reinterpret_cast<std::uintptr_t>(range.data);
  const std::uint64_t offset = range.dmabuf->offset != 0 ? range.dmabuf->offset : address % getpagesize();
  dmabuf = {range.dmabuf->descriptor, offset, range.size, address - offset};
  attributes.known.mr_iov = reinterpret_cast<const iovec*>(&dmabuf);
  return fi_mr_regattr(domain, &attributes.known, kByDmabuf, out);
}

}  // namespace

Status Domain::open(const Interface& interface, bool single_threaded) {
  name_ = interface.name;
  info_.reset(fi_dupinfo(interface.info.get()));
  if (!info_) throw std::bad_alloc();
  if (single_threaded) info_->domain_attr->threading = FI_THREAD_DOMAIN;
  if (std::string_view(info_->fabric_attr->prov_name) == "efa") limit_efa_depths(*info_);
  // An engine's lock covers a completion queue and its endpoints, so efa-direct need lock neither. The efa fabric
  // must: its endpoints share lists in the domain, which some releases guard only under FI_THREAD_SAFE.
  if (std::string_view(info_->fabric_attr->name) == "efa-direct") {
    constexpr int kControlUnified = 3;  // FI_PROGRESS_CONTROL_UNIFIED, which older headers lack.
    info_->domain_attr->threading = FI_THREAD_COMPLETION;
    info_->domain_attr->control_progress = static_cast<fi_progress>(kControlUnified);
  }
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
  if (code == -FI_EMFILE) {
    remedy = fmt::format(
        "The limit on open files is {} here: raise it with `ulimit -n`, or `--ulimit nofile` for a container",
        limit_of(RLIMIT_NOFILE));
  }
  if (code == -FI_ENOMEM) {
    const rlim_t locked = limit_of(RLIMIT_MEMLOCK);
    remedy = fmt::format(
        "Check free memory, and the limit on locked memory, which is {} here: lift it with `ulimit -l unlimited`, or "
        "`--ulimit memlock=-1` for a container",
        locked == RLIM_INFINITY ? "unlimited" : size_text(locked));
  }
  if (!limit.empty() && (code == -FI_ENOMEM || code == -FI_EINVAL || code == -FI_ENOSPC))
    remedy = fmt::format("{}. {}", limit, remedy);
  return make_error(Fault::system, "cannot {} on {}: {}. {}", what, name_, describe_code(code), remedy);
}

void Region::swap_registrations(Region& other) {
  std::swap(descriptors, other.descriptors);
  std::swap(keys, other.keys);
  for (unsigned rail = 0; rail < wire::kMaxRails; ++rail) {
    registrations[rail].swap(other.registrations[rail]);
    sink_registrations[rail].swap(other.sink_registrations[rail]);
  }
}

Status Domains::open(std::span<const Interface* const> rails, const Quirks& quirks, bool threads) {
  quirks_ = quirks;
  has_threads_ = threads;
  for (const Interface* interface : rails) {
    Status status = rails_.at(rail_count_).open(*interface, are_private(quirks));
    if (status && quirks.is_direct) status = address_handles_.open(rail_count_, rails_[rail_count_]);
    if (status && threads) status = sinks_.at(rail_count_).open(*interface, true);
    if (status && threads) status = couriers_.at(rail_count_).open(*interface, true);
    if (!status) return status;
    ++rail_count_;
  }
  return {};
}

Status Domains::close() {
  Status status = address_handles_.close();
  for (Domain& domain : couriers_) status.also(domain.close());
  for (Domain& domain : sinks_) status.also(domain.close());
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
    Status status = register_in(rails_[rail], region->registrations[rail], range, access);
    fid_mr* target = region->registrations[rail].get();
    if (status && has_threads_ && (access & FI_REMOTE_WRITE) != 0) {
      const std::lock_guard lock(sink_lock_);
      status = register_in(sinks_[rail], region->sink_registrations[rail], range, access);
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

Status Domains::register_in(const Domain& domain, Owned<fid_mr>& registration, const Range& range,
                            std::uint64_t access) {
  const std::uint64_t key = (domain.info()->domain_attr->mr_mode & FI_MR_PROV_KEY) != 0 ? 0 : next_key_++;
  const int code =
      range.gpu ? register_on_gpu(domain.get(), range, access, registration.out())
                : fi_mr_reg(domain.get(), range.data, range.size, access, 0, key, 0, registration.out(), nullptr);
  if (code == 0) return {};
  const std::string what =
      fmt::format("register {} bytes {}at {}", range.size, range.gpu ? "of GPU memory " : "", range.data);
  if (range.gpu && code != -FI_ENOMEM) {
    return make_error(Fault::system, "cannot {} on {}: {}{}", what, domain.name(), describe_code(code),
                      range.dmabuf ? ". The dmabuf must cover them, at an offset that is aligned as their address is. "
                                     "OFI_NCCL_DISABLE_DMABUF=1 registers by address instead"
                                   : ". They must all be allocated, and the EFA driver must be the one of AWS's "
                                     "installer, which can pin GPU memory");
  }
  return domain.failure(what, code,
                        quirks_.is_efa ? fmt::format("The NIC holds {} registrations for all processes",
                                                     domain.info()->domain_attr->mr_cnt)
                                       : "");
}

Status Domains::close(Region& region) {
  Status status;
  for (auto& registration : region.registrations) status.also(registration.close("a memory registration"));
  if (!has_threads_) return status;
  const std::lock_guard lock(sink_lock_);
  for (auto& registration : region.sink_registrations) status.also(registration.close("a memory registration"));
  return status;
}

}  // namespace railyard::ofi
