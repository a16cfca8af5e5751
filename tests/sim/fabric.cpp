// One process's side of the simulated network.
#include <algorithm>
#include <bit>

#include "sim/detail.hpp"
#include "sim/network.hpp"
#include "transport/peer.hpp"

namespace railyard::sim {

SimFabric::SimFabric(Network& network, Shape shape)
    : network_(network), number_(network.fabrics_.size()), has_separate_sinks_(shape.separate_sinks) {
  network.fabrics_.push_back(this);
  traits_.rails = shape.rails;
  traits_.packet_bytes = kPacketBytes;
  traits_.largest_transfer = shape.largest_transfer;
  traits_.posted_receives = shape.posted_receives;
  traits_.max_sends = traits_.max_transfers = shape.transmit_depth / 2;
  traits_.immediate_budget = shape.immediate_budget;
  traits_.largest_tagged = shape.largest_tagged;
  traits_.tagged_segment = shape.largest_tagged > 0 ? 4 * kLine : 0;
  traits_.refusal_means_gone = network.weather.software;
  traits_.moves_bytes_in_software = network.weather.software || shape.largest_tagged > 0;
  traits_.stops_with_peer = traits_.moves_bytes_in_software && !network.weather.software;
  traits_.loops_back = !network.weather.software || shape.reaches_gpu;
  traits_.reads_in_hardware = !network.weather.software && shape.reads_in_hardware;
  traits_.replaces_endpoints = shape.recovers;
  traits_.reaches_gpu = shape.reaches_gpu;
  traits_.gathers_from_gpu = shape.gathers_from_gpu;
  const std::size_t size = traits_.packet_memory_bytes();
  packet_memory_ = std::make_unique_for_overwrite<std::byte[]>(size);
  packet_region_ = register_memory({packet_memory_.get(), size});
}

transport::Memory SimFabric::register_memory(std::span<std::byte> bytes, bool on_gpu) {
  transport::Memory memory{reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size()};
  memory.on_gpu = on_gpu;
  if (on_gpu) on_gpu_.insert(bytes.data());
  memory.remote_begin = network_.weather.software ? 0 : memory.begin;
  for (unsigned rail = 0; rail < traits_.rails; ++rail) {
    memory.keys[rail] = ++network_.last_key_ * wire::kMaxRails + rail;
    memory.descriptors[rail] = std::bit_cast<void*>(memory.keys[rail]);
    regions_[memory.keys[rail]] = bytes;
  }
  return memory;
}

void SimFabric::deregister_memory(const transport::Memory& memory) {
  if (network_.defect == Defect::registration_stays_open) return;
  for (const std::uint64_t key : memory.keys) regions_.erase(key);
}

std::size_t SimFabric::addresses_of_peers() const {
  return std::ranges::count_if(inserted_, [&](const auto& entry) { return fabric_of(entry.first) != number_; });
}

bool SimFabric::is_flushed(std::span<const std::byte> bytes) const {
  return std::ranges::all_of(rails_, [&](const Rail& rail) {
    return rail.unflushed.lower_bound(bytes.data()) == rail.unflushed.lower_bound(bytes.data() + bytes.size());
  });
}

wire::Address SimFabric::address(unsigned rail) const { return address_of(number_, rail); }

wire::Address SimFabric::sink_address(unsigned rail) const {
  return address_of(number_, rail + (has_separate_sinks_ || traits_.replaces_endpoints ? wire::kMaxRails : 0),
                    rails_[rail].sink_number);
}

std::string SimFabric::describe(unsigned /*rail*/, const wire::Address& address) {
  return fmt::format("sim://{}", wire::get<transport::Destination>(address.data()));
}

Result<transport::Destination> SimFabric::insert(unsigned rail, const wire::Address& address) {
  const auto destination = wire::get<transport::Destination>(address.data());
  const std::size_t fabric = fabric_of(destination);
  if (fabric >= network_.fabrics_.size() || destination % wire::kMaxRails != rail ||
      rail >= network_.fabrics_[fabric]->traits_.rails) {
    return make_error(Fault::system, "no such address: {}", describe(rail, address));
  }
  ++inserted_[destination];
  return destination;
}

Status SimFabric::remove(unsigned /*rail*/, const wire::Address& address) {
  const auto destination = wire::get<transport::Destination>(address.data());
  if (--inserted_.at(destination) == 0) inserted_.erase(destination);
  return {};
}

void SimFabric::check_packet(const std::byte* bytes, std::size_t size) const {
  require(size <= kPacketBytes && bytes >= packet_memory_.get() &&
              bytes + size <= packet_memory_.get() + traits_.packet_memory_bytes(),
          "a packet is too long or is not in packet memory");
}

transport::Posted SimFabric::receive(std::byte* bytes, std::size_t size, transport::Operation& operation) {
  require(!closed_, "a receive is posted on a closed endpoint");
  check_packet(bytes, size);
  if (network_.random.percent(network_.weather.refusal_percent)) return transport::Posted::later;
  require(owned_.insert(&operation).second, "invariant 5: a context is posted twice");
  rails_.at(operation.rail).receives.push_back({{bytes, size}, &operation});
  return transport::Posted::yes;
}

transport::Posted SimFabric::send(transport::Destination to, const std::byte* bytes, std::size_t size,
                                  transport::Operation& operation) {
  check_packet(bytes, size);
  return transmit(to, operation, {bytes, size}, {});
}

transport::Posted SimFabric::gather(transport::Destination to, const std::byte* bytes, std::size_t size,
                                    const transport::WorkRequest& payload, transport::Operation& operation) {
  check_packet(bytes, size);
  check_source(payload);
  const bool is_on_gpu = on_gpu_.contains(regions_.at(std::bit_cast<std::uint64_t>(payload.descriptor)).data());
  require((traits_.gathers_from_gpu || !is_on_gpu) && payload.rail == operation.rail &&
              size + payload.length <= kPacketBytes,
          "a packet is gathered where it cannot be");
  Network::Transfer transfer;
  transfer.write = payload;
  transfer.bytes.assign(bytes, bytes + size);
  return transmit(to, operation, {payload.local, payload.length}, std::move(transfer));
}

transport::Posted SimFabric::read(transport::Destination from, transport::WorkRequest& read) {
  check_source(read);
  if (network_.defect == Defect::every_read_is_repeated) static_cast<transport::Transfer&>(read).is_repeatable = true;
  Network::Transfer transfer;
  transfer.is_read = true;
  transfer.write = read;
  return transmit(from, read, {}, std::move(transfer));
}

transport::Posted SimFabric::send_tagged(transport::Destination to, transport::WorkRequest& send) {
  check_source(send);
  require(send.length <= std::min(traits_.tagged_segment, network_.fabrics_[fabric_of(to)]->traits_.tagged_segment),
          "a tagged send is too long");
  Network::Transfer transfer;
  transfer.is_tagged = true;
  transfer.write = send;
  return transmit(to, send, {send.local, send.length}, std::move(transfer));
}

transport::Posted SimFabric::receive_tagged(transport::WorkRequest& receive) {
  check_source(receive);
  require(owned_.insert(&receive).second, "invariant 5: a context is posted twice");
  return post_tagged_receive(receive.key, &receive);
}

transport::Posted SimFabric::discard_tagged(unsigned /*rail*/, std::uint64_t match) {
  return network_.defect == Defect::discard_is_lost ? transport::Posted::yes : post_tagged_receive(match, nullptr);
}

void SimFabric::cancel(transport::Operation& receive) {
  if (std::erase_if(tagged_receives_, [&](const auto& entry) { return entry.second == &receive; }) > 0 && !closed_)
    push(receive.rail, {&receive, 0, 0, transport::Cause::rail});
}

transport::Posted SimFabric::post_tagged_receive(std::uint64_t match, transport::WorkRequest* receive) {
  require(!closed_, "a receive is posted on a closed endpoint");
  require(tagged_receives_.emplace(match, receive).second, "a tagged send is received twice");
  match_tagged(match);
  return transport::Posted::yes;
}

void SimFabric::match_tagged(std::uint64_t match) {
  if (!unexpected_.contains(match) || !tagged_receives_.contains(match)) return;
  const Bytes bytes = std::move(unexpected_.extract(match).mapped());
  transport::WorkRequest* const receive = tagged_receives_.extract(match).mapped();
  if (receive == nullptr) return;
  const auto region = regions_.find(std::bit_cast<std::uint64_t>(receive->descriptor));
  require(region != regions_.end(), "a tagged receive is open in memory that has been released");
  require(receive->length == bytes.size(), "a tagged receive does not fit its send");
  network_.on_landing(receive->local, bytes);
  std::ranges::copy(bytes, receive->local);
  if (on_gpu_.contains(region->second.data())) rails_[receive->rail].unflushed[receive->local] = network_.now;
  push(receive->rail, {receive, bytes.size()});
}

void SimFabric::check_source(const transport::WorkRequest& write) const {
  const auto key = std::bit_cast<std::uint64_t>(write.descriptor);
  const auto source = regions_.find(key);
  require(source != regions_.end() && key % wire::kMaxRails == write.rail && write.local >= source->second.data() &&
              write.local + write.length <= source->second.data() + source->second.size(),
          "a transfer's descriptor is not that of its local bytes on its rail");
  require(write.length > 0 && write.length <= traits_.largest_transfer, "a transfer is empty or too long");
}

transport::Posted SimFabric::write(transport::Destination to, transport::WorkRequest& write) {
  check_source(write);
  Network::Transfer transfer;
  transfer.is_write = true;
  transfer.write = write;
  if (write.key % wire::kMaxRails != write.rail) transfer.write.key = 0;
  for (std::size_t offset = 0; offset < write.length; offset += kLine) transfer.lines_left.push_back(offset);
  return transmit(to, write, {write.local, write.length}, std::move(transfer));
}

transport::Posted SimFabric::transmit(transport::Destination to, transport::Operation& operation,
                                      std::span<const std::byte> bytes, Network::Transfer transfer) {
  require(!closed_, "a post is made on a closed endpoint");
  require(inserted_.contains(to) && to % wire::kMaxRails == operation.rail,
          "a post names an address that is not in use");
  transfer.to = network_.fabrics_[fabric_of(to)];
  transfer.to_sink = to % kEndpoints >= wire::kMaxRails;
  transfer.sink_number = to >> kSinkNumberShift;
  transfer.rail = operation.rail;
  Rail& rail = rails_[operation.rail];
  const Nic worst = std::max(nics[transfer.rail], transfer.to->nics[transfer.rail]);
  const bool cannot_connect = Network::has_lost_its_target(transfer) || worst == Nic::dead ||
                              (worst == Nic::silent && !rail.connected.contains(to));
  if (network_.random.percent(network_.weather.refusal_percent) || transfer.to->cut_off[operation.rail] ||
      rail.writer_is_closed || (network_.weather.software && cannot_connect)) {
    return transport::Posted::later;
  }
  require(owned_.insert(&operation).second, "invariant 5: a context is posted twice");
  require(++rail.transmits <= traits_.max_sends + traits_.max_transfers, "invariant 9: a send queue overran");
  if (transfer.is_write && traits_.replaces_endpoints) network_.check_is_only_attempt(transfer);
  rail.connected.insert(to);
  transfer.posted_at = network_.now;
  transfer.from = this;
  transfer.operation = &operation;
  transfer.source = bytes.data();
  transfer.as_posted.assign(bytes.begin(), bytes.end());
  transfer.bytes.insert(transfer.bytes.end(), bytes.begin(), bytes.end());
  if (transfer.is_write || transfer.is_read || transfer.is_tagged || network_.on_packet(*this, transfer.bytes)) {
    network_.transfers_.push_back(std::move(transfer));
  } else {
    Network::complete(transfer);
  }
  return transport::Posted::yes;
}

void SimFabric::copy(std::byte* to, const std::byte* from, std::size_t size) const {
  for (const auto& [key, region] : regions_) {
    require(!on_gpu_.contains(region.data()) || to < region.data() || to >= region.data() + region.size(),
            "the CPU writes to GPU memory");
  }
  if (size > 0) network_.on_landing(to, {from, size});
  std::copy_n(from, size, to);
}

// The network does not stand still meanwhile, and of the completions that are not read by then, any may be lost.
Status SimFabric::close_endpoint(transport::Role part, unsigned rail) {
  require(traits_.replaces_endpoints, "an endpoint is replaced without failover");
  for (std::size_t steps = network_.random.below(16); steps > 0; --steps) network_.step();
  const bool is_sink = part == transport::Role::sink;
  if (is_sink && network_.defect == Defect::sink_stays_open) return {};
  rails_[rail].hides_completions = is_sink && network_.defect == Defect::sink_is_not_drained;
  (is_sink ? rails_[rail].sink_is_closed : rails_[rail].writer_is_closed) = true;
  is_sink ? rails_[rail].unflushed.clear() : orphan_posts(rail);  // Closing a sink includes a pause.
  std::erase_if(rails_[rail].completions, [&](const Completion& one) {
    const bool is_a_post = one.operation != nullptr && one.operation->kind != transport::Operation::Kind::receive;
    const bool is_lost =
        (is_sink ? one.operation == nullptr : is_a_post) && (rail == broken_queue || network_.random.percent(50));
    if (is_lost) account_for(rail, one);
    return is_lost;
  });
  return {};
}

// What has left may still arrive.
void SimFabric::orphan_posts(unsigned rail) {
  rails_[rail].connected.clear();
  for (auto* transfers : {&network_.transfers_, &network_.held_up_}) {
    for (Network::Transfer& transfer : *transfers) {
      if (transfer.from != this || transfer.rail != rail) continue;
      if (transfer.is_read && network_.random.percent(50)) network_.place_read(transfer);
      Network::complete(transfer, transport::Cause::rail);
    }
    std::erase_if(*transfers, [&](const Network::Transfer& transfer) {
      return transfer.from == this && transfer.rail == rail && (transfer.is_read || network_.random.percent(50));
    });
  }
}

Status SimFabric::open_endpoint(transport::Role part, unsigned rail) {
  if (part == transport::Role::sink && network_.defect == Defect::sink_stays_open) return {};
  rails_[rail].hides_completions = false;
  if (nics[rail] == Nic::dead && network_.random.percent(20)) return make_error(Fault::system, "the NIC is dead");
  if (part == transport::Role::sink) ++rails_[rail].sink_number;
  (part == transport::Role::sink ? rails_[rail].sink_is_closed : rails_[rail].writer_is_closed) = false;
  return {};
}

Status SimFabric::close_endpoints() {
  closed_ = true;
  for (Rail& rail : rails_) rail = {.unflushed = std::move(rail.unflushed)};
  return {};
}

void SimFabric::push(unsigned rail, Completion completion) {
  rails_[rail].completions.push_back(completion);
  require(completion.operation != nullptr ||
              ++rails_[rail].immediates <=
                  traits_.immediate_budget + (traits_.reaches_gpu ? transport::FabricTraits::kStagingBuffers : 0),
          "invariant 9: a completion queue overran");
}

void SimFabric::account_for(unsigned rail, const Completion& completion) {
  if (completion.operation == nullptr) {
    --rails_[rail].immediates;
    return;
  }
  owned_.erase(completion.operation);
  if (completion.operation->kind < transport::Operation::Kind::receive) --rails_[rail].transmits;
}

std::vector<SimFabric::Completion> SimFabric::take_completions(unsigned rail) {
  require(!closed_, "a closed endpoint is polled");
  auto& queue = rails_[rail].completions;
  if (rails_[rail].hides_completions || queue.empty()) return {};
  std::vector<Completion> taken;
  for (std::size_t count = std::min(queue.size(), network_.random.between(1, 16)); count > 0; --count) {
    account_for(rail, taken.emplace_back(take_at(queue, network_.random.below(queue.size()))));
  }
  return taken;
}

}  // namespace railyard::sim
