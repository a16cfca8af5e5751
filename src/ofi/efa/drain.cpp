#include "ofi/efa/drain.hpp"

#include <algorithm>
#include <thread>

namespace railyard::ofi::efa {

void Drain::start(std::span<Rail> rails, std::byte* packet, std::span<void* const> descriptors) {
  using namespace std::chrono;
  rails_ = rails;
  packet_ = packet;
  wire::put_header(packet, {wire::Type::ping});
  for (std::size_t rail = 0; rail < rails.size(); ++rail) {
    for (const auto& [address, entry] : rails[rail].inserted()) {
      if (entry.references > 0)
        pings_.push_back({{}, &rails[rail], descriptors[rail], address, entry.destination, Ping::State::unposted});
    }
  }
  for (const auto deadline = steady_clock::now() + 250ms; !step(); std::this_thread::sleep_for(50us)) {
    if (steady_clock::now() >= deadline) return cancel_transfers();
  }
}

bool Drain::step() {
  if (pings_.empty()) return true;
  for (Ping& ping : pings_) {
    if (ping.state != Ping::State::unposted) continue;
    const ssize_t code =
        fi_send(ping.rail->sender(), packet_, wire::kHeaderBytes, ping.descriptor, ping.destination, &ping);
    if (code != -FI_EAGAIN) ping.state = code == 0 ? Ping::State::posted : Ping::State::complete;
  }
  for (const Rail& rail : rails_) poll(rail);
  is_under_way_ = std::ranges::any_of(pings_, [](const Ping& ping) { return ping.state != Ping::State::complete; });
  return !is_under_way_;
}

void Drain::poll(const Rail& rail) {
  constexpr int kMostReads = 64;
  std::array<fi_cq_data_entry, 64> entries;
  Result<std::size_t> count = 1;
  for (int reads = 0; reads < kMostReads && count && *count > 0; ++reads) {
    count = rail.read(
        entries, [&](const fi_cq_data_entry& entry) { note_completion(entry.op_context); },
        [&](const Failure& failure) { note_completion(failure.context); });
  }
  // Nothing more can be learnt from a broken queue.
  for (Ping& ping : pings_) {
    if (!count && ping.rail == &rail) ping.state = Ping::State::complete;
  }
}

void Drain::note_completion(const void* context) {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(context) - reinterpret_cast<std::uintptr_t>(pings_.data());
  if (offset < pings_.size() * sizeof(Ping)) pings_[offset / sizeof(Ping)].state = Ping::State::complete;
}

// Removing an address releases the provider's transfers with that peer, the ping among them. The peer's provider
// drops the second ping as a repeat, which is all the same here.
void Drain::cancel_transfers() {
  for (Rail& rail : rails_) {
    if (const Status removed = rail.remove_all(); !removed) log::warn(removed.error().text);
  }
  for (Ping& ping : pings_) {
    if (ping.state == Ping::State::complete) continue;
    const Result<transport::Destination> destination = ping.rail->insert(ping.address);
    if (destination) ping.destination = *destination;
    ping.state = destination ? Ping::State::unposted : Ping::State::complete;
  }
}

}  // namespace railyard::ofi::efa
