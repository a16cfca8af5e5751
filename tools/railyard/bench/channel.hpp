// The TCP connections over which the processes of `railyard bench` agree on what to do. No call waits past its
// deadline, and each throws std::runtime_error if it fails.
#pragma once

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "railyard/common/probe.hpp"

namespace railyard::cli::bench {

using Deadline = std::chrono::time_point<std::chrono::steady_clock, Seconds>;
inline Deadline after(Seconds time) { return std::chrono::steady_clock::now() + time; }
inline bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

// On the wire it is one line, with tabs between the fields.
struct Message {
  std::vector<std::string> fields;

  const std::string& text(std::size_t at) const;
  template <class Number>
  Number number(std::size_t at, Number least, Number most) const {
    const std::optional<Number> value = parse_number<Number>(text(at));
    if (value && *value >= least && *value <= most) return *value;
    throw std::runtime_error("it sent a number that is out of range");
  }
};

template <class... Fields>
Message message(const Fields&... fields) {
  return {{to_text(fields)...}};
}

class Channel {
 public:
  explicit Channel(Socket socket = Socket()) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> pair();

  void send(const Message& message);
  // What is received has been through `plain`.
  std::optional<Message> try_receive();
  Message receive(Deadline deadline);

  const Socket& socket() const { return socket_; }

 private:
  Socket socket_;
  std::string received_;
};

// No socket if the port is taken.
Socket listen_at(const std::string& address, int port);
// At the one address by which others know `host`. No socket if that is not this host, or if the port is taken.
Result<Socket> listen_as(const std::string& host, int port);
// No socket if nobody is waiting.
Socket accept_from(const Socket& listener);
Channel connect_to(const std::string& host, int port, Deadline deadline);

// Until one of these descriptors can be read.
void await_input(const std::vector<int>& descriptors, Deadline deadline);

}  // namespace railyard::cli::bench
