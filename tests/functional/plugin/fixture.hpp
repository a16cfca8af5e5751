// What the tests of the built library share. They load the one that NCCL_NET_PLUGIN names, under scripts/loopback.sh.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <list>
#include <optional>
#include <string>

#include "base/environment.hpp"
#include "support/child.hpp"
#include "support/traffic.hpp"

namespace railyard::test {

using nccl::Result;
using testing::AllOf;
using testing::HasSubstr;

// An environment variable, for as long as this lives. The plugin reads them when it has no other context open.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name), before_(environment::get(name)) { set(value); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { set(before_ ? before_->c_str() : nullptr); }

 private:
  void set(const char* value) const { value == nullptr ? unsetenv(name_) : setenv(name_, value, 1); }

  const char* name_;
  std::optional<std::string> before_;
};

// One message of each path.
inline Script short_script(std::uint64_t seed = 0) { return Script{{}, seed}.add({{24, 4096}}).add({{300000}}); }

inline void with_net(const std::function<void(Scope&, Net&)>& body) {
  take_log();
  Scope::run([&](Scope& scope) { body(scope, open_net(scope)); });
}

// Each end has a context of its own, as two ranks have.
inline void with_link(const std::function<void(Scope&, Net&, const Link&)>& body) {
  with_net([&](Scope& scope, Net& net) { body(scope, net, link_locally(scope, net, open_net(scope))); });
}

inline void* post_receive(const Comm& comm, const Slot& slot) {
  void* request = nullptr;
  check(comm.net->irecv(comm.pointer, {&slot, 1}, request), "irecv");
  return request;
}

inline void* post_send(const Comm& comm, const Slot& slot) {
  void* request = nullptr;
  await("isend", [&] { return check(comm.net->isend(comm.pointer, slot, request), "isend"), request != nullptr; });
  return request;
}

inline void finish_all(std::list<Sending>& senders, std::list<Receiving>& receivers) {
  await("the messages", [&] {
    return std::ranges::count_if(senders, &Sending::step) + std::ranges::count_if(receivers, &Receiving::step) ==
           std::ssize(senders) + std::ssize(receivers);
  });
}

// What `body` throws.
inline std::string failure_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no failure";
}

// What `body` prints on standard error.
inline std::string stderr_of(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  const std::string failure = failure_of(body);
  std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_EQ(failure, "no failure");
  return printed;
}

// How `check` words a result.
inline std::string returned(Result result) { return fmt::format("returned {}", static_cast<int>(result)); }

// In host memory, where the plugin reaches no GPU.
inline std::size_t largest_eager() { return environment::get("OFI_NCCL_FAILOVER") ? 992 : 8192; }

}  // namespace railyard::test
