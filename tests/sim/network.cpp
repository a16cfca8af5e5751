#include "sim/network.hpp"

#include <algorithm>
#include <bit>

#include "sim/detail.hpp"

namespace railyard::sim {

bool Network::step() {
  if (!repeats_.empty() && random.percent(2)) transfers_.push_back(take_at(repeats_, random.below(repeats_.size())));
  if (transfers_.empty()) return false;
  const std::size_t position = random.below(transfers_.size());
  Transfer& transfer = transfers_[position];

  bool over = false;
  if (transfer.from != nullptr && transfer.from->closed_) {
    over = true;
  } else if (is_hindered(transfer)) {
    hinder(take_at(transfers_, position));
  } else if (has_lost_its_target(transfer)) {
    complete(transfer, weather.software ? transport::Cause::rail : transport::Cause::endpoint_gone);
    over = true;
  } else if (transfer.is_read) {
    land_read(transfer);
    over = true;
  } else if (transfer.is_tagged) {
    over = land_tagged(transfer);
  } else if (weather.software && transfer.operation != nullptr && random.percent(50)) {
    complete(transfer);
  } else if (!weather.software || !transfer.to->paused) {
    over = transfer.is_write ? land_write(transfer) : land_packet(transfer);
  }
  if (over) take_at(transfers_, position);
  return true;
}

bool Network::is_hindered(const Transfer& transfer) {
  return transfer.from != nullptr && !transfer.is_late &&
         (transfer.from->nics[transfer.rail] != Nic::working || transfer.to->nics[transfer.rail] != Nic::working);
}

void Network::hinder(Transfer transfer) {
  // Where reads cannot always show that a rail is silent, the protocol counts on the network to give up.
  const transport::FabricTraits& traits = transfer.from->traits_;
  const bool has_timed_out = (!traits.reads_in_hardware || traits.moves_bytes_in_software) &&
                             now - transfer.posted_at > std::chrono::seconds(15);
  if (has_timed_out) transfer.from->rails_[transfer.rail].connected.clear();
  if (has_timed_out || transfer.from->nics[transfer.rail] == Nic::dead ||
      transfer.to->nics[transfer.rail] == Nic::dead) {
    // The NIC may take a write, and die before it has placed it.
    const bool is_swallowed = transfer.is_write && transfer.from != transfer.to && random.percent(10);
    if (transfer.is_read && random.percent(50)) place_read(transfer);
    complete(transfer, is_swallowed ? std::nullopt : std::optional(transport::Cause::rail));
    transfer.is_late = true;
    if (transfer.is_read || random.percent(50)) return;
  }
  held_up_.push_back(std::move(transfer));
}

void Network::stir() {
  for (std::size_t position = held_up_.size(); position-- > 0;) {
    const Transfer& transfer = held_up_[position];
    if (!is_hindered(transfer) ? random.percent(transfer.is_late ? 10 : 40) : random.percent(2))
      transfers_.push_back(take_at(held_up_, position));
  }
}

bool Network::has_lost_its_target(const Transfer& transfer) {
  const SimFabric::Rail& rail = transfer.to->rails_[transfer.rail];
  return transfer.to->closed_ ||
         (transfer.to_sink && (rail.sink_is_closed || rail.sink_number != transfer.sink_number));
}

void Network::check_is_only_attempt(const Transfer& write) const {
  const auto is_rival = [&](const Transfer& other) {
    return other.is_write && other.to == write.to && other.write.immediate == write.write.immediate &&
           other.write.address == write.write.address && !has_lost_its_target(other);
  };
  require(std::ranges::none_of(transfers_, is_rival) && std::ranges::none_of(held_up_, is_rival),
          "invariant 2: a stripe is written again while an earlier attempt can still land");
}

void Network::inject(const SimFabric& to, unsigned rail, Bytes packet) {
  Transfer& transfer = transfers_.emplace_back();
  transfer.to = fabrics_[to.number_];
  transfer.rail = rail;
  transfer.bytes = std::move(packet);
}

bool Network::land_packet(Transfer& transfer) {
  if (transfer.to_sink) {
    require(wire::type_of(transfer.bytes) == wire::Type::ping, "a sink is sent a packet to read");
    complete(transfer);
    return true;
  }
  if (transfer.operation != nullptr && lost_its_source(transfer)) {
    complete(transfer, transport::Cause::memory);
    return true;
  }
  auto& receives = transfer.to->rails_[transfer.rail].receives;
  if (receives.empty()) return false;
  const SimFabric::PostedReceive receive = receives.front();
  receives.pop_front();
  const bool fits = transfer.bytes.size() <= receive.bytes.size();
  if (fits) std::ranges::copy(transfer.bytes, receive.bytes.begin());
  transfer.to->push(transfer.rail, {receive.operation, transfer.bytes.size(), 0,
                                    fits ? std::nullopt : std::optional(transport::Cause::rail)});
  complete(transfer);
  if (random.percent(weather.repeat_percent)) repeats_.emplace_back(transfer).from = nullptr;
  return true;
}

bool Network::land_write(Transfer& transfer) {
  SimFabric& target = *transfer.to;
  require(transfer.to_sink == (target.has_separate_sinks_ || target.traits_.replaces_endpoints),
          "a write is not aimed at a sink");
  const auto region = target.regions_.find(transfer.write.key);
  if (region == target.regions_.end()) {
    require(!weather.software, "a write is under way into memory whose registration has closed");
    complete(transfer, transport::Cause::memory);
    return true;
  }
  require(transfer.from == &target || target.inserted_.contains(destination_of(transfer.from->number_, transfer.rail)),
          "the target of a write does not have the writer's address");
  const std::span<std::byte> memory = region->second;
  const std::size_t start =
      transfer.write.address - (weather.software ? 0 : reinterpret_cast<std::uintptr_t>(memory.data()));
  require(start <= memory.size() && transfer.bytes.size() <= memory.size() - start, "a write is out of bounds");

  for (std::size_t lines = random.between(1, transfer.lines_left.size()); lines > 0; --lines) {
    const std::size_t offset = take_at(transfer.lines_left, random.below(transfer.lines_left.size()));
    const auto line = std::span(transfer.bytes).subspan(offset, std::min(kLine, transfer.bytes.size() - offset));
    on_landing(&memory[start + offset], line);
    std::ranges::copy(line, &memory[start + offset]);
    if (target.on_gpu_.contains(memory.data())) target.rails_[transfer.rail].unflushed[&memory[start + offset]] = now;
  }
  const bool is_whole = transfer.lines_left.empty();
  if ((is_whole || defect == Defect::immediate_comes_early) && !std::exchange(transfer.is_announced, true)) {
    target.push(transfer.rail + (target.has_separate_sinks_ ? wire::kMaxRails : 0),
                {nullptr, transfer.bytes.size(), transfer.write.immediate});
  }
  if (is_whole || defect == Defect::write_completes_early) complete(transfer);
  return is_whole;
}

// It completes whether or not its receive is posted.
bool Network::land_tagged(Transfer& transfer) {
  SimFabric& target = *transfer.to;
  if (target.paused) return false;
  complete(transfer);
  target.unexpected_[transfer.write.key] = transfer.bytes;
  target.match_tagged(transfer.write.key);
  return true;
}

void Network::land_read(Transfer& transfer) {
  SimFabric& target = *transfer.to;
  require(transfer.from == &target || transfer.from->traits_.reads_in_hardware, "a read is made where it cannot be");
  const auto region = target.regions_.find(transfer.write.key);
  if (region == target.regions_.end()) {
    require(!target.traits_.moves_bytes_in_software, "a read is under way from memory that has been released");
    return complete(transfer, transport::Cause::memory);
  }
  require(transfer.write.key % wire::kMaxRails == transfer.rail, "a read has the key of another rail");
  if (!target.inserted_.contains(destination_of(transfer.from->number_, transfer.rail)))
    return complete(transfer, transport::Cause::rail);
  if (target.on_gpu_.contains(region->second.data())) {
    target.rails_[transfer.rail].unflushed.clear();
    // Assumption A4 of docs/failover.md.
    for (SimFabric::Rail& rail : target.rails_) {
      if (target.traits_.replaces_endpoints)
        std::erase_if(rail.unflushed,
                      [&](const auto& line) { return now - line.second >= std::chrono::milliseconds(10); });
    }
  }
  place_read(transfer);
  if (defect == Defect::get_hides_its_rail && transfer.write.length > 8) transfer.operation->rail = 0;
  complete(transfer);
}

// A read that fails may have done this too.
void Network::place_read(const Transfer& transfer) const {
  const auto region = transfer.to->regions_.find(transfer.write.key);
  if (region == transfer.to->regions_.end() || lost_its_source(transfer)) return;
  const std::span<std::byte> memory = region->second;
  const std::size_t start =
      transfer.write.address - (weather.software ? 0 : reinterpret_cast<std::uintptr_t>(memory.data()));
  require(start <= memory.size() && transfer.write.length <= memory.size() - start, "a read is out of bounds");
  SimFabric& reader = *transfer.from;
  std::byte* const local = transfer.write.local;
  if (!reader.packet_region_.contains(local, 1)) on_landing(local, memory.subspan(start, transfer.write.length));
  std::memmove(local, &memory[start], transfer.write.length);
  if (reader.on_gpu_.contains(reader.regions_.at(std::bit_cast<std::uint64_t>(transfer.write.descriptor)).data()))
    reader.rails_[transfer.rail].unflushed[local] = now;
}

bool Network::lost_its_source(const Transfer& transfer) {
  const auto key = std::bit_cast<std::uint64_t>(transfer.write.descriptor);
  return key != 0 && !transfer.from->regions_.contains(key);
}

void Network::complete(Transfer& transfer, std::optional<transport::Cause> failure) {
  if (transfer.operation == nullptr) return;
  if (lost_its_source(transfer)) {
    require(!transfer.from->traits_.moves_bytes_in_software, "a write is under way from memory that has been released");
    failure = transport::Cause::memory;
  } else {
    require(std::equal(transfer.as_posted.begin(), transfer.as_posted.end(), transfer.source),
            "invariant 5: a source changed before its completion");
  }
  if (transfer.from->network_.defect == Defect::source_is_reused && transfer.is_write && !failure &&
      transfer.from != transfer.to) {
    std::fill_n(const_cast<std::byte*>(transfer.source), transfer.as_posted.size(), std::byte{});
  }
  transfer.from->push(transfer.rail, {std::exchange(transfer.operation, nullptr), 0, 0, failure});
}

}  // namespace railyard::sim
