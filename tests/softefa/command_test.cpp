// The checks of the kernel and the firmware. rdma-core makes many of them first, so these go straight to its ioctl.
#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "softefa/port.hpp"

namespace softefa {
namespace {

ib_uverbs_attr pointing_to(std::uint16_t id, Bytes& bytes, bool is_input) {
  ib_uverbs_attr attribute{};
  attribute.attr_id = id;
  attribute.len = is_input ? bytes.size : bytes.data.size();
  attribute.data = is_input && bytes.size <= 8 ? bytes.as<std::uint64_t>() : std::bit_cast<std::uint64_t>(&bytes.data);
  return attribute;
}

// A device file of its own, so that all it makes goes with it.
class DeviceFile {
 public:
  explicit DeviceFile(bool gets_context = true) : file(open("/dev/infiniband/uverbs5", O_RDWR | O_CLOEXEC)) {
    if (!gets_context) return;
    EXPECT_EQ(get_context(3), 0);
    domain = run(IB_USER_VERBS_CMD_ALLOC_PD, {}).core.as<std::uint32_t>();
    queue = make_queue([](auto&...) {}).core.as<std::uint32_t>();
  }

  Reply run(std::uint32_t command, Bytes core, Bytes driver = {}) const {
    Reply reply;
    Bytes number = Bytes::of(std::uint64_t{command});
    const std::array attributes{
        pointing_to(UVERBS_ATTR_WRITE_CMD, number, true), pointing_to(UVERBS_ATTR_CORE_IN, core, true),
        pointing_to(UVERBS_ATTR_UHW_IN, driver, true), pointing_to(UVERBS_ATTR_CORE_OUT, reply.core, false),
        pointing_to(UVERBS_ATTR_UHW_OUT, reply.driver, false)};
    ib_uverbs_ioctl_hdr header{};
    header.length = sizeof header + sizeof attributes;
    header.object_id = UVERBS_OBJECT_DEVICE;
    header.method_id = UVERBS_METHOD_INVOKE_WRITE;
    header.num_attrs = attributes.size();
    header.driver_id = RDMA_DRIVER_EFA;
    Bytes whole = Bytes::of(header);
    std::memcpy(&whole.data[sizeof header], attributes.data(), sizeof attributes);
    if (ioctl(file.get(), RDMA_VERBS_IOCTL, whole.data.data()) != 0) reply.error = errno;
    return reply;
  }

  int get_context(std::uint32_t knows) const {
    const Reply reply = run(IB_USER_VERBS_CMD_GET_CONTEXT, {}, Bytes::of(knows));
    if (reply.error == 0) close(reply.core.as<int>());
    return reply.error;
  }

  // Each makes a sound command, with a change.
  template <class Change>
  Reply make_queue(Change change) const {
    ib_uverbs_create_cq core{};
    core.cqe = 64;
    core.comp_channel = -1;
    CompletionQueueCommand efa{0, 32, 1, 0, {}};
    change(core, efa);
    return run(IB_USER_VERBS_CMD_CREATE_CQ, Bytes::of(core), Bytes::of(efa));
  }

  template <class Change>
  Reply make_pair(Change change) const {
    ib_uverbs_create_qp core{};
    core.pd_handle = domain;
    core.send_cq_handle = core.recv_cq_handle = queue;
    core.max_send_wr = core.max_recv_wr = 64;
    core.qp_type = IBV_QPT_DRIVER;
    QueuePairCommand efa{0, 64 * 16, 64 * 64, 0, 0, 0, {}};
    change(core, efa);
    return run(IB_USER_VERBS_CMD_CREATE_QP, Bytes::of(core), Bytes::of(efa));
  }

  template <class Change>
  Reply register_memory(Change change) const {
    static std::array<char, 100> bytes;
    ib_uverbs_reg_mr core{};
    core.start = core.hca_va = std::bit_cast<std::uint64_t>(bytes.data());
    core.length = bytes.size();
    core.pd_handle = domain;
    core.access_flags = kAllAccess;
    std::uint64_t efa = 0;
    change(core, efa);
    return run(IB_USER_VERBS_CMD_REG_MR, Bytes::of(core), Bytes::of(efa));
  }

  template <class Change>
  Reply make_handle(Change change) const {
    ib_uverbs_create_ah core{};
    core.pd_handle = domain;
    core.attr.port_num = core.attr.is_global = 1;
    std::ranges::copy(gid_of(0, 0), core.attr.grh.dgid);
    std::uint64_t efa = 0;
    change(core, efa);
    return run(IB_USER_VERBS_CMD_CREATE_AH, Bytes::of(core), Bytes::of(efa));
  }

  Descriptor file;
  std::uint32_t domain = 0;
  std::uint32_t queue = 0;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define EXPECT_ERRNO(command, wanted, ...) \
  EXPECT_EQ(device.command([&]([[maybe_unused]] auto& core, [[maybe_unused]] auto& efa) { __VA_ARGS__; }).error, wanted)

// How often it succeeds before ENOMEM.
template <class Make>
unsigned count_until_full(Make make) {
  unsigned count = 0;
  int error = 0;
  while ((error = make().error) == 0 && count < 10000) ++count;
  EXPECT_EQ(error, ENOMEM);
  return count;
}

TEST(Commands, NeedAContextFromALibraryThatKnowsTheDevicesRules) {
  const DeviceFile device(false);
  EXPECT_EQ(device.run(IB_USER_VERBS_CMD_ALLOC_PD, {}).error, EINVAL);
  EXPECT_EQ(device.get_context(1), EOPNOTSUPP);
  EXPECT_EQ(device.get_context(2), EOPNOTSUPP);
  EXPECT_EQ(device.get_context(3), 0);
  EXPECT_EQ(device.get_context(3), EINVAL);
  EXPECT_EQ(device.run(IB_USER_VERBS_CMD_ALLOC_PD, {}, Bytes::of(1)).error, EINVAL);
  EXPECT_EQ(device.run(IB_USER_VERBS_CMD_QUERY_DEVICE, {}, Bytes::of(1)).error, EINVAL);
  EXPECT_EQ(device.run(IB_USER_VERBS_CMD_QUERY_PORT, {}).error, ENOSPC);
  EXPECT_EQ(device.run(IB_USER_VERBS_CMD_CREATE_SRQ, {}).error, EOPNOTSUPP);
}

TEST(Commands, CheckACompletionQueue) {
  const DeviceFile device;
  EXPECT_ERRNO(make_queue, 0, core.cqe = 32768);
  EXPECT_ERRNO(make_queue, EINVAL, core.cqe = 65536);
  EXPECT_ERRNO(make_queue, EINVAL, core.cqe = 0);
  EXPECT_ERRNO(make_queue, EINVAL, core.cqe = 100);
  EXPECT_ERRNO(make_queue, EINVAL, core.comp_vector = kCompletionVectors);
  EXPECT_ERRNO(make_queue, EINVAL, efa.mask = 1);
  EXPECT_ERRNO(make_queue, EINVAL, efa.reserved[4] = 1);
  EXPECT_ERRNO(make_queue, 0, efa.entry_bytes = 16);
  EXPECT_ERRNO(make_queue, EINVAL, efa.entry_bytes = 16, efa.flags = CompletionQueueCommand::kWithSource);
  EXPECT_ERRNO(make_queue, EINVAL, efa.entry_bytes = 64);
  EXPECT_ERRNO(make_queue, EINVAL, efa.sub_queues = 2);
}

TEST(Commands, CheckAQueuePair) {
  const DeviceFile device;
  const DeviceFile other;
  EXPECT_ERRNO(make_pair, 0, core.max_send_wr = 4096, efa.send_ring_bytes = 4096 * 64, core.max_recv_wr = 32768,
               efa.receive_ring_bytes = 32768 * 16, core.max_send_sge = 2, core.max_recv_sge = 3,
               core.max_inline_data = 32);
  EXPECT_ERRNO(make_pair, EINVAL, core.max_send_wr = 8192, efa.send_ring_bytes = 8192 * 64);
  EXPECT_ERRNO(make_pair, EINVAL, core.max_recv_wr = 65536, efa.receive_ring_bytes = 65536 * 16);
  EXPECT_ERRNO(make_pair, EINVAL, core.max_send_sge = 3);
  EXPECT_ERRNO(make_pair, EINVAL, core.max_recv_sge = 4);
  EXPECT_ERRNO(make_pair, EINVAL, core.max_inline_data = 33);
  EXPECT_ERRNO(make_pair, EINVAL, core.send_cq_handle = other.queue);
  EXPECT_ERRNO(make_pair, EINVAL, core.pd_handle = other.run(IB_USER_VERBS_CMD_ALLOC_PD, {}).core.as<std::uint32_t>());
  EXPECT_ERRNO(make_pair, EOPNOTSUPP, core.qp_type = IBV_QPT_RC);
  EXPECT_ERRNO(make_pair, EOPNOTSUPP, efa.type = 1);
  EXPECT_ERRNO(make_pair, EOPNOTSUPP, efa.flags = 2);
  EXPECT_ERRNO(make_pair, EINVAL, efa.mask = 1);
  EXPECT_ERRNO(make_pair, EINVAL, efa.reserved[0] = 1);
  EXPECT_ERRNO(make_pair, EINVAL, efa.send_ring_bytes = 64);
  EXPECT_ERRNO(make_pair, EINVAL, efa.receive_ring_bytes = 16);
  EXPECT_ERRNO(make_pair, EINVAL, efa.service_level = 1);
  ib_uverbs_destroy_cq in_use{};
  in_use.cq_handle = device.queue;
  EXPECT_EQ(device.run(IB_USER_VERBS_CMD_DESTROY_CQ, Bytes::of(in_use)).error, EBUSY);
}

TEST(Commands, CheckEachChangeOfAQueuePairsState) {
  const Port port;
  constexpr int kToInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  ibv_qp_attr attributes{};
  EXPECT_EQ(port.change(IBV_QPS_RTS, IBV_QP_RNR_RETRY), EINVAL);
  EXPECT_EQ(port.change(IBV_QPS_RTS, IBV_QP_TIMEOUT), EOPNOTSUPP);
  EXPECT_EQ(port.change(IBV_QPS_RESET), 0);
  EXPECT_EQ(port.change(IBV_QPS_RTR), EINVAL);
  EXPECT_EQ(port.change(IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(port.change(IBV_QPS_INIT, kToInit), EINVAL) << "port 0";
  attributes.port_num = attributes.pkey_index = 1;
  EXPECT_EQ(port.change(IBV_QPS_INIT, kToInit, attributes), EOPNOTSUPP);
  attributes.pkey_index = 0;
  EXPECT_EQ(port.change(IBV_QPS_INIT, kToInit & ~IBV_QP_QKEY, attributes), EINVAL);
  attributes.qkey = 5;
  EXPECT_EQ(port.change(IBV_QPS_INIT, kToInit, attributes), 0);
  EXPECT_EQ(port.change(IBV_QPS_RTR), 0);
  EXPECT_EQ(port.change(IBV_QPS_RTS), EINVAL) << "no packet sequence number";

  ibv_qp_init_attr initial{};
  ibv_qp_attr read{};
  EXPECT_EQ(ibv_query_qp(port.pair, &read, IBV_QP_TIMEOUT, &initial), EOPNOTSUPP);
  ASSERT_EQ(ibv_query_qp(port.pair, &read, IBV_QP_STATE | IBV_QP_QKEY, &initial), 0);
  EXPECT_EQ(read.qp_state, IBV_QPS_RTR);
  EXPECT_EQ(read.qkey, 5);
}

TEST(Commands, CheckARegistration) {
  const DeviceFile device;
  static const std::array<char, 100> kConstant{1};
  const auto constant = std::bit_cast<std::uint64_t>(kConstant.data());
  EXPECT_ERRNO(register_memory, 0, core.access_flags |= IBV_ACCESS_RELAXED_ORDERING);
  EXPECT_ERRNO(register_memory, EINVAL, core.access_flags = IBV_ACCESS_REMOTE_WRITE);
  EXPECT_ERRNO(register_memory, EOPNOTSUPP, core.access_flags |= IBV_ACCESS_REMOTE_ATOMIC);
  EXPECT_ERRNO(register_memory, EINVAL, core.length = 0);
  EXPECT_ERRNO(register_memory, EINVAL, ++core.hca_va);
  EXPECT_ERRNO(register_memory, EINVAL, efa = 1);
  EXPECT_ERRNO(register_memory, EFAULT, core.start = core.hca_va = 0);
  EXPECT_ERRNO(register_memory, EFAULT, core.start = core.hca_va = constant);
  EXPECT_ERRNO(register_memory, 0, core.start = core.hca_va = constant, core.access_flags = IBV_ACCESS_REMOTE_READ);
}

TEST(Commands, CheckAnAddressHandle) {
  const DeviceFile device;
  EXPECT_ERRNO(make_handle, 0, core.attr.grh.hop_limit = 1);
  EXPECT_ERRNO(make_handle, EINVAL, core.attr.port_num = 2);
  EXPECT_ERRNO(make_handle, EINVAL, core.attr.grh.dgid[0] = 0);
  EXPECT_ERRNO(make_handle, EINVAL, efa = 1);
}

TEST(Commands, MapOnlyAContextsOwnQueuesAndAtTheirLength) {
  const DeviceFile device;
  const auto made = device.make_queue([](auto&...) {}).driver.as<CompletionQueueResponse>();
  const auto error_of = [&](const DeviceFile& from, std::uint64_t length) {
    void* mapped = mmap(nullptr, length, PROT_READ, MAP_SHARED, from.file.get(), static_cast<off_t>(made.ring_key));
    return mapped == MAP_FAILED ? errno : munmap(mapped, length);
  };
  EXPECT_EQ(error_of(device, made.ring_bytes), 0);
  EXPECT_EQ(error_of(device, made.ring_bytes + 1), EINVAL);
  EXPECT_EQ(error_of(DeviceFile(), made.ring_bytes), EINVAL);
}

TEST(Commands, FindOnlySoManyObjectsOnANic) {
  const DeviceFile device;
  std::vector<std::uint32_t> domains{device.domain};
  EXPECT_EQ(count_until_full([&] { return device.make_queue([](auto&...) {}); }) + 1, 512);
  EXPECT_EQ(count_until_full([&] {
              const Reply reply = device.run(IB_USER_VERBS_CMD_ALLOC_PD, {});
              domains.push_back(reply.core.as<std::uint32_t>());
              return reply;
            }) + 1,
            256);
  unsigned count = 0;
  EXPECT_EQ(count_until_full([&] {
              return device.make_handle([&](auto& core, auto& /*efa*/) {
                core.pd_handle = domains[count / kHosts];
                std::ranges::copy(gid_of(count++ % kHosts, 0), core.attr.grh.dgid);
              });
            }),
            1024);
}

}  // namespace
}  // namespace softefa
