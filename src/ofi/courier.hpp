// Endpoints that only make writes, and a thread that posts half of the long ones through them.
//
// On tcp a post is the kernel's whole path for sending, which takes twice as long as receiving. With this thread two
// cores share that work, and a peer gets two TCP flows.
#pragma once

#include <optional>
#include <vector>

#include "base/ring.hpp"
#include "base/thread.hpp"
#include "ofi/endpoint.hpp"

namespace railyard::ofi {

// One caller at a time.
class Courier {
 public:
  Status open(const Domains& domains, const QueueSizes& sizes);
  Status close_endpoints();
  Status close();

  // `destination` is what the engine's own endpoint calls the address.
  Status insert(unsigned rail, const wire::Address& address, proto::Destination destination);
  Status remove(unsigned rail, const wire::Address& address);

  // False if the caller is to post it.
  bool take(proto::Destination to, proto::Write& write);

  // Hands over the writes that have ended, and never waits for the thread.
  template <class Handler>
  std::size_t poll(Handler& handler) {
    if (carried_ == 0) return 0;
    std::size_t count = 0;
    for (Outcome* next = outcomes_.front(); next != nullptr; next = outcomes_.front(), ++count) {
      const Outcome outcome = std::move(*next);
      outcomes_.pop();
      --carried_;
      if (outcome.mishap) [[unlikely]] {
        handler.on_error(*outcome.write, *outcome.mishap);
      } else {
        handler.on_completion(*outcome.write, 0, false);
      }
    }
    if (carried_ > 0) thread_.rouse();
    if (const std::string* cause = breakdown_.get()) [[unlikely]] {
      handler.on_breakdown(*cause);
    }
    return count;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // So a peer that has stopped holds no more than this, and neither ring can overflow.
  static constexpr std::size_t kMostCarried = 16;

  struct Route {
    proto::Destination destination = 0;
    bool is_connected = false;
  };
  struct Job {
    proto::Write* write;
    proto::Destination to;
  };
  struct Outcome {
    proto::Operation* write;
    std::optional<proto::Mishap> mishap;
  };

  ssize_t post(const Job& job) const;
  void serve();
  void post_next();
  void collect(const Endpoint& endpoint);

  unsigned rails_ = 0;
  std::array<std::vector<Route>, wire::kMaxRails> routes_;  // By the engine's destination, which is an index.
  std::size_t carried_ = 0;                                 // Taken, and not yet handed back.
  bool took_last_ = false;
  Ring<Job, kMostCarried> jobs_;
  Ring<Outcome, kMostCarried> outcomes_;
  FirstFailure breakdown_;

  alignas(64) Spinlock lock_;  // For every call on the endpoints.
  std::array<Endpoint, wire::kMaxRails> endpoints_;
  std::optional<Clock::time_point> refused_since_;
  Spinner thread_;  // Last, so that it stops first.
};

}  // namespace railyard::ofi
