#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

namespace railyard {

// A thread that takes none of the application's signals. `name` has at most 15 characters. If `body` throws, that is
// logged and the thread ends.
std::thread start_thread(const char* name, std::function<void()> body);

// A thread that does its work over and over for a millisecond or two after it is roused, and otherwise sleeps.
class Spinner {
 public:
  Spinner() = default;
  Spinner(const Spinner&) = delete;
  Spinner& operator=(const Spinner&) = delete;
  ~Spinner() { stop(); }

  void start(const char* name, std::function<void()> work);
  void stop();

  void rouse() {
    if (!roused_.load() && !roused_.exchange(true)) roused_.notify_one();
  }
  // Only a hint.
  bool is_awake() const { return is_awake_.load(std::memory_order_relaxed); }

 private:
  void run(const std::function<void()>& work);

  alignas(64) std::atomic<bool> roused_{false};
  std::atomic<bool> is_awake_{false};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

// What one thread, or the holder of a lock, has to tell any other.
class FirstFailure {
 public:
  void set(const std::string& text) {
    if (is_set_) return;
    text_ = text;
    is_set_ = true;
  }
  const std::string* get() const { return is_set_.load(std::memory_order_acquire) ? &text_ : nullptr; }

 private:
  std::atomic<bool> is_set_{false};
  std::string text_;
};

// The number of processors that the calling thread may run on.
unsigned usable_processors();

}  // namespace railyard
