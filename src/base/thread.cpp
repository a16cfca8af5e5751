#include "base/thread.hpp"

#include <pthread.h>
#include <sched.h>

#include <csignal>

#include "base/log.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

// A thread starts with its maker's mask.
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

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    try {
      body();
    } catch (const std::exception& exception) {
      log::alert(concat("the thread ", name, " has failed: ", exception.what()));
    }
  });
}

unsigned usable_processors() {
  cpu_set_t allowed;
  // It fails only where there are more processors than the set holds.
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

}  // namespace railyard
