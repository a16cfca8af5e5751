#include "softefa/client.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>

namespace softefa {
namespace {

// The device frees a process's objects when this socket closes, so a forked child must not keep its parent's.
struct Connection {
  std::mutex mutex;
  std::atomic<int> socket{-1};
} connection;

void forget_parent() {
  if (connection.socket >= 0) close(connection.socket);
  new (&connection) Connection;
}

int connect_to_device() {
  static const int registered [[maybe_unused]] = pthread_atfork(nullptr, nullptr, forget_parent);
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder());
  const int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (connect(made, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return made;
  close(made);
  return -1;
}

Board* map_arena() {
  if (folder() == nullptr) return nullptr;
  const int file = open((folder() + std::string("/arena")).c_str(), O_RDWR | O_CLOEXEC);
  void* memory = mmap(nullptr, kArenaBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  if (memory == MAP_FAILED) std::perror("softefa: cannot map the device's memory");
  close(file);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, kArenaBytes, MADV_DONTDUMP);
  return static_cast<Board*>(memory);
}

}  // namespace

const char* folder() { return std::getenv(kFolderVariable); }

Board* board() {
  static Board* const mapped = map_arena();
  return mapped;
}

Reply call(const Request& request, int descriptor) {
  iovec bytes{const_cast<Request*>(&request), sizeof request};
  Attachment attachment{.descriptor = descriptor};
  const msghdr message{nullptr, 0, &bytes, 1, &attachment, descriptor < 0 ? 0 : sizeof attachment, 0};
  const std::lock_guard lock(connection.mutex);
  if (connection.socket < 0 && folder() != nullptr) connection.socket = connect_to_device();
  Reply reply;
  if (TEMP_FAILURE_RETRY(sendmsg(connection.socket, &message, MSG_NOSIGNAL)) != sizeof request ||
      TEMP_FAILURE_RETRY(recv(connection.socket, &reply, sizeof reply, 0)) != sizeof reply) {
    reply = {.error = ENODEV};
  }
  if (reply.error != 0) errno = reply.error;
  return reply;
}

void inject(std::string_view fault) {
  Request request{.kind = Request::Kind::fault};
  if (fault.size() >= request.text.size()) throw std::invalid_argument("a fault is too long");
  fault.copy(request.text.data(), fault.size());
  const Reply reply = call(request);
  if (reply.error == ENODEV)
    throw std::runtime_error("no device is running. Call this from inside a softefa command, or with its SOFTEFA_DIR");
  if (reply.error != 0) throw std::invalid_argument(reply.text.data());
}

void ring_doorbell() {
  const auto kind = Request::Kind::doorbell;
  if (board()->rings_carry_packets) return;  // Its threads never sleep.
  if (board()->device_sleeps.exchange(false)) send(connection.socket, &kind, sizeof kind, MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace softefa
