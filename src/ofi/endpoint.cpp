#include "ofi/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <thread>

#include "ofi/efa.hpp"
#include "wire/handle.hpp"

namespace railyard::ofi {
namespace {

// Stands in for a writer that is closed, which spares every post a test for that.
fid_ep* refusing_endpoint() {
  constexpr auto kRefuse = [](auto...) -> ssize_t { return -FI_EAGAIN; };
  static fi_ops_msg messages{};
  static fi_ops_rma memory{};
  static fid_ep endpoint = [&] {
    messages.send = kRefuse;
    memory.read = kRefuse;
    memory.writedata = kRefuse;
    memory.writemsg = kRefuse;
    fid_ep refusing{};
    refusing.msg = &messages;
    refusing.rma = &memory;
    return refusing;
  }();
  return &endpoint;
}

// Peers on the efa fabric that differ in unsolicited write receive emulate their writes, and lose the order.
std::uint32_t id_of(const Provider& provider) {
  const Quirks& quirks = provider.quirks;
  const fi_info& info = *provider.interfaces[0].info;
  // On IP a fabric's name is its subnet, which need not be the peer's.
  const bool on_ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6;
  std::string rest = fmt::format("{} {} {} {}", quirks.is_tcp ? "tcp" : provider.name, info.ep_attr->protocol,
                                 info.addr_format, on_ip ? "" : info.fabric_attr->name);
  if (quirks.keeps_lines_in_order && !quirks.is_direct)
    rest += fmt::format(" {}{:d}", provider.interfaces[0].efa_generation, efa::may_use_unsolicited());
  std::uint32_t id = wire::checksum(std::as_bytes(std::span(rest))) << 8;
  for (const auto& [holds, bit] : {std::pair{quirks.is_tcp, wire::kTcp},
                                   {quirks.is_efa, wire::kEfa},
                                   {quirks.is_direct, wire::kDirect},
                                   {quirks.is_direct && !quirks.writes_use_receives, wire::kUnsolicited},
                                   {quirks.keeps_lines_in_order, wire::kOrdered},
                                   {quirks.recovers, wire::kFailover}}) {
    if (holds) id |= bit;
  }
  return id;
}

}  // namespace

Status examine(Provider& provider) {
  Status status;
  if (provider.quirks.is_efa) {
    Domain domain;
    Owned<fid_ep> endpoint;
    if (Status opened = domain.open(provider.interfaces[0], false); !opened) return opened;
    if (const int code = fi_endpoint(domain.get(), domain.info(), endpoint.out(), nullptr); code != 0)
      return domain.failure("open an endpoint", code);
    status = efa::examine(endpoint.get(), provider.interfaces[0], provider.quirks);
    status.also(endpoint.close("an endpoint"));
    status.also(domain.close());
  }
  provider.fabric_id = id_of(provider);
  return status;
}

Status Endpoint::open(const Domain& domain, const QueueSizes& sizes, const Quirks& quirks, bool low_latency) {
  domain_ = &domain;
  quirks_ = &quirks;
  sizes_ = sizes;
  if (Status opened = open_queue(); !opened) return opened;

  fi_av_attr addresses{};
  addresses.type = FI_AV_TABLE;
  fi_eq_attr events{};
  events.wait_obj = FI_WAIT_NONE;
  const Info for_packets = info_for(false, sizes.packet_receives);
  if (quirks.is_direct && low_latency) for_packets->tx_attr->tclass = FI_TC_LOW_LATENCY;

  int code = fi_av_open(domain.get(), &addresses, addresses_.out(), nullptr);
  if (code == 0 && quirks.is_efa) code = fi_eq_open(domain.fabric(), &events, events_.out(), nullptr);
  if (code == 0) code = open_one(endpoint_, for_packets, address_);
  data_address_ = address_;
  if (code == 0 && (quirks.is_direct || quirks.recovers)) code = open_sink();
  sender_ = get();
  writer_ = quirks.is_direct ? sink() : get();
  if (code == 0 && quirks.recovers) code = open_writer();
  return code == 0 ? Status{} : cannot_open(code);
}

// A device refuses a queue that is too deep for it as an invalid argument.
Status Endpoint::open_queue() {
  for (;; sizes_.completions /= 2) {
    fi_cq_attr queue{};
    queue.size = sizes_.completions;
    queue.format = FI_CQ_FORMAT_DATA;
    queue.wait_obj = FI_WAIT_NONE;
    const int code = fi_cq_open(domain_->get(), &queue, queue_.out(), nullptr);
    if (code == 0) return {};
    if (code == -FI_EINVAL && sizes_.completions / 2 >= sizes_.least_completions) continue;
    return domain_->failure(fmt::format("open a completion queue of {} (OFI_NCCL_CQ_SIZE)", sizes_.completions), code,
                            quirks_->is_efa ? fmt::format("The NIC has {} completion queues for all processes: end "
                                                          "those that are left over, and unset FI_EFA_CQ_SIZE",
                                                          domain_->info()->domain_attr->cq_cnt)
                                            : "");
  }
}

// On efa-direct these are the depths of the NIC's own rings, which take pinned memory whether or not they are used.
Info Endpoint::info_for(bool posts_writes, std::size_t receives) const {
  constexpr std::size_t kLeastReceives = 64;
  Info info(fi_dupinfo(domain_->info()));
  if (!info) throw std::bad_alloc();
  if (!quirks_->is_direct) return info;
  if (!posts_writes) info->tx_attr->size = std::min(info->tx_attr->size, proto::FabricTraits::kSendPackets);
  info->rx_attr->size = std::min(info->rx_attr->size, std::max(receives, kLeastReceives));
  return info;
}

Error Endpoint::cannot_open(int code) const {
  if (code == -FI_ETOOSMALL) {
    return make_error(Fault::usage, "the provider's addresses have more than {} bytes. Use FI_PROVIDER=efa or tcp",
                      address_.size());
  }
  return domain_->failure("open an endpoint", code,
                          quirks_->is_efa
                              ? fmt::format("The NIC has {} endpoints for all processes: end those that are left over, "
                                            "or lower OFI_NCCL_ENGINES_PER_DEVICE in the others",
                                            domain_->info()->domain_attr->ep_cnt)
                              : "");
}

int Endpoint::open_one(Owned<fid_ep>& endpoint, const Info& info, wire::Address& address) const {
  FullAddress name{};
  std::size_t name_size = name.size();
  int code = fi_endpoint(domain_->get(), info.get(), endpoint.out(), nullptr);
  if (code == 0) code = fi_ep_bind(endpoint.get(), &addresses_.get()->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint.get(), &queue_.get()->fid, FI_TRANSMIT | FI_RECV);
  if (code == 0 && quirks_->is_efa) code = fi_ep_bind(endpoint.get(), &events_.get()->fid, 0);
  if (code == 0 && quirks_->is_efa) code = efa::configure(endpoint.get(), *quirks_);
  if (code == 0) code = fi_enable(endpoint.get());
  if (code == 0) code = fi_getname(&endpoint.get()->fid, name.data(), &name_size);
  std::copy_n(name.begin(), address.size(), address.begin());
  return code == 0 && widen(address) != name ? -FI_ETOOSMALL : code;
}

int Endpoint::open_writer() {
  wire::Address unused;
  const int code = open_one(posting_endpoint_, info_for(true, 0), unused);
  if (code == 0) sender_ = writer_ = posting_endpoint_.get();
  return code;
}

// A write that is aimed at an earlier sink must not find this one, and tcp may be given the same port again.
int Endpoint::open_sink() {
  constexpr int kMostTries = 8;
  for (int tries = 0; tries < kMostTries; ++tries) {
    wire::Address address;
    const int code = open_one(data_endpoint_, info_for(!quirks_->recovers, sizes_.sink_receives), address);
    if (code == 0 && std::ranges::find(former_sinks_, address) == former_sinks_.end()) {
      data_address_ = address;
      return 0;
    }
    if (const Status closed = data_endpoint_.close("an endpoint"); !closed) log::warn(closed.error().text);
    if (code != 0) return code;
  }
  return -FI_EADDRINUSE;
}

Status Endpoint::close_part(proto::Part part) {
  if (part == proto::Part::writer) {
    sender_ = writer_ = refusing_endpoint();
    return posting_endpoint_.close("an endpoint");
  }
  constexpr std::size_t kRemembered = 4096;
  if (former_sinks_.size() == kRemembered) former_sinks_.erase(former_sinks_.begin());
  former_sinks_.push_back(data_address_);
  Status closed = data_endpoint_.close("an endpoint");
  // For what the NIC was in the middle of placing. The provider reports no failure to destroy a queue pair.
  if (quirks_->is_efa) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return closed;
}

Status Endpoint::open_part(proto::Part part) {
  const int code = part == proto::Part::writer ? open_writer() : open_sink();
  return code == 0 ? Status{} : cannot_open(code);
}

Status Endpoint::close_endpoint() {
  Status status = posting_endpoint_.close("an endpoint");
  status.also(data_endpoint_.close("an endpoint"));
  status.also(endpoint_.close("an endpoint"));
  return status;
}

Status Endpoint::close() {
  Status status = close_endpoint();
  status.also(addresses_.close("an address vector"));
  status.also(queue_.close("a completion queue"));
  status.also(events_.close("an event queue"));
  return status;
}

std::string Endpoint::describe(const wire::Address& address) const {
  std::array<char, 128> text{};
  std::size_t size = text.size() - 1;
  fi_av_straddr(addresses_.get(), widen(address).data(), text.data(), &size);
  return fmt::format("{} to {}", domain_->name(), printable(text.data()));
}

Result<proto::Destination> Endpoint::insert(const wire::Address& address) {
  auto entry = inserted_.find(address);
  if (entry == inserted_.end()) {
    fi_addr_t destination = FI_ADDR_NOTAVAIL;
    const int count = fi_av_insert(addresses_.get(), widen(address).data(), 1, &destination, 0, nullptr);
    if (count != 1) {
      return domain_->failure("make a path from " + describe(address), count < 0 ? count : -FI_EINVAL,
                              quirks_->is_efa
                                  ? "EFA reaches only hosts in the same availability zone, and only as many NICs as it "
                                    "has address handles for all processes (max_ah in `ibv_devinfo -v`)"
                                  : "");
    }
    entry = inserted_.emplace(address, Inserted{destination, 0}).first;
  }
  ++entry->second.references;
  unused_.erase(address);
  return entry->second.destination;
}

Status Endpoint::remove(const wire::Address& address) {
  if (--inserted_.at(address).references > 0) return {};
  if (!quirks_->is_efa) return erase(address);
  // The efa fabric numbers the packets to an address. Inserted anew, it would count from 0 while the peer counts on.
  if (quirks_->is_direct) unused_.insert(address);
  return {};
}

Status Endpoint::erase_if_unused(const wire::Address& address) {
  return unused_.erase(address) > 0 ? erase(address) : Status{};
}

Status Endpoint::remove_all() {
  Status status;
  while (!inserted_.empty()) status.also(erase(inserted_.begin()->first));
  return status;
}

Status Endpoint::erase(wire::Address address) {
  fi_addr_t destination = inserted_.extract(address).mapped().destination;
  const int code = fi_av_remove(addresses_.get(), &destination, 1, 0);
  if (code != 0) return domain_->failure("release the address " + describe(address), code);
  return {};
}

Result<Failure> Endpoint::read_error(long code) const {
  // A later library may fill fields that these headers lack.
  struct {
    fi_cq_err_entry entry;
    std::array<std::uint64_t, 8> spare;
  } error{};
  if (code == -FI_EAVAIL) code = fi_cq_readerr(queue(), &error.entry, 0);
  if (code == -FI_EAGAIN) return Failure{nullptr, {}};
  if (code < 0) return domain_->failure("read completions", code);
  return Failure{(error.entry.flags & FI_REMOTE_WRITE) != 0 ? nullptr : error.entry.op_context,
                 {explain(error.entry.err, error.entry.prov_errno),
                  quirks_->is_efa ? efa::blame(error.entry.prov_errno) : proto::Blame::rail}};
}

std::optional<std::string> Endpoint::read_event() const {
  for (fi_eq_err_entry error{}; events_.get() != nullptr && fi_eq_readerr(events_.get(), &error, 0) > 0; error = {}) {
    std::string text = fmt::format("{} reports: {}", domain_->name(), explain(error.err, error.prov_errno));
    if (!efa::is_a_peers_end(error.prov_errno)) return text;
    log::warn(text);
  }
  return std::nullopt;
}

std::string Endpoint::explain(int error, int provider_error) const {
  const auto known = quirks_->is_efa ? efa::explain(provider_error) : std::nullopt;
  return fmt::format("{} (provider error {}): {}", describe_code(error), provider_error,
                     known.value_or("the peer's process may have ended or aborted. Look at that rank's log"));
}

}  // namespace railyard::ofi
