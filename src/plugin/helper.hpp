// The thread that makes progress in the background. NCCL stops calling once its own requests are done, but peers still
// need answers.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace railyard::plugin {

class Helper {
 public:
  // `attend` is told whether a tick is due, and returns whether it should be called again soon.
  explicit Helper(std::function<bool(bool)> attend);
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() { stop(); }

  void stop();

 private:
  void run();

  std::function<bool(bool)> attend_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace railyard::plugin
