// The RDMA subsystem's netlink socket. rdma-core lists devices through it, and asks whether a fork is safe.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
#include <linux/netlink.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_netlink.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <fstream>
#include <string>

#include "softefa/preload/preload.hpp"

namespace softefa {
namespace {

class NetlinkMessage {
 public:
  NetlinkMessage(const nlmsghdr& request, std::uint16_t type, std::uint16_t flags = 0)
      : header_{0, type, flags, request.nlmsg_seq, request.nlmsg_pid} {}

  template <class T>
  NetlinkMessage& put(const T& value) {
    body_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  template <class T>
  NetlinkMessage& add(std::uint16_t attribute, T number) {
    return add_bytes(attribute, {reinterpret_cast<const char*>(&number), sizeof number});
  }
  NetlinkMessage& add(std::uint16_t attribute, const std::string& text) {
    return add_bytes(attribute, {text.c_str(), text.size() + 1});
  }
  std::string bytes() {
    header_.nlmsg_len = sizeof header_ + body_.size();
    return std::string(reinterpret_cast<const char*>(&header_), sizeof header_) + body_;
  }

 private:
  NetlinkMessage& add_bytes(std::uint16_t attribute, std::string_view value) {
    put(nlattr{static_cast<std::uint16_t>(sizeof(nlattr) + value.size()), attribute});
    body_.append(value).resize(NLA_ALIGN(body_.size()));
    return *this;
  }

  nlmsghdr header_;
  std::string body_;
};

std::string word_in(const std::string& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::string list_devices(const nlmsghdr& request) {
  constexpr std::uint8_t kUnspecifiedNode = 7;
  std::string replies;
  for (std::uint32_t number = 0; number < kFirstEfaDevice + kMostNics; ++number) {
    const std::string name = word_in("/sys/class/infiniband_verbs/uverbs" + std::to_string(number) + "/ibdev");
    if (name.empty()) continue;
    std::string guid = word_in("/sys/class/infiniband/" + name + "/node_guid");
    std::erase(guid, ':');
    replies += NetlinkMessage(request, request.nlmsg_type, NLM_F_MULTI)
                   .add(RDMA_NLDEV_ATTR_DEV_INDEX, number)
                   .add(RDMA_NLDEV_ATTR_DEV_NAME, name)
                   .add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{1})
                   .add(RDMA_NLDEV_ATTR_NODE_GUID, std::uint64_t{std::strtoull(guid.c_str(), nullptr, 16)})
                   .add(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, kUnspecifiedNode)
                   .bytes();
  }
  return replies + NetlinkMessage(request, NLMSG_DONE, NLM_F_MULTI).put(0).bytes();
}

std::string answer(const iovec& bytes) {
  struct {
    nlmsghdr header;
    nlattr first;
    std::uint32_t device;
  } request{};
  std::memcpy(&request, bytes.iov_base, std::min(sizeof request, bytes.iov_len));
  const nlmsghdr& header = request.header;
  const int command = RDMA_NL_GET_CLIENT(header.nlmsg_type) == RDMA_NL_NLDEV ? RDMA_NL_GET_OP(header.nlmsg_type) : -1;
  NetlinkMessage reply(header, header.nlmsg_type);

  if (command == RDMA_NLDEV_CMD_GET && (header.nlmsg_flags & NLM_F_DUMP) != 0) return list_devices(header);
  if (command == RDMA_NLDEV_CMD_SYS_GET) return reply.add(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, std::uint8_t{1}).bytes();
  if (command == RDMA_NLDEV_CMD_GET_CHARDEV && request.first.nla_type == RDMA_NLDEV_ATTR_DEV_INDEX) {
    constexpr std::uint64_t kNullDevice = 1 << 8 | 3;
    const std::uint32_t driver = request.device == kForeignDevice ? RDMA_DRIVER_MLX5 : RDMA_DRIVER_EFA;
    return reply.add(RDMA_NLDEV_ATTR_CHARDEV, kNullDevice)
        .add(RDMA_NLDEV_ATTR_CHARDEV_ABI, std::uint64_t{1})
        .add(RDMA_NLDEV_ATTR_CHARDEV_NAME, "uverbs" + std::to_string(request.device))
        .add(RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, driver)
        .bytes();
  }
  return NetlinkMessage(header, NLMSG_ERROR).put(nlmsgerr{-EOPNOTSUPP, header}).bytes();
}

bool is_own_address(const void* address, socklen_t size) {
  const auto* local = static_cast<const sockaddr_un*>(address);
  return address != nullptr && size >= sizeof(sockaddr_nl) && local->sun_family == AF_UNIX &&
         std::string_view(local->sun_path, kOwnSocket.size()) == kOwnSocket;
}

// Whether a netlink address is being used with the socket that stands in for netlink's.
bool is_for_stand_in(int socket, const void* address) {
  return address != nullptr && static_cast<const sockaddr*>(address)->sa_family == AF_NETLINK &&
         is_socket_to_self(socket);
}

void show_as_kernel(void* address, socklen_t room, socklen_t& size) {
  if (!is_own_address(address, std::min(room, size))) return;
  const sockaddr_nl kernel{AF_NETLINK, 0, 0, 0};
  std::memcpy(address, &kernel, size = sizeof kernel);
}

}  // namespace

bool is_socket_to_self(int descriptor) {
  sockaddr_un own{};
  socklen_t size = sizeof own;
  return SOFTEFA_NEXT(getsockname)(descriptor, reinterpret_cast<sockaddr*>(&own), &size) == 0 &&
         is_own_address(&own, size);
}

int socket_to_self() {
  constexpr std::size_t kRandomBytes = 16;
  sockaddr_un address{AF_UNIX, {}};
  kOwnSocket.copy(address.sun_path, kOwnSocket.size());
  const auto* named = reinterpret_cast<sockaddr*>(&address);
  Descriptor made(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool is_ready = made && getrandom(&address.sun_path[kOwnSocket.size()], kRandomBytes, 0) > 0 &&
                        bind(made.get(), named, sizeof address) == 0 && connect(made.get(), named, sizeof address) == 0;
  return is_ready ? made.release() : -1;
}

}  // namespace softefa

using namespace softefa;

extern "C" {

int socket(int family, int type, int protocol) noexcept {
  const bool is_ours = family == AF_NETLINK && protocol == NETLINK_RDMA && folder() != nullptr;
  return is_ours ? socket_to_self() : SOFTEFA_NEXT(socket)(family, type, protocol);
}

int bind(int socket, const sockaddr* address, socklen_t size) noexcept {
  return is_for_stand_in(socket, address) ? 0 : SOFTEFA_NEXT(bind)(socket, address, size);
}

int getsockname(int socket, sockaddr* address, socklen_t* size) noexcept {
  const socklen_t room = *size;
  const int result = SOFTEFA_NEXT(getsockname)(socket, address, size);
  if (result == 0) show_as_kernel(address, room, *size);
  return result;
}

ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  if (!is_for_stand_in(socket, message->msg_name)) return SOFTEFA_NEXT(sendmsg)(socket, message, flags);
  const std::string reply = answer(*message->msg_iov);
  return send(socket, reply.data(), reply.size(), 0) < 0 ? -1 : static_cast<ssize_t>(message->msg_iov->iov_len);
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
  const socklen_t room = message->msg_namelen;
  const ssize_t result = SOFTEFA_NEXT(recvmsg)(socket, message, flags);
  if (result >= 0) show_as_kernel(message->msg_name, room, message->msg_namelen);
  return result;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
