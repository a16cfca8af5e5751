#include "ofi/drain.hpp"

#include <algorithm>

namespace railyard::ofi {

void Drain::start(Endpoint& endpoint, std::span<const std::byte> ping, void* descriptor) {
  endpoint_ = &endpoint;
  packet_ = ping;
  descriptor_ = descriptor;
  endpoint.for_each_address([&](const wire::Address& address, proto::Destination destination) {
    pings_.push_back({{}, address, destination, Ping::State::unposted});
  });
}

bool Drain::step() {
  if (pings_.empty()) return true;
  for (Ping& ping : pings_) {
    if (ping.state != Ping::State::unposted) continue;
    const ssize_t code =
        fi_send(endpoint_->get(), packet_.data(), packet_.size(), descriptor_, ping.destination, &ping);
    if (code != -FI_EAGAIN) ping.state = code == 0 ? Ping::State::posted : Ping::State::complete;
  }

  constexpr int kMostReads = 64;
  std::array<fi_cq_data_entry, 64> entries;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const ssize_t count = fi_cq_read(endpoint_->queue(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) break;
    for (ssize_t number = 0; number < count; ++number) note_completion(entries[number].op_context);
    if (count >= 0) continue;
    const Result<Failure> failure = endpoint_->read_error(count);
    if (!failure) return true;  // Nothing more can be learnt.
    note_completion(failure->context);
  }
  return std::ranges::all_of(pings_, [](const Ping& ping) { return ping.state == Ping::State::complete; });
}

// Removing an address releases the provider's transfers with that peer, the ping among them. The peer's provider
// drops the second ping as a repeat, which is all the same here.
void Drain::cancel_transfers() {
  if (endpoint_ == nullptr) return;
  if (const Status removed = endpoint_->remove_all(); !removed) log::warn(removed.error().text);
  for (Ping& ping : pings_) {
    if (ping.state == Ping::State::complete) continue;
    const Result<proto::Destination> destination = endpoint_->insert(ping.address);
    if (destination) ping.destination = *destination;
    ping.state = destination ? Ping::State::unposted : Ping::State::complete;
  }
}

void Drain::note_completion(const void* context) {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(context) - reinterpret_cast<std::uintptr_t>(pings_.data());
  if (offset < pings_.size() * sizeof(Ping)) pings_[offset / sizeof(Ping)].state = Ping::State::complete;
}

}  // namespace railyard::ofi
