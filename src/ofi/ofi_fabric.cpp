#include "ofi/ofi_fabric.hpp"

#include <rdma/fi_cm.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "wire/handle.hpp"
#include "wire/immediate.hpp"

namespace railyard::ofi {
namespace {

// An address as libfabric takes it: ours, and zeros up to whatever length the provider reads.
using FullAddress = std::array<std::byte, 128>;

FullAddress widen(const wire::Address& address) {
  FullAddress full{};
  std::ranges::copy(address, full.begin());
  return full;
}

std::uint32_t fabric_id(const fi_info& info, const Quirks& quirks) {
  // On IP a fabric's name is its subnet, which need not be the peer's.
  const bool on_ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6;
  const std::string name = concat(quirks.is_tcp ? "tcp" : info.fabric_attr->prov_name, " ", info.ep_attr->protocol, " ",
                                  info.addr_format, " ", on_ip ? "" : info.fabric_attr->name);
  return wire::checksum(std::as_bytes(std::span(name)));
}

}  // namespace

std::int32_t OfiFabric::eager_limit(const Settings& settings, const Quirks& quirks) {
  if (settings.eager_max_size < 0) return -1;
  return static_cast<std::int32_t>(
      std::min<std::size_t>(settings.eager_max_size, quirks.largest_send - wire::kEagerOverhead));
}

Status OfiFabric::open(Domains& domains, const Settings& settings) {
  domains_ = &domains;
  const fi_info& info = *domains.info(0);
  const Quirks& quirks = domains.quirks();
  traits_.id = fabric_id(info, quirks);
  traits_.rails = domains.rails();
  traits_.packet_bytes =
      std::max(wire::kControlPacketBytes, wire::kEagerOverhead + std::max(eager_limit(settings, quirks), 0));
  traits_.posted_receives = std::min<std::size_t>(settings.posted_receives, info.rx_attr->size);
  traits_.transmit_depth = info.tx_attr->size;
  traits_.moves_bytes_in_software = !quirks.places_in_hardware;
  traits_.refusal_means_gone = quirks.is_tcp;
  length_mask_ = info.domain_attr->cq_data_size >= sizeof(std::uint64_t) ? ~std::uint64_t{0} << 32 : 0;
  read_count_ = static_cast<std::size_t>(settings.cq_read_count);
  entries_.resize(read_count_);

  const std::size_t default_queue_size = quirks.is_tcp ? 2 << 10 : 64 << 10;
  const std::size_t queue_size = settings.cq_size > 0 ? settings.cq_size : default_queue_size;
  const std::size_t own_completions = traits_.transmit_depth + traits_.posted_receives;
  traits_.immediate_budget = quirks.is_tcp ? wire::kMaxSlots : queue_size - std::min(queue_size, own_completions);

  if (Status status = allocate_packets(); !status) return status;
  for (unsigned rail = 0; rail < traits_.rails; ++rail) {
    if (Status status = open_rail(rail, queue_size); !status) return status;
  }
  return {};
}

// Pages of their own: where the kernel is old, registering a page hides all of it from a forked child.
Status OfiFabric::allocate_packets() {
  const std::size_t size = traits_.packet_count() * traits_.packet_stride();
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return domains_->failure(0, concat("allocate ", size, " bytes for packets"), -errno);
  packet_memory_ = {static_cast<std::byte*>(memory), Unmap{size}};
  auto region = domains_->register_range(memory, size, FI_SEND | FI_RECV);
  if (!region) return region.error();
  packet_region_ = std::move(*region);
  return {};
}

void OfiFabric::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

Status OfiFabric::open_rail(unsigned number, std::size_t queue_size) {
  Rail& rail = rails_[number];
  fid_domain* domain = domains_->domain(number);
  rail.packet_descriptor = packet_region_->descriptors[number];

  fi_cq_attr queue{};
  queue.size = queue_size;
  queue.format = FI_CQ_FORMAT_DATA;
  queue.wait_obj = FI_WAIT_NONE;
  if (const int code = fi_cq_open(domain, &queue, rail.queue.out(), nullptr); code != 0) {
    return domains_->failure(number, concat("open a completion queue of ", queue_size, " (OFI_NCCL_CQ_SIZE)"), code);
  }

  fi_av_attr addresses{};
  addresses.type = FI_AV_TABLE;
  FullAddress name{};
  std::size_t name_size = name.size();
  int code = fi_av_open(domain, &addresses, rail.addresses.out(), nullptr);
  if (code == 0) code = fi_endpoint(domain, domains_->info(number), rail.endpoint.out(), nullptr);
  if (code == 0) code = fi_ep_bind(rail.endpoint.get(), &rail.addresses.get()->fid, 0);
  if (code == 0) code = fi_ep_bind(rail.endpoint.get(), &rail.queue.get()->fid, FI_TRANSMIT | FI_RECV);
  if (code == 0) code = fi_enable(rail.endpoint.get());
  if (code == 0) code = fi_getname(&rail.endpoint.get()->fid, name.data(), &name_size);
  if (code != 0) return domains_->failure(number, "open an endpoint", code);

  std::copy_n(name.begin(), rail.address.size(), rail.address.begin());
  if (widen(rail.address) != name) {
    return make_error(Fault::usage, "the provider's addresses have ", name_size, " bytes, and at most ",
                      rail.address.size(), " are supported. Use FI_PROVIDER=efa or tcp");
  }
  return {};
}

Status OfiFabric::close_endpoints() {
  Status status;
  for (Rail& rail : rails_) status.also(rail.endpoint.close("an endpoint"));
  return status;
}

Status OfiFabric::close() {
  Status status = close_endpoints();
  for (Rail& rail : rails_) {
    status.also(rail.addresses.close("an address vector"));
    status.also(rail.queue.close("a completion queue"));
  }
  if (packet_region_) status.also(packet_region_->close());
  packet_memory_.reset();
  return status;
}

std::string OfiFabric::describe(unsigned rail, const wire::Address& address) const {
  std::array<char, 128> text{};
  std::size_t size = text.size() - 1;
  fi_av_straddr(rails_[rail].addresses.get(), widen(address).data(), text.data(), &size);
  return printable(text.data());
}

Result<proto::Destination> OfiFabric::insert(unsigned rail, const wire::Address& address) {
  auto& inserted = rails_[rail].inserted;
  auto entry = inserted.find(address);
  if (entry == inserted.end()) {
    fi_addr_t destination = FI_ADDR_NOTAVAIL;
    const int count = fi_av_insert(rails_[rail].addresses.get(), widen(address).data(), 1, &destination, 0, nullptr);
    if (count != 1) {
      return domains_->failure(rail, "use the peer's address " + describe(rail, address), count < 0 ? count : -FI_EINVAL);
    }
    entry = inserted.emplace(address, Inserted{destination, 0}).first;
  }
  ++entry->second.references;
  return entry->second.destination;
}

Status OfiFabric::remove(unsigned rail, const wire::Address& address) {
  auto& inserted = rails_[rail].inserted;
  if (--inserted.at(address).references > 0) return {};
  fi_addr_t destination = inserted.extract(address).mapped().destination;
  const int code = fi_av_remove(rails_[rail].addresses.get(), &destination, 1, 0);
  if (code != 0) return domains_->failure(rail, "release the address " + describe(rail, address), code);
  return {};
}

Result<OfiFabric::Failure> OfiFabric::read_error(unsigned rail, ssize_t code) {
  // A later library may fill fields that these headers lack.
  struct {
    fi_cq_err_entry entry;
    std::array<std::uint64_t, 8> spare;
  } error{};
  if (code == -FI_EAVAIL) code = fi_cq_readerr(rails_[rail].queue.get(), &error.entry, 0);
  if (code == -FI_EAGAIN) return Failure{nullptr, ""};
  if (code < 0) return domains_->failure(rail, "read completions", code);
  const bool incoming = (error.entry.flags & FI_REMOTE_WRITE) != 0;
  return Failure{incoming ? nullptr : static_cast<proto::Operation*>(error.entry.op_context),
                 concat(describe_code(error.entry.err), " (provider error ", error.entry.prov_errno, ")")};
}

}  // namespace railyard::ofi
