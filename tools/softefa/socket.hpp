// Descriptors, and messages that carry them.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

namespace softefa {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    const int error = errno;
    if (number_ >= 0) close(number_);
    errno = error;
  }

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

inline sockaddr_un device_address(const char* folder) {
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
  return address;
}

struct Attachment {
  std::size_t length = 0;
  int level = SOL_SOCKET;
  int type = SCM_RIGHTS;
  std::array<int, 2> descriptors{-1, -1};
};

template <class Message>
bool send_message(int socket, Message message, int first = -1, int second = -1) {
  iovec bytes{&message, sizeof message};
  Attachment attachment{.length = CMSG_LEN((second < 0 ? 1 : 2) * sizeof(int)), .descriptors = {first, second}};
  const msghdr header{nullptr, 0, &bytes, 1, &attachment, first < 0 ? 0 : sizeof attachment, 0};
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) == sizeof message;
}

// False once the other end has closed.
template <class Message>
bool receive_message(int socket, Message& message, std::array<Descriptor, 2>& attached) {
  iovec bytes{&message, sizeof message};
  Attachment attachment;
  msghdr header{nullptr, 0, &bytes, 1, &attachment, sizeof attachment, 0};
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  attached = {Descriptor(attachment.descriptors[0]), Descriptor(attachment.descriptors[1])};
  return size == sizeof message;
}

}  // namespace softefa
