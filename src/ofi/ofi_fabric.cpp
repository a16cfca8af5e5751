#include "ofi/ofi_fabric.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "wire/immediate.hpp"

namespace railyard::ofi {

std::int32_t OfiFabric::eager_limit(const Settings& settings, const Quirks& quirks) {
  if (settings.eager_max_size < 0) return -1;
  return static_cast<std::int32_t>(
      std::min<std::size_t>(settings.eager_max_size, quirks.largest_send - wire::eager_packet_bytes(0)));
}

Status OfiFabric::open(Domains& domains, const Settings& settings, std::uint32_t id) {
  domains_ = &domains;
  const fi_info& info = *domains.rail(0).info();
  const Quirks& quirks = domains.quirks();
  const QueueSizes sizes = size_queues(info, quirks, settings);
  traits_.id = id;
  traits_.rails = domains.rails();
  traits_.packet_bytes =
      std::max(wire::kControlPacketBytes, wire::eager_packet_bytes(std::max(eager_limit(settings, quirks), 0)));
  traits_.posted_receives = sizes.packet_receives;
  traits_.transmit_depth = info.tx_attr->size;
  traits_.moves_bytes_in_software = !quirks.is_direct;
  traits_.refusal_means_gone = traits_.packets_are_costly = quirks.is_tcp;
  traits_.inserts_slowly = quirks.is_direct;
  traits_.has_separate_sinks = domains.has_threads();
  traits_.reaches_gpu = quirks.reaches_gpu;
  traits_.gathers_from_gpu = quirks.gathers_from_gpu && !quirks.recovers;  // The CPU cannot keep a copy.
  traits_.recovers = quirks.recovers;
  immediate_mask_ = info.domain_attr->cq_data_size >= sizeof(std::uint64_t) ? UINT64_MAX : UINT32_MAX;
  if (quirks.is_layered_tcp) longest_plain_write_ = 0;
  completes_early_ = quirks.is_tcp;
  if (sizes.sink_receives > 0 || quirks.is_layered_tcp) most_for_special_ = kMaxQueueRead;
  read_count_ = static_cast<std::size_t>(settings.cq_read_count);

  traits_.immediate_budget = wire::kMaxSlots;
  if (Status status = allocate_packets(); !status) return status;
  for (unsigned rail = 0; rail < traits_.rails; ++rail) {
    Endpoint& endpoint = endpoints_[rail];
    if (Status status = endpoint.open(domains.rail(rail), sizes, quirks, settings.use_low_latency_tc); !status)
      return status;
    if (!quirks.is_tcp && !quirks.writes_use_receives)
      traits_.immediate_budget = std::min(traits_.immediate_budget, endpoint.queue_size() - sizes.own_completions);
    // The room before the first packet is free.
    sink_receives_[rail].prepare(sizes.sink_receives, {packet_memory(), sizeof(wire::Header)},
                                 packet_descriptors_[rail]);
    if (Status posted = post_sink_receives(rail); !posted) return posted;
  }
  if (!domains.has_threads()) return {};
  longest_plain_write_ = kLongWrite;
  sinks_ = std::make_unique<Sinks>(domains);
  courier_ = std::make_unique<Courier>();
  const Status opened = sinks_->open(sizes);
  return opened ? courier_->open(domains, sizes) : opened;
}

Result<proto::Destination> OfiFabric::insert(unsigned rail, const wire::Address& address) {
  Result<proto::Destination> destination = endpoints_[rail].insert(address);
  if (!destination || !courier_) return destination;
  Status inserted = courier_->insert(rail, address, *destination);
  if (inserted) return destination;
  inserted.also(endpoints_[rail].remove(address));
  return inserted.error();
}

Status OfiFabric::remove(unsigned rail, const wire::Address& address) {
  Status status = endpoints_[rail].remove(address);
  if (courier_) status.also(courier_->remove(rail, address));
  return status;
}

std::vector<proto::RailAddress> OfiFabric::unused_addresses() const {
  constexpr std::size_t kMost = 16;
  std::vector<proto::RailAddress> addresses;
  for (unsigned rail = 0; rail < traits_.rails; ++rail) {
    for (const wire::Address& address : endpoints_[rail].unused()) {
      if (addresses.size() == kMost) return addresses;
      addresses.push_back({rail, address});
    }
  }
  return addresses;
}

Status OfiFabric::erase_if_unused(std::span<const proto::RailAddress> addresses) {
  Status status;
  for (const auto& [rail, address] : addresses) status.also(endpoints_[rail].erase_if_unused(address));
  return status;
}

Status OfiFabric::post_sink_receives(unsigned rail) {
  const int code = sink_receives_[rail].post_all(endpoints_[rail].sink());
  return code == 0 ? Status{} : domains_->rail(rail).failure("post receives", code);
}

Status OfiFabric::close_part(proto::Part part, unsigned rail) {
  if (part == proto::Part::sink) sink_receives_[rail].stop();
  return endpoints_[rail].close_part(part);
}

Status OfiFabric::open_part(proto::Part part, unsigned rail) {
  const Status opened = endpoints_[rail].open_part(part);
  return opened && part == proto::Part::sink ? post_sink_receives(rail) : opened;
}

proto::Posted OfiFabric::gather(proto::Destination to, std::byte* bytes, std::size_t size, const proto::Write& payload,
                                proto::Operation& operation) {
  const std::array parts{iovec{bytes, size}, iovec{const_cast<std::byte*>(payload.source), payload.length}};
  std::array descriptors{packet_descriptors_[operation.rail], payload.descriptor};
  return outcome(
      fi_sendv(endpoints_[operation.rail].writer(), parts.data(), descriptors.data(), parts.size(), to, &operation));
}

proto::Posted OfiFabric::read(proto::Destination from, std::byte* target, proto::Write& read) {
  return outcome(fi_read(endpoints_[read.rail].writer(), target, read.length, read.descriptor, from, read.address,
                         read.key, static_cast<proto::Operation*>(&read)));
}

proto::Posted OfiFabric::write_message(proto::Destination to, proto::Write& write, std::uint64_t flags) {
  return outcome(post_write(endpoints_[write.rail].writer(), to, write, write.descriptor, flags));
}

// For `is_layered_tcp`. The immediate data follows in an empty write, which cannot be half received. One TCP stream
// carries both, in order. That provider crashes if a connection breaks with an injected write in its queue, so the
// second is injected only if the first has taken the last room for a write. Then only a lack of memory can refuse it.
proto::Posted OfiFabric::write_then_notify(proto::Destination to, proto::Write& write) {
  fid_ep* const endpoint = endpoints_[write.rail].writer();
  const proto::Posted posted = write_message(to, write, 0);
  if (posted == proto::Posted::yes) {
    const std::uint64_t immediate = with_length(write.immediate, write.length);
    if (fi_writedata(endpoint, write.source, 0, write.descriptor, immediate, to, write.address, write.key, &notice_) !=
            0 &&
        fi_inject_writedata(endpoint, write.source, 0, immediate, to, write.address, write.key) != 0) {
      lost_post_ = "a write was posted, but its immediate data could not be";
    }
  }
  return posted;
}

std::optional<std::string> OfiFabric::breakdown() const {
  if (lost_post_ != nullptr) return lost_post_;
  for (const Endpoint& endpoint : std::span(endpoints_).first(domains_->quirks().is_efa ? traits_.rails : 0)) {
    if (auto event = endpoint.read_event()) return event;
  }
  return std::nullopt;
}

// Pages of their own: where the kernel is old, registering a page hides all of it from a forked child.
Status OfiFabric::allocate_packets() {
  const std::size_t size = traits_.packet_count() * traits_.packet_stride();
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return domains_->rail(0).failure(fmt::format("allocate {} bytes for packets", size), -errno);
  packet_memory_ = {static_cast<std::byte*>(memory), Unmap{size}};
  auto region =
      domains_->register_range({memory, size}, FI_SEND | FI_RECV | (traits_.reaches_gpu ? FI_WRITE | FI_READ : 0));
  if (!region) return region.error();
  packet_region_ = std::move(*region);
  packet_descriptors_ = packet_region_->descriptors;
  return {};
}

void OfiFabric::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

bool OfiFabric::drain() {
  bool drained = true;
  for (Drain& one : drains_) drained &= one.step();
  is_draining_ = !drained;
  return drained;
}

bool OfiFabric::drains_soon() {
  // The room before the first packet is free.
  const std::span ping(packet_memory(), sizeof(wire::Header));
  wire::put(ping.data(), wire::Header{wire::kVersion, wire::Type::ping, 0, 0, 0});
  for (unsigned rail = 0; rail < traits_.rails; ++rail)
    drains_[rail].start(endpoints_[rail], ping, packet_descriptors_[rail]);
  for (const proto::Time deadline = now() + std::chrono::milliseconds(250); !drain();) {
    if (now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

Status OfiFabric::close_endpoints() {
  if (domains_->quirks().is_efa && !domains_->quirks().is_direct && !drains_soon()) {
    for (Drain& one : drains_) one.cancel_transfers();
    log::warn(
        fmt::format("a peer takes no packets, so the endpoint on {} closes in the background, once it does or the NIC "
                    "gives up. That peer is stopped or cut off",
                    domains_->rail(0).name()));
    return {};
  }
  Status status = sinks_ ? sinks_->close_endpoints() : Status{};
  if (courier_) status.also(courier_->close_endpoints());
  for (Endpoint& endpoint : endpoints_) status.also(endpoint.close_endpoint());
  return status;
}

Status OfiFabric::close() {
  Status status = sinks_ ? sinks_->close() : Status{};
  if (courier_) status.also(courier_->close());
  for (Endpoint& endpoint : endpoints_) status.also(endpoint.close());
  if (packet_region_) status.also(domains_->close(*packet_region_));
  packet_memory_.reset();
  return status;
}

}  // namespace railyard::ofi
