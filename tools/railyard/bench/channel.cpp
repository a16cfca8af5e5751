#include "railyard/bench/channel.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "railyard/common/output.hpp"

namespace railyard::cli::bench {
namespace {

constexpr int kStream = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::size_t kLongestLine = 1 << 16;

[[noreturn]] void throw_errno(const std::string& what) {
  const int code = errno;
  throw std::runtime_error(fmt::format("{}: {}{}", what, describe_errno(code),
                                       code == EMFILE ? ". Raise the limit on open files (ulimit -n)" : ""));
}

// False if the deadline comes first.
bool await_events(std::vector<pollfd> waits, Deadline deadline) {
  for (;;) {
    const double left_ms = std::ceil(std::max((deadline - after({})).count(), 0.0) * 1e3);
    const int ready = poll(waits.data(), waits.size(), static_cast<int>(left_ms));
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) throw_errno("cannot wait for the network");
  }
}

void set_option(const Socket& socket, int level, int option, int value = 1) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const std::string& host, int port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int code = getaddrinfo(host.c_str(), fmt::format("{}", port).c_str(), &hints, &first);
  if (code != 0) throw std::runtime_error(fmt::format("its name cannot be looked up: {}", gai_strerror(code)));
  return {first, freeaddrinfo};
}

bool is_loopback(const addrinfo& address) {
  if (address.ai_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

// The kernel starts from the destination itself only where that is one of this host's addresses. No packet is sent.
bool is_own(const addrinfo& address) {
  const Socket probe(socket(address.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage source{};
  socklen_t size = sizeof source;
  if (connect(probe.get(), address.ai_addr, address.ai_addrlen) != 0 ||
      getsockname(probe.get(), reinterpret_cast<sockaddr*>(&source), &size) != 0) {
    return false;
  }
  if (address.ai_family == AF_INET6) {
    const in6_addr& wanted = reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr;
    return IN6_ARE_ADDR_EQUAL(&wanted, &reinterpret_cast<const sockaddr_in6&>(source).sin6_addr);
  }
  const in_addr_t wanted = reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr.s_addr;
  return is_loopback(address) || wanted == reinterpret_cast<const sockaddr_in&>(source).sin_addr.s_addr;
}

Socket bind_and_listen(const addrinfo& address) {
  Socket listener(socket(address.ai_family, kStream, 0));
  set_option(listener, SOL_SOCKET, SO_REUSEADDR);
  if (listener && bind(listener.get(), address.ai_addr, address.ai_addrlen) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  if (errno != EADDRINUSE) throw_errno("cannot listen");
  return Socket();
}

}  // namespace

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

const std::string& Message::text(std::size_t at) const {
  if (at >= fields.size()) throw std::runtime_error("it sent a message that is too short");
  return fields[at];
}

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, kStream, 0, ends.data()) != 0) throw_errno("cannot make a socket");
  return {Channel(Socket(ends[0])), Channel(Socket(ends[1]))};
}

void Channel::send(const Message& message) {
  std::string line;
  for (const std::string& field : message.fields) line += plain(field) + '\t';
  line.back() = '\n';
  const Deadline deadline = after(Seconds(5));
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) throw std::runtime_error("its process has ended, or its connection broke");
    if (sent < 0 && !await_events({{socket_.get(), POLLOUT, 0}}, deadline))
      throw std::runtime_error("it has stopped answering");
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<Message> Channel::try_receive() {
  std::size_t end = 0;
  while ((end = received_.find('\n')) == std::string::npos) {
    if (received_.size() > kLongestLine) throw std::runtime_error("it sent a message that is too long");
    std::array<char, 4096> bytes;
    const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EAGAIN) return std::nullopt;
    if (count <= 0) throw std::runtime_error("its process has ended, or its connection broke");
    received_.append(bytes.data(), count);
  }
  Message message;
  for (std::size_t at = 0, stop = 0; at <= end; at = stop + 1) {
    stop = received_.find_first_of("\t\n", at);
    message.fields.push_back(plain(std::string_view(received_).substr(at, stop - at)));
  }
  received_.erase(0, end + 1);
  return message;
}

Message Channel::receive(Deadline deadline) {
  for (;;) {
    if (std::optional<Message> message = try_receive()) return std::move(*message);
    if (!await_events({{socket_.get(), POLLIN, 0}}, deadline)) throw std::runtime_error("it has stopped answering");
  }
}

Socket listen_at(const std::string& address, int port) try {
  return bind_and_listen(*resolve(address, port));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("{}: {}. Give one of this host's addresses", address, error.what()));
}

Result<Socket> listen_as(const std::string& host, int port) {
  const bool is_name =
      host.find(':') == std::string::npos && host.find_first_not_of("0123456789.") != std::string::npos;
  const bool is_for_others = is_name && !same_ignoring_case(host, "localhost");
  const Addresses addresses = resolve(host, port);
  bool is_on_loopback = false;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    if (is_for_others && is_loopback(*address)) {
      is_on_loopback = true;
    } else if (is_own(*address)) {
      return bind_and_listen(*address);
    }
  }
  if (!is_on_loopback) return Socket();
  return make_error(Fault::usage,
                    "this host knows {} only by a loopback address, such as Debian's 127.0.1.1, which other hosts "
                    "cannot reach. Give all of them its address: railyard bench ADDRESS",
                    host);
}

Socket accept_from(const Socket& listener) {
  Socket accepted(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!accepted && (errno == EMFILE || errno == ENFILE)) throw_errno("cannot take another connection");
  if (accepted) set_option(accepted, IPPROTO_TCP, TCP_NODELAY);
  return accepted;
}

Channel connect_to(const std::string& host, int port, Deadline deadline) {
  constexpr Seconds kForEachAddress(4);
  const Addresses addresses = resolve(host, port);
  int code = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Socket client(socket(address->ai_family, kStream, 0));
    code = client && connect(client.get(), address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (code == EINPROGRESS) {
      socklen_t size = sizeof code;
      code = ETIMEDOUT;
      if (await_events({{client.get(), POLLOUT, 0}}, std::min(deadline, after(kForEachAddress))))
        getsockopt(client.get(), SOL_SOCKET, SO_ERROR, &code, &size);
    }
    if (code != 0) continue;
    set_option(client, IPPROTO_TCP, TCP_NODELAY);
    return Channel(std::move(client));
  }
  throw std::runtime_error(describe_errno(code));
}

void await_input(const std::vector<int>& descriptors, Deadline deadline) {
  std::vector<pollfd> waits;
  waits.reserve(descriptors.size());
  for (const int descriptor : descriptors) waits.push_back({descriptor, POLLIN, 0});
  await_events(std::move(waits), deadline);
}

}  // namespace railyard::cli::bench
