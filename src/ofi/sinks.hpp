// Endpoints that only take writes, and a thread that serves them while the engine's own thread is busy sending.
//
// On tcp the CPU copies every byte, in the thread that polls. NCCL has one thread for both directions of a
// communicator, and that thread is then the limit. With this one the two directions are copied on two cores.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <thread>

#include "ofi/endpoint.hpp"

namespace railyard::ofi {

class Sinks {
 public:
  explicit Sinks(Domains& domains) : domains_(domains), lock_(domains.sink_lock()) {}
  Sinks(const Sinks&) = delete;
  Sinks& operator=(const Sinks&) = delete;
  ~Sinks() { stop(); }

  Status open(std::size_t queue_size);
  Status close_endpoints();
  Status close();

  const wire::Address& address(unsigned rail) const { return endpoints_[rail].address(); }

  // Has the thread poll for the next millisecond or two. It sleeps at all other times.
  void rouse() {
    if (!roused_.exchange(true)) roused_.notify_one();
  }

  // Hands over the writes that have landed, and never waits for the thread. One caller at a time.
  template <class Handler>
  std::size_t poll(Handler& handler) {
    std::size_t taken = taken_.load(std::memory_order_relaxed);
    if (taken == added_.load(std::memory_order_acquire)) serve();
    const std::size_t count = added_.load(std::memory_order_acquire) - taken;
    for (const std::size_t end = taken + count; taken != end; ++taken) {
      const Arrival& arrival = arrivals_[taken % arrivals_.size()];
      handler.on_immediate(arrival.rail, arrival.immediate, arrival.length);
    }
    taken_.store(taken, std::memory_order_release);
    if (broken_.load(std::memory_order_acquire)) [[unlikely]] {
      handler.on_breakdown(breakdown_);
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
  void run();
  void stop();

  Domains& domains_;
  Spinlock& lock_;
  std::array<PingBuffer, wire::kMaxRails> pings_{};
  std::array<Endpoint, wire::kMaxRails> endpoints_;
  // A ring. Whoever holds the lock adds to it, and the caller of `poll` takes from it.
  std::array<Arrival, 256> arrivals_{};
  alignas(64) std::atomic<std::size_t> added_{0};
  std::atomic<bool> broken_{false};
  std::string breakdown_;  // Written once, before `broken_`.
  alignas(64) std::atomic<std::size_t> taken_{0};
  alignas(64) std::atomic<bool> roused_{false};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace railyard::ofi
