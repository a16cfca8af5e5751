#include "ofi/domains.hpp"

namespace railyard::ofi {

Status Region::close() {
  Status status;
  for (auto& registration : registrations) status.also(registration.close("a memory registration"));
  return status;
}

Result<std::unique_ptr<Domains>> Domains::open(std::span<const Interface* const> rails, const Quirks& quirks) {
  auto domains = std::make_unique<Domains>();
  domains->quirks_ = quirks;
  for (const Interface* interface : rails) {
    const unsigned number = domains->rail_count_++;
    Rail& rail = domains->rails_.at(number);
    rail.info.reset(fi_dupinfo(interface->info.get()));
    if (!rail.info) throw std::bad_alloc();
    if (are_private(quirks)) rail.info->domain_attr->threading = FI_THREAD_DOMAIN;
    int code = fi_fabric(rail.info->fabric_attr, rail.fabric.out(), nullptr);
    if (code == 0) code = fi_domain(rail.fabric.get(), rail.info.get(), rail.domain.out(), nullptr);
    if (code != 0) return domains->failure(number, "open a domain", code);
  }
  return domains;
}

Status Domains::close() {
  Status status;
  for (Rail& rail : rails_) {
    status.also(rail.domain.close("a domain"));
    status.also(rail.fabric.close("a fabric"));
  }
  return status;
}

Result<std::unique_ptr<Region>> Domains::register_range(void* data, std::size_t size, std::uint64_t access) {
  auto region = std::make_unique<Region>();
  region->domains = this;
  region->begin = reinterpret_cast<std::uintptr_t>(data);
  region->size = size;
  region->remote_begin = (info(0)->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0 ? region->begin : 0;
  for (unsigned rail = 0; rail < rails() && size > 0; ++rail) {
    auto& registration = region->registrations[rail];
    const std::uint64_t key = (info(rail)->domain_attr->mr_mode & FI_MR_PROV_KEY) != 0 ? 0 : next_key_++;
    const int code = fi_mr_reg(domain(rail), data, size, access, 0, key, 0, registration.out(), nullptr);
    if (code != 0) return failure(rail, concat("register ", size, " bytes at ", data), code);
    region->descriptors[rail] = fi_mr_desc(registration.get());
    region->keys[rail] = fi_mr_key(registration.get());
  }
  return region;
}

Error Domains::failure(unsigned rail, const std::string& what, long code) const {
  const char* remedy = code == -FI_EMFILE   ? "Raise the limit on open files (ulimit -n)"
                       : code == -FI_ENOMEM ? "Check free memory and the limit on locked memory (ulimit -l)"
                                            : "FI_LOG_LEVEL=warn may say why";
  return make_error(Fault::system, "cannot ", what, " on ", info(rail)->domain_attr->name, ": ", describe_code(code),
                    ". ", remedy);
}

}  // namespace railyard::ofi
