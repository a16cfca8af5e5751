// Endpoints that only take writes, and a thread that serves them while the engine's own thread is busy sending.
//
// On tcp the CPU copies every byte, in the thread that polls. NCCL has one thread for both directions of a
// communicator, and that thread is then the limit. With this one the two directions are copied on two cores.
#pragma once

#include <array>

#include "base/ring.hpp"
#include "base/thread.hpp"
#include "ofi/endpoint.hpp"

namespace railyard::ofi {

class Sinks {
 public:
  explicit Sinks(Domains& domains) : domains_(domains), lock_(domains.sink_lock()) {}

  Status open(const QueueSizes& sizes);
  Status close_endpoints();
  Status close();

  const wire::Address& address(unsigned rail) const { return endpoints_[rail].address(); }

  void rouse() { thread_.rouse(); }

  // Hands over the writes that have landed, and never waits for the thread. One caller at a time.
  template <class Handler>
  std::size_t poll(Handler& handler) {
    // While the thread copies, the caller is free to send.
    if (arrivals_.front() == nullptr && !thread_.is_awake()) serve();
    std::size_t count = 0;
    for (const Arrival* next = arrivals_.front(); next != nullptr; next = arrivals_.front(), ++count) {
      handler.on_immediate(next->rail, next->immediate, next->length);
      arrivals_.pop();
    }
    if (const std::string* cause = breakdown_.get()) [[unlikely]] {
      handler.on_breakdown(*cause);
    }
    return count;
  }

 private:
  struct Arrival {
    unsigned rail;
    std::uint32_t immediate;
    std::size_t length;
  };
  // Peers ping a sink to see that it can be reached. tcp needs no registration for that, and nobody reads it.
  struct PingBuffer {
    fi_context2 context;
    wire::Header bytes;
    bool posted;
  };

  void serve();
  void serve(unsigned rail);
  [[gnu::cold]] void note_error(unsigned rail, long code);

  Domains& domains_;
  Spinlock& lock_;
  std::array<PingBuffer, wire::kMaxRails> pings_{};
  std::array<Endpoint, wire::kMaxRails> endpoints_;
  Ring<Arrival, 256> arrivals_;  // Whoever holds the lock adds to it.
  FirstFailure breakdown_;
  Spinner thread_;  // Last, so that it stops first.
};

}  // namespace railyard::ofi
