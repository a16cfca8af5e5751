#include "ofi/rail.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <thread>

#include "ofi/efa/quirks.hpp"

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

}  // namespace

Status Rail::open(const Domain& domain, const QueueSizes& sizes, bool low_latency) {
  const Quirks& quirks = domain.quirks();
  domain_ = &domain;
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
  if (code == 0) code = open_endpoint(control_, for_packets);
  if (code == 0 && (quirks.is_direct || quirks.has_failover)) code = open_sink();
  if (sink() == nullptr) sink_.address = control_.address;
  sender_ = receiver();
  writer_ = quirks.is_direct ? sink() : receiver();
  if (code == 0 && quirks.has_failover) code = open_writer();
  return code == 0 ? Status{} : cannot_open(code);
}

// A device refuses a queue that is too deep for it as an invalid argument.
Status Rail::open_queue() {
  for (;; sizes_.completions /= 2) {
    fi_cq_attr queue{};
    queue.size = sizes_.completions;
    queue.format = FI_CQ_FORMAT_DATA;
    queue.wait_obj = FI_WAIT_NONE;
    const int code = fi_cq_open(domain_->get(), &queue, queue_.out(), nullptr);
    if (code == 0) return {};
    if (code == -FI_EINVAL && sizes_.completions / 2 >= sizes_.least_completions) continue;
    return domain_->failure(fmt::format("open a completion queue of {} (OFI_NCCL_CQ_SIZE)", sizes_.completions), code,
                            fmt::format("The NIC has {} completion queues for all processes: end those that are left "
                                        "over, and unset FI_EFA_CQ_SIZE",
                                        domain_->info()->domain_attr->cq_cnt));
  }
}

// On efa-direct these are the depths of the NIC's own rings, which take pinned memory whether or not they are used.
Info Rail::info_for(bool posts_writes, std::size_t receives) const {
  constexpr std::size_t kLeastReceives = 64;
  Info info(fi_dupinfo(domain_->info()));
  if (!info) throw std::bad_alloc();
  if (!domain_->quirks().is_direct) return info;
  if (!posts_writes) info->tx_attr->size = std::min(info->tx_attr->size, sizes_.sends);
  info->rx_attr->size = std::min(info->rx_attr->size, std::max(receives, kLeastReceives));
  return info;
}

Error Rail::cannot_open(int code) const {
  if (code == -FI_ETOOSMALL) {
    return make_error(Fault::usage, "the provider's addresses have more than {} bytes. Use FI_PROVIDER=efa or tcp",
                      sizeof(wire::Address));
  }
  return domain_->failure("open an endpoint", code,
                          fmt::format("The NIC has {} endpoints for all processes: end those that are left over, or "
                                      "lower OFI_NCCL_ENGINES_PER_DEVICE in the others",
                                      domain_->info()->domain_attr->ep_cnt));
}

int Rail::open_endpoint(Endpoint& endpoint, const Info& info) const {
  FullAddress name{};
  std::size_t name_size = name.size();
  int code = fi_endpoint(domain_->get(), info.get(), endpoint.out(), nullptr);
  if (code == 0) code = fi_ep_bind(endpoint.get(), &addresses_.get()->fid, 0);
  if (code == 0) code = fi_ep_bind(endpoint.get(), &queue_.get()->fid, FI_TRANSMIT | FI_RECV);
  if (code == 0 && domain_->quirks().is_efa) code = fi_ep_bind(endpoint.get(), &events_.get()->fid, 0);
  if (code == 0 && domain_->quirks().is_efa) code = efa::configure(endpoint.get(), domain_->quirks());
  if (code == 0) code = fi_enable(endpoint.get());
  if (code == 0) code = fi_getname(&endpoint.get()->fid, name.data(), &name_size);
  if (code != 0) return code;
  std::copy_n(name.begin(), endpoint.address.size(), endpoint.address.begin());
  endpoint.listing = list(endpoint.address);
  return widen(endpoint.address) != name ? -FI_ETOOSMALL : 0;
}

tcp::SocketAddresses::Listing Rail::list(const wire::Address& address) const {
  return domain_->quirks().is_tcp ? tcp::SocketAddresses::of_process().list(address) : nullptr;
}

int Rail::open_writer() {
  const int code = open_endpoint(poster_, info_for(true, 0));
  if (code == 0) sender_ = writer_ = poster_.get();
  return code;
}

// A write that is aimed at an earlier sink must not find this one, and tcp may be given the same port again.
int Rail::open_sink() {
  constexpr int kMostTries = 8;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const int code = open_endpoint(sink_, info_for(!domain_->quirks().has_failover, sizes_.sink_receives));
    if (code == 0 && std::ranges::count(former_sinks_, sink_.address) == 0) return 0;
    if (const Status closed = sink_.close(); !closed) log::warn(closed.error().text);
    if (code != 0) return code;
  }
  return -FI_EADDRINUSE;
}

Status Rail::close_endpoint(transport::Role role) {
  if (role == transport::Role::writer) {
    sender_ = writer_ = refusing_endpoint();
    return poster_.close();
  }
  constexpr std::size_t kRemembered = 4096;
  if (former_sinks_.size() == kRemembered) former_sinks_.erase(former_sinks_.begin());
  former_sinks_.push_back(sink_.address);
  Status closed = sink_.close();
  // For what the NIC was in the middle of placing. The provider reports no failure to destroy a queue pair.
  if (domain_->quirks().is_efa) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return closed;
}

Status Rail::open_endpoint(transport::Role role) {
  const int code = role == transport::Role::writer ? open_writer() : open_sink();
  return code == 0 ? Status{} : cannot_open(code);
}

Status Rail::close_endpoints() {
  Status status = poster_.close();
  status.also(sink_.close());
  status.also(control_.close());
  return status;
}

Status Rail::close() {
  Status status = close_endpoints();
  status.also(addresses_.close("an address vector"));
  status.also(queue_.close("a completion queue"));
  status.also(events_.close("an event queue"));
  return status;
}

std::string Rail::describe(const wire::Address& address) const {
  std::array<char, 128> text{};
  std::size_t size = text.size() - 1;
  fi_av_straddr(addresses_.get(), widen(address).data(), text.data(), &size);
  return fmt::format("{} to {}", domain_->name(), printable(text.data()));
}

Result<transport::Destination> Rail::insert(const wire::Address& address) {
  auto entry = inserted_.find(address);
  if (entry == inserted_.end()) {
    fi_addr_t destination = FI_ADDR_NOTAVAIL;
    const int count = fi_av_insert(addresses_.get(), widen(address).data(), 1, &destination, 0, nullptr);
    if (count != 1) {
      return domain_->failure("make a path from " + describe(address), count < 0 ? count : -FI_EINVAL,
                              "EFA reaches only hosts in the same availability zone, and only as many NICs as it has "
                              "address handles for all processes (max_ah in `ibv_devinfo -v`)");
    }
    entry = inserted_.emplace(address, Inserted{destination, 0, list(address)}).first;
  }
  ++entry->second.references;
  unused_.erase(address);
  return entry->second.destination;
}

Status Rail::remove(const wire::Address& address) {
  if (--inserted_.at(address).references > 0) return {};
  if (!domain_->quirks().is_efa) return erase(address);
  // The efa fabric numbers the packets to an address. Inserted anew, it would count from 0 while the peer counts on.
  if (domain_->quirks().is_direct) unused_.insert(address);
  return {};
}

Status Rail::erase_if_unused(const wire::Address& address) {
  return unused_.erase(address) > 0 ? erase(address) : Status{};
}

Status Rail::remove_all() {
  Status status;
  while (!inserted_.empty()) status.also(erase(inserted_.begin()->first));
  return status;
}

Status Rail::erase(wire::Address address) {
  fi_addr_t destination = inserted_.extract(address).mapped().destination;
  const int code = fi_av_remove(addresses_.get(), &destination, 1, 0);
  if (code != 0) return domain_->failure("release the address " + describe(address), code);
  return {};
}

Result<Failure> Rail::read_error(long code) const {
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
                  domain_->quirks().is_efa ? efa::cause_of(error.entry.prov_errno) : transport::Cause::rail}};
}

std::optional<std::string> Rail::read_event() const {
  for (fi_eq_err_entry error{}; events_.get() != nullptr && fi_eq_readerr(events_.get(), &error, 0) > 0; error = {}) {
    std::string text = fmt::format("{} reports: {}", domain_->name(), explain(error.err, error.prov_errno));
    if (!efa::is_a_peers_end(error.prov_errno)) return text;
    log::warn(text);
  }
  return std::nullopt;
}

std::string Rail::explain(int error, int provider_error) const {
  const auto known = domain_->quirks().is_efa ? efa::explain(provider_error) : std::nullopt;
  return fmt::format("{} (provider error {}): {}", describe_code(error), provider_error,
                     known.value_or("the peer's process may have ended or aborted. Look at that rank's log"));
}

}  // namespace railyard::ofi
