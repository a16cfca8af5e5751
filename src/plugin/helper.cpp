#include "plugin/helper.hpp"

#include <pthread.h>

#include <chrono>
#include <csignal>

#include "base/log.hpp"
#include "base/text.hpp"

namespace railyard::plugin {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTickPeriod = std::chrono::milliseconds(10);
constexpr auto kLivelyPeriod = std::chrono::microseconds(500);
constexpr auto kLivelyFor = std::chrono::milliseconds(25);

// A thread starts with its maker's mask, and the application's signals are not ours to take.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Helper::Helper(std::function<bool(bool)> attend) : attend_(std::move(attend)) {
  const SignalsBlocked blocked;
  thread_ = std::thread(&Helper::run, this);
  pthread_setname_np(thread_.native_handle(), "railyard");
}

void Helper::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Helper::run() {
  Clock::time_point next_tick;
  Clock::time_point lively_until;
  for (;;) {
    const Clock::time_point now = Clock::now();
    const bool tick = now >= next_tick;
    if (tick) next_tick = now + kTickPeriod;
    try {
      if (attend_(tick)) lively_until = now + kLivelyFor;
    } catch (const std::exception& exception) {
      log::warn(concat("background progress failed: ", exception.what()));
    }
    std::unique_lock lock(mutex_);
    const Clock::time_point until = now < lively_until ? Clock::now() + kLivelyPeriod : next_tick;
    if (wake_.wait_until(lock, until, [&] { return stopping_; })) return;
  }
}

}  // namespace railyard::plugin
