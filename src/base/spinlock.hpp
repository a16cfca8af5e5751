#pragma once

#include <atomic>
#include <thread>

namespace railyard {

// A lock for short sections that are rarely contended. A waiter soon yields, as the holder may need its core.
class Spinlock {
 public:
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void unlock() { held_.store(false, std::memory_order_release); }
  void lock() {
    if (!try_lock()) [[unlikely]] {
      wait();
    }
  }

 private:
  [[gnu::cold, gnu::noinline]] void wait() {
    constexpr unsigned kSpinsPerYield = 128;
    for (unsigned spins = 1; held_.load(std::memory_order_relaxed) || !try_lock(); ++spins) {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
      if (spins % kSpinsPerYield == 0) std::this_thread::yield();
    }
  }

  std::atomic<bool> held_{false};
};

}  // namespace railyard
