#include "ofi/sinks.hpp"

#include <mutex>

namespace railyard::ofi {

Status Sinks::open(const QueueSizes& sizes) {
  for (unsigned rail = 0; rail < domains_.rails(); ++rail) {
    if (Status opened = endpoints_[rail].open(domains_.sink(rail), sizes, domains_.quirks()); !opened) return opened;
  }
  thread_.start("railyard-recv", [this] { serve(); });
  return {};
}

Status Sinks::close_endpoints() {
  thread_.stop();
  const std::lock_guard lock(lock_);
  Status status;
  for (Endpoint& endpoint : endpoints_) status.also(endpoint.close_endpoint());
  return status;
}

Status Sinks::close() {
  Status status = close_endpoints();
  for (Endpoint& endpoint : endpoints_) status.also(endpoint.close());
  return status;
}

void Sinks::serve() {
  const std::unique_lock lock(lock_, std::try_to_lock);
  for (unsigned rail = 0; lock && rail < domains_.rails(); ++rail) serve(rail);
}

void Sinks::serve(unsigned rail) {
  PingBuffer& ping = pings_[rail];
  if (!ping.posted) [[unlikely]] {
    ping.posted = fi_recv(endpoints_[rail].get(), &ping.bytes, sizeof ping.bytes, nullptr, FI_ADDR_UNSPEC, &ping) == 0;
  }
  std::array<fi_cq_data_entry, 16> entries;
  if (arrivals_.room() < entries.size()) return;
  const ssize_t count = fi_cq_read(endpoints_[rail].queue(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return;
  if (count < 0) [[unlikely]] {
    return note_error(rail, count);
  }
  for (const fi_cq_data_entry& entry : std::span(entries.data(), static_cast<std::size_t>(count))) {
    if ((entry.flags & FI_REMOTE_WRITE) != 0) {
      arrivals_.push({rail, static_cast<std::uint32_t>(entry.data), written_length(entry)});
    } else {
      ping.posted = false;
    }
  }
}

// The writer of a write that failed here learns of it too, and tells the connection.
void Sinks::note_error(unsigned rail, long code) {
  const Result<Failure> failure = endpoints_[rail].read_error(code);
  if (failure && failure->context != nullptr) pings_[rail].posted = false;
  if (!failure) breakdown_.set(failure.error().text);
}

}  // namespace railyard::ofi
