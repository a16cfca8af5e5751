// A forked process for a test to talk to, stop or kill.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <span>

#include "support/traffic.hpp"

namespace railyard::test {

// One end of a socket pair. Both calls block, and throw if the other end has gone.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  void put(std::span<const std::byte> bytes) const;
  void get(std::span<std::byte> bytes) const;
  // Returns once the other end has called it too.
  void meet() const;

 private:
  int socket_;
};

class Child {
 public:
  // The child exits as a program does, with status 0 if `body` returns and 1 if it throws.
  explicit Child(const std::function<void(const Channel&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void pause() const;
  void resume() const;
  void kill();
  // The exit status, or 128 plus the signal.
  int wait();

 private:
  int start(const std::function<void(const Channel&)>& body);

  pid_t process_ = 0;

 public:
  const Channel channel;
};

// A connection each way with the process at the other end of the channel.
Link link_over(Scope& scope, Net& net, const Channel& channel);

}  // namespace railyard::test
