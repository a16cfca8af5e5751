#include "ofi/ofi_fabric.hpp"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "wire/immediate.hpp"

namespace railyard::ofi {

std::int32_t OfiFabric::eager_limit(const Settings& settings, const Quirks& quirks) {
  if (settings.eager_max_size < 0) return -1;
  return static_cast<std::int32_t>(
      std::min<std::size_t>(settings.eager_max_size, quirks.largest_send - wire::kEagerOverhead));
}

Status OfiFabric::open(Domains& domains, const Settings& settings, std::uint32_t id) {
  domains_ = &domains;
  threads_ = domains.threads();
  const Quirks& quirks = domains.quirks();
  const QueueSizes sizes = size_queues(*domains.rail(0).info(), quirks, settings);
  traits_.id = id;
  traits_.rails = domains.rails();
  traits_.packet_bytes =
      std::max(wire::kControlPacketBytes, wire::kEagerOverhead + std::max(eager_limit(settings, quirks), 0));
  traits_.posted_receives = sizes.packet_receives;
  traits_.max_sends = sizes.sends;
  traits_.max_transfers = sizes.transfers;
  traits_.moves_bytes_in_software = !quirks.is_direct;
  traits_.stops_with_peer = quirks.is_efa && !quirks.is_direct;
  traits_.refusal_means_gone = quirks.is_tcp;
  traits_.inserts_slowly = quirks.is_direct;
  traits_.loops_back = quirks.is_efa || quirks.reaches_gpu;
  traits_.reads_in_hardware = quirks.reads_in_hardware;
  traits_.reaches_gpu = quirks.reaches_gpu;
  traits_.gathers_from_gpu = quirks.gathers_from_gpu;
  if (quirks.has_tagged_sends && !quirks.has_failover) {
    traits_.largest_tagged = 128 << 10;  // Beyond this, the NIC takes longer over the packets than over a read.
    traits_.tagged_segment = 8 << 10;
  }
  traits_.replaces_endpoints = quirks.has_failover;
  is_tcp_ = quirks.is_tcp;
  read_count_ = static_cast<std::size_t>(settings.cq_read_count);

  traits_.immediate_budget = wire::kMaxSlots;
  if (Status status = allocate_packets(); !status) return status;
  for (unsigned rail = 0; rail < traits_.rails; ++rail) {
    if (Status opened = rails_[rail].open(domains.rail(rail), sizes, settings.use_low_latency_tc); !opened)
      return opened;
    if (!quirks.is_tcp && !quirks.writes_use_receives)
      traits_.immediate_budget = std::min(traits_.immediate_budget, rails_[rail].queue_size() - sizes.own_completions);
    rings_[rail] = efa::CompletionRing::of(domains.rail(rail), rails_[rail].queue());
    receives_[rail] = {quirks, sizes.packet_receives};
    sink_receives_[rail] = {std::vector<fi_context2>(sizes.sink_receives),
                            {packet_memory_.get() + traits_.kPingInOffset, wire::kHeaderBytes},
                            packet_descriptors_[rail],
                            {quirks, sizes.sink_receives}};
    if (Status posted = post_sink_receives(rail); !posted) return posted;
  }
  return threads_ != nullptr ? threads_->start(sizes) : Status{};
}

Result<transport::Destination> OfiFabric::insert(unsigned rail, const wire::Address& address) {
  Result<transport::Destination> destination = rails_[rail].insert(address);
  if (!destination || threads_ == nullptr) return destination;
  Status inserted = threads_->insert(rail, address, *destination);
  if (inserted) return destination;
  inserted.also(rails_[rail].remove(address));
  return inserted.error();
}

Status OfiFabric::remove(unsigned rail, const wire::Address& address) {
  Status status = rails_[rail].remove(address);
  if (threads_ != nullptr) status.also(threads_->remove(rail, address));
  return status;
}

std::vector<transport::RailAddress> OfiFabric::unused_addresses() const {
  constexpr std::size_t kMost = 16;
  std::vector<transport::RailAddress> addresses;
  for (unsigned rail = 0; rail < traits_.rails; ++rail) {
    for (const wire::Address& address : rails_[rail].unused()) {
      if (addresses.size() == kMost) return addresses;
      addresses.push_back({rail, address});
    }
  }
  return addresses;
}

Status OfiFabric::erase_if_unused(std::span<const transport::RailAddress> addresses) {
  Status status;
  for (const auto& [rail, address] : addresses) status.also(rails_[rail].erase_if_unused(address));
  return status;
}

Status OfiFabric::post_sink_receives(unsigned rail) {
  const ssize_t code = sink_receives_[rail].post_all(rails_[rail].sink());
  return code == 0 ? Status{} : domains_->rail(rail).failure("post receives", code);
}

Status OfiFabric::open_endpoint(transport::Role role, unsigned rail) {
  const Status opened = rails_[rail].open_endpoint(role);
  return opened && role == transport::Role::sink ? post_sink_receives(rail) : opened;
}

transport::Posted OfiFabric::gather(transport::Destination to, std::byte* bytes, std::size_t size,
                                    const transport::WorkRequest& payload, transport::Operation& operation) {
  const std::array parts{iovec{bytes, size}, iovec{payload.local, payload.length}};
  std::array descriptors{packet_descriptors_[operation.rail], payload.descriptor};
  return outcome(
      fi_sendv(rails_[operation.rail].writer(), parts.data(), descriptors.data(), parts.size(), to, &operation));
}

transport::Posted OfiFabric::read(transport::Destination from, transport::WorkRequest& read) {
  return outcome(fi_read(rails_[read.rail].writer(), read.local, read.length, read.descriptor, from, read.address,
                         read.key, static_cast<transport::Operation*>(&read)));
}

transport::Posted OfiFabric::send_tagged(transport::Destination to, transport::WorkRequest& send) {
  return outcome(fi_tsend(rails_[send.rail].writer(), send.local, send.length, send.descriptor, to, send.key,
                          static_cast<transport::Operation*>(&send)));
}

transport::Posted OfiFabric::receive_tagged(transport::WorkRequest& receive) {
  return outcome(fi_trecv(rails_[receive.rail].receiver(), receive.local, receive.length, receive.descriptor,
                          FI_ADDR_UNSPEC, receive.key, 0, static_cast<transport::Operation*>(&receive)));
}

// Not FI_DISCARD, as the send may have yet to come.
transport::Posted OfiFabric::discard_tagged(unsigned rail, std::uint64_t match) {
  return outcome(fi_trecv(rails_[rail].receiver(), packet_memory_.get() + traits_.discard_offset(),
                          traits_.tagged_segment, packet_descriptors_[rail], FI_ADDR_UNSPEC, match, 0, nullptr));
}

void OfiFabric::cancel(transport::Operation& receive) {
  if (fid_ep* const endpoint = rails_[receive.rail].receiver()) fi_cancel(&endpoint->fid, &receive);
}

void OfiFabric::give_up_ring(unsigned rail) {
  rings_[rail] = {};
  log::warn(
      fmt::format("{} gave a completion that its queue's memory did not show, so every poll now asks libfabric. No "
                  "data is affected. Please report this, with the output of `railyard doctor`",
                  domains_->rail(rail).name()));
}

transport::Posted OfiFabric::write_on_tcp(transport::Destination to, transport::WorkRequest& write) {
  if (threads_ != nullptr && threads_->take(to, write)) return transport::Posted::yes;
  fid_ep* const endpoint = rails_[write.rail].writer();
  return outcome(domains_->quirks().is_layered_tcp
                     ? tcp::post_as_two_writes(endpoint, to, write, lost_posts_[write.rail])
                     : tcp::post_write(endpoint, to, write));
}

// Pages of their own: where the kernel is old, registering a page hides all of it from a forked child.
Status OfiFabric::allocate_packets() {
  const std::size_t size = traits_.packet_memory_bytes();
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return domains_->rail(0).failure(fmt::format("allocate {} bytes for packets", size), -errno);
  packet_memory_ = {static_cast<std::byte*>(memory), Unmap{size}};
  auto region =
      domains_->register_range({memory, size}, FI_SEND | FI_RECV | (traits_.reaches_gpu ? FI_WRITE | FI_READ : 0) |
                                                   (traits_.reads_in_hardware ? FI_READ | FI_REMOTE_READ : 0));
  if (!region) return region.error();
  packet_region_ = std::move(*region);
  packet_descriptors_ = packet_region_->descriptors;
  return {};
}

void OfiFabric::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

Status OfiFabric::close_endpoints() {
  if (domains_->quirks().is_efa && !domains_->quirks().is_direct)
    drain_.start(std::span(rails_).first(traits_.rails), packet_memory_.get(), packet_descriptors_);
  if (is_draining()) {
    log::warn(
        fmt::format("a peer takes no packets, so the endpoint on {} closes in the background, once it does or the NIC "
                    "gives up. That peer is stopped or cut off",
                    domains_->rail(0).name()));
    return {};
  }
  Status status = threads_ != nullptr ? threads_->close_endpoints() : Status{};
  for (Rail& rail : rails_) status.also(rail.close_endpoints());
  return status;
}

Status OfiFabric::close() {
  Status status = threads_ != nullptr ? threads_->close_endpoints() : Status{};
  rings_ = {};
  for (Rail& rail : rails_) status.also(rail.close());
  if (packet_region_) status.also(domains_->close(*packet_region_));
  packet_memory_.reset();
  return status;
}

}  // namespace railyard::ofi
