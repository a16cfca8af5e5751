#include "softefa/device/server.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "base/text.hpp"

namespace softefa {
namespace {

constexpr std::size_t kFirstProcess = 2;
constexpr auto kAwake = std::chrono::milliseconds(2);

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// It has no name, so it cannot be left behind.
Board& make_arena(const std::filesystem::path& link) {
  const int file = checked(memfd_create("softefa", MFD_CLOEXEC), "cannot make the device's memory");
  checked(ftruncate(file, kArenaBytes), "cannot size the device's memory");
  void* memory = mmap(nullptr, kArenaBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "cannot map the device's memory");
  std::filesystem::create_symlink(railyard::concat("/proc/", getpid(), "/fd/", file), link);
  return *new (memory) Board{};
}

int listen_at(const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  if (path.size() >= sizeof address.sun_path)
    throw std::length_error(path + " is too long for a socket. Set a shorter TMPDIR");
  path.copy(address.sun_path, path.size());
  const int made = checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "cannot make a socket");
  checked(bind(made, reinterpret_cast<sockaddr*>(&address), sizeof address), "cannot name the socket");
  checked(listen(made, SOMAXCONN), "cannot listen");
  return made;
}

}  // namespace

Server::Server(const std::filesystem::path& folder, const std::vector<std::string>& nic_names, Behaviour behaviour,
               unsigned crew)
    : objects_(make_arena(folder / "arena"), nic_names),
      wire_(objects_, behaviour),
      crew_(objects_, behaviour, crew),
      stays_awake_(!behaviour.reorders && crew == 0 && std::thread::hardware_concurrency() >= 4),
      sockets_{{-1, POLLIN, 0}, {listen_at(folder / "socket"), POLLIN, 0}} {}

void Server::add_fault(const std::string& text) {
  if (!crew_.is_empty()) throw std::invalid_argument("faults need a device without --threads");
  const Fault fault = parse_fault(text, objects_, wire_, [this](std::size_t number) {
    if (number < users_.size() && users_[number] != 0) kill(users_[number], SIGKILL);
  });
  if (fault.delay.count() == 0) return fault.strike();
  faults_.emplace(Clock::now() + fault.delay, fault.strike);
}

void Server::run_until(int descriptor) {
  sockets_[0] = {descriptor, POLLIN, 0};
  while (sockets_[0].revents == 0) {
    while (!faults_.empty() && faults_.begin()->first <= Clock::now()) faults_.extract(faults_.begin()).mapped()();
    // A process rings only if it sees this flag, so the rings are looked at once more after it is set.
    // Waking up takes longer than a message, and would be most of what a benchmark measures.
    if (stays_awake_ && wire_.work()) awake_until_ = Clock::now() + kAwake;
    const bool is_idle = Clock::now() >= awake_until_ &&
                         (!crew_.is_empty() || (!wire_.work() && (board().device_sleeps = true, !wire_.work())));
    const timespec wait = is_idle ? time_to_sleep() : timespec{};
    const int ready = ppoll(sockets_.data(), sockets_.size(), &wait, nullptr);
    board().device_sleeps = false;
    if (ready > 0) serve_sockets();
  }
}

timespec Server::time_to_sleep() const {
  const Clock::time_point now = Clock::now();
  Clock::time_point until = wire_.next_time().value_or(now + std::chrono::hours(1));
  if (!faults_.empty()) until = std::min(until, faults_.begin()->first);
  const std::int64_t nanoseconds = std::chrono::nanoseconds(std::max(until, now) - now).count();
  return {nanoseconds / 1000000000, nanoseconds % 1000000000};
}

void Server::serve_sockets() {
  const std::lock_guard still(crew_);
  for (std::size_t at = sockets_.size(); at-- > kFirstProcess;) {
    const int socket = sockets_[at].fd;
    if (sockets_[at].revents == 0 || serve(socket, processes_[socket])) continue;
    const pid_t gone = processes_.extract(socket).mapped();
    objects_.forget(gone);
    std::ranges::replace(users_, gone, 0);
    close(socket);
    sockets_.erase(sockets_.begin() + static_cast<std::ptrdiff_t>(at));
  }
  if (sockets_[1].revents == 0) return;
  const int socket = checked(accept4(sockets_[1].fd, nullptr, nullptr, SOCK_CLOEXEC), "cannot accept a process");
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "cannot identify a process");
  processes_[socket] = peer.pid;
  sockets_.push_back({socket, POLLIN, 0});
}

// False if the process has gone.
bool Server::serve(int socket, pid_t process) {
  Request request;
  iovec bytes{&request, sizeof request};
  Attachment attachment;
  msghdr message{nullptr, 0, &bytes, 1, &attachment, sizeof attachment, 0};
  const ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (size != sizeof request) return size > 0;
  Reply reply;
  if (request.kind != Request::Kind::fault) {
    if (std::ranges::count(users_, process) == 0) users_.push_back(process);
    reply = objects_.serve(process, request, attachment.descriptor);
    if (attachment.descriptor >= 0) close(attachment.descriptor);
  } else {
    try {
      request.text.back() = '\0';
      add_fault(request.text.data());
    } catch (const std::invalid_argument& error) {
      reply.error = EINVAL;
      std::string_view(error.what()).copy(reply.text.data(), reply.text.size() - 1);
    }
  }
  send(socket, &reply, sizeof reply, MSG_NOSIGNAL);
  return true;
}

}  // namespace softefa
