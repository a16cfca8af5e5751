#include "support/child.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace railyard::test {

Channel::~Channel() { close(socket_); }

void Channel::put(std::span<const std::byte> bytes) const {
  if (send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    throw std::runtime_error("the other process has gone");
  }
}

void Channel::get(std::span<std::byte> bytes) const {
  if (recv(socket_, bytes.data(), bytes.size(), MSG_WAITALL) != std::ssize(bytes)) {
    throw std::runtime_error("the other process has gone");
  }
}

void Channel::meet() const {
  std::array<std::byte, 1> token{};
  put(token);
  get(token);
}

Child::Child(const std::function<void(const Channel&)>& body) : channel(start(body)) {}

int Child::start(const std::function<void(const Channel&)>& body) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0) throw std::runtime_error("socketpair failed");
  std::fflush(nullptr);
  process_ = fork();
  if (process_ < 0) throw std::runtime_error("fork failed");
  close(sockets[process_ == 0 ? 0 : 1]);
  if (process_ != 0) return sockets[0];

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(Channel(sockets[1]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "the child failed: %s\n", error.what());
    std::exit(1);
  }
  std::exit(0);
}

Child::~Child() {
  if (process_ == 0) return;
  ::kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

void Child::pause() const {
  ::kill(process_, SIGSTOP);
  waitpid(process_, nullptr, WUNTRACED);
}

void Child::resume() const { ::kill(process_, SIGCONT); }

void Child::kill() {
  ::kill(process_, SIGKILL);
  wait();
}

int Child::wait() {
  int status = 0;
  await("a child", [&] { return waitpid(process_, &status, WNOHANG) == process_ || usleep(1000) != 0; });
  process_ = 0;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Link link_over(Scope& scope, Net& net, const Channel& channel) {
  Accepting accepting(scope, net, 0);
  Connecting connecting{scope, 0, {}, {&net}};
  channel.put(accepting.handle);
  channel.get(connecting.handle);
  drive("connecting", connecting, accepting);
  channel.meet();
  return {connecting.comm, accepting.comm};
}

}  // namespace railyard::test
