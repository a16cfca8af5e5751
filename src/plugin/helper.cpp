#include "plugin/helper.hpp"

#include <chrono>

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"

namespace railyard::plugin {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTickPeriod = std::chrono::milliseconds(10);
constexpr auto kLivelyPeriod = std::chrono::microseconds(500);
constexpr auto kLivelyFor = std::chrono::milliseconds(25);

}  // namespace

Helper::Helper(std::function<bool(bool)> attend)
    : attend_(std::move(attend)), thread_(start_thread("railyard", [this] { run(); })) {}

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
      log::warn(fmt::format("background progress failed: {}", exception.what()));
    }
    std::unique_lock lock(mutex_);
    const Clock::time_point until = now < lively_until ? Clock::now() + kLivelyPeriod : next_tick;
    if (wake_.wait_until(lock, until, [&] { return stopping_; })) return;
  }
}

}  // namespace railyard::plugin
