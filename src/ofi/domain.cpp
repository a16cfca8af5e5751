#include "ofi/domain.hpp"

#include <sys/resource.h>
#include <unistd.h>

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

Status Domain::open(const Interface& interface, const Quirks& quirks) {
  quirks_ = quirks;
  name_ = interface.name;
  info_.reset(fi_dupinfo(interface.info.get()));
  if (!info_) throw std::bad_alloc();
  // Each user has domains of its own on tcp, and a lock for them.
  if (quirks.is_tcp) info_->domain_attr->threading = FI_THREAD_DOMAIN;
  if (quirks.is_efa) limit_efa_depths(*info_);
  // An engine's lock covers a completion queue and its endpoints, so efa-direct need lock neither. The efa fabric
  // must: its endpoints share lists in the domain, which some releases guard only under FI_THREAD_SAFE.
  if (quirks.is_direct) {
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

Error Domain::failure(const std::string& what, long code, const std::string& efa_limit) const {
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
  if (quirks_.is_efa && !efa_limit.empty() && (code == -FI_ENOMEM || code == -FI_EINVAL || code == -FI_ENOSPC))
    remedy = fmt::format("{}. {}", efa_limit, remedy);
  return make_error(Fault::system, "cannot {} on {}: {}. {}", what, name_, describe_code(code), remedy);
}

Status Domain::register_range(const Range& range, std::uint64_t access, Owned<fid_mr>& registration) {
  const std::uint64_t key = (info_->domain_attr->mr_mode & FI_MR_PROV_KEY) != 0 ? 0 : next_key_++;
  const int code = range.gpu ? register_on_gpu(get(), range, access, registration.out())
                             : fi_mr_reg(get(), range.data, range.size, access, 0, key, 0, registration.out(), nullptr);
  if (code == 0) return {};
  const std::string what =
      fmt::format("register {} bytes {}at {}", range.size, range.gpu ? "of GPU memory " : "", range.data);
  if (range.gpu && code != -FI_ENOMEM) {
    return make_error(Fault::system, "cannot {} on {}: {}{}", what, name_, describe_code(code),
                      range.dmabuf ? ". The dmabuf must cover them, at an offset that is aligned as their address is. "
                                     "OFI_NCCL_DISABLE_DMABUF=1 registers by address instead"
                                   : ". They must all be allocated, and the EFA driver must be the one of AWS's "
                                     "installer, which can pin GPU memory");
  }
  return failure(what, code,
                 fmt::format("The NIC holds {} registrations for all processes", info_->domain_attr->mr_cnt));
}

}  // namespace railyard::ofi
