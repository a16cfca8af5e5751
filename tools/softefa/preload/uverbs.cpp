// The ioctl of a device file. It copies a command in and its response out, and does the parts that need the calling
// process: descriptors, and its memory. rdma-core sends whatever has no method here as one of the older commands.
#include <linux/futex.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <bit>
#include <cstdarg>

#include "softefa/preload/preload.hpp"

namespace softefa {
namespace {

// A method's attributes. One that is absent reads as zero, and is not written.
class Attributes {
 public:
  explicit Attributes(ib_uverbs_ioctl_hdr& header) : all_(header.attrs, header.num_attrs) {}

  std::uint64_t number(unsigned id) const { return find(id) == nullptr ? 0 : find(id)->data; }
  void set_handle(unsigned id, std::uint32_t handle) const {
    if (ib_uverbs_attr* attribute = find(id)) attribute->data = handle;
  }

  // Up to 8 bytes stand in the attribute itself.
  Bytes read(unsigned id) const {
    Bytes bytes;
    const ib_uverbs_attr* attribute = find(id);
    if (attribute == nullptr) return bytes;
    bytes.size = std::min<std::size_t>(attribute->len, bytes.data.size());
    const bool is_inline = attribute->len <= sizeof attribute->data;
    std::memcpy(bytes.data.data(), is_inline ? &attribute->data : std::bit_cast<const void*>(attribute->data),
                bytes.size);
    return bytes;
  }

  void write(unsigned id, const Bytes& bytes) const {
    ib_uverbs_attr* attribute = find(id);
    if (attribute == nullptr || attribute->len == 0) return;
    auto* const out = std::bit_cast<char*>(attribute->data);
    std::memset(out, 0, attribute->len);
    std::memcpy(out, bytes.data.data(), std::min<std::size_t>(attribute->len, bytes.size));
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
  }

 private:
  ib_uverbs_attr* find(unsigned id) const {
    const auto found = std::ranges::find(all_, id, &ib_uverbs_attr::attr_id);
    return found == all_.end() ? nullptr : &*found;
  }

  std::span<ib_uverbs_attr> all_;
};

// Adds 0 to a word of that page, atomically and in the kernel, so that a fault is an error and not a signal.
bool is_writable(std::uint64_t address) {
  const std::uint64_t word = address & ~std::uint64_t{3};
  const int add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0);
  int unused = 0;
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, add_nothing) >= 0 || errno != EFAULT;
}

// The kernel would pin every page. This looks at the first and the last.
Reply register_memory(int device, Request request) {
  const auto range = request.core.as<ib_uverbs_reg_mr>();
  if (request.memory == MemoryKind::host && is_on_gpu(range.start)) request.memory = MemoryKind::peer_memory;
  const Reply reply = call(device, request);
  if (reply.error != 0) return reply;
  const std::uint32_t handle = reply.core.as<ib_uverbs_reg_mr_resp>().mr_handle;
  const bool is_written = (range.access_flags & IB_UVERBS_ACCESS_LOCAL_WRITE) != 0;
  if (request.memory != MemoryKind::host
          ? share_gpu_memory(device, handle, range.start, range.length)
          : !is_written || (is_writable(range.start) && is_writable(range.start + range.length - 1))) {
    return reply;
  }
  call(device, {.kind = Request::Kind::command, .number = IB_USER_VERBS_CMD_DEREG_MR, .core = Bytes::of(handle)});
  return {.error = EFAULT};
}

// The reply to a command whose response starts with a new descriptor, from which events are read.
Reply with_event_file(Reply reply) {
  const int file = reply.error == 0 ? socket_to_self() : -1;
  if (reply.error == 0 && file < 0) return {.error = errno};
  std::memcpy(reply.core.data.data(), &file, sizeof file);
  return reply;
}

Reply run(int device, const Request& request) {
  switch (request.number) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: return with_event_file(call(device, request));
    case IB_USER_VERBS_CMD_CREATE_CQ: return call(device, request, request.core.as<ib_uverbs_create_cq>().comp_channel);
    case IB_USER_VERBS_CMD_REG_MR: return register_memory(device, request);
    default: return call(device, request);
  }
}

int invoke_command(int device, const Attributes& attributes) {
  const Reply reply = run(device, {.kind = Request::Kind::command,
                                   .number = static_cast<std::uint32_t>(attributes.number(UVERBS_ATTR_WRITE_CMD)),
                                   .core = attributes.read(UVERBS_ATTR_CORE_IN),
                                   .driver = attributes.read(UVERBS_ATTR_UHW_IN)});
  if (reply.error != 0) return reply.error;
  attributes.write(UVERBS_ATTR_CORE_OUT, reply.core);
  attributes.write(UVERBS_ATTR_UHW_OUT, reply.driver);
  return 0;
}

// Only a kernel can look into a dmabuf. We hold it to the kernel's rules, and find its memory by the address.
int register_dmabuf(int device, const Attributes& attributes) {
  const std::uint64_t offset = attributes.number(UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
  ib_uverbs_reg_mr range{};
  range.start = range.hca_va = attributes.number(UVERBS_ATTR_REG_DMABUF_MR_IOVA);
  range.length = attributes.number(UVERBS_ATTR_REG_DMABUF_MR_LENGTH);
  range.pd_handle = attributes.number(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE);
  range.access_flags = attributes.read(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS).as<std::uint32_t>();
  const off_t end = lseek(attributes.read(UVERBS_ATTR_REG_DMABUF_MR_FD).as<int>(), 0, SEEK_END);
  if (end < 0) return errno == EBADF ? EBADF : EINVAL;
  const auto size = static_cast<std::uint64_t>(end);
  if (offset > size || range.length > size - offset || (range.start - offset) % getpagesize() != 0) return EINVAL;
  if (!is_on_gpu(range.start)) return EOPNOTSUPP;

  const Reply reply = register_memory(device, {.kind = Request::Kind::command,
                                               .memory = MemoryKind::dmabuf,
                                               .number = IB_USER_VERBS_CMD_REG_MR,
                                               .core = Bytes::of(range)});
  if (reply.error != 0) return reply.error;
  const auto made = reply.core.as<ib_uverbs_reg_mr_resp>();
  attributes.set_handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, made.mr_handle);
  attributes.write(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, Bytes::of(made.lkey));
  attributes.write(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, Bytes::of(made.rkey));
  return 0;
}

// The table has one entry.
int query_gid(int device, const Attributes& attributes, unsigned response) {
  const Reply reply = call(device, {.kind = Request::Kind::gid});
  ib_uverbs_gid_entry entry{.gid = {}, .gid_index = 0, .port_num = 1, .gid_type = 0, .netdev_ifindex = 0};
  std::memcpy(entry.gid, reply.core.data.data(), sizeof entry.gid);
  attributes.write(response, Bytes::of(entry));
  return reply.error;
}

int invoke(int device, ib_uverbs_ioctl_hdr& header) {
  constexpr unsigned kFirstOfDriver = 1U << UVERBS_ID_NS_SHIFT;
  const Attributes attributes(header);
  const auto is = [&](unsigned object, unsigned method) {
    return header.object_id == object && header.method_id == method;
  };
  if (header.driver_id != RDMA_DRIVER_EFA) return EINVAL;
  if (is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)) return invoke_command(device, attributes);
  if (is(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR)) return register_dmabuf(device, attributes);
  if (is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY)) {
    if (attributes.number(UVERBS_ATTR_QUERY_GID_ENTRY_PORT) != 1 ||
        attributes.number(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX) != 0)
      return EINVAL;
    return query_gid(device, attributes, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY);
  }
  if (is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE)) {
    attributes.write(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, Bytes::of(std::uint64_t{1}));
    return query_gid(device, attributes, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
  }
  // EFA's query of a registration. None of its interconnect ids is valid.
  if (is(UVERBS_OBJECT_MR, kFirstOfDriver)) {
    attributes.write(kFirstOfDriver + 1, {});
    return 0;
  }
  return EPROTONOSUPPORT;
}

}  // namespace
}  // namespace softefa

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
extern "C" int ioctl(int descriptor, unsigned long request, ...) noexcept {
  using namespace softefa;
  va_list more;
  va_start(more, request);
  void* argument = va_arg(more, void*);
  va_end(more);
  if (request != RDMA_VERBS_IOCTL || !is_device_file(descriptor))
    return SOFTEFA_NEXT(ioctl)(descriptor, request, argument);
  const int error = invoke(descriptor, *static_cast<ib_uverbs_ioctl_hdr*>(argument));
  return error == 0 ? 0 : fail_with(error);
}
