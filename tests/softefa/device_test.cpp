// The device's rules and faults, through verbs alone. It runs under `softefa p6-b200`.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "softefa/client.hpp"
#include "softefa/verbs/efadv.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/traffic.hpp"

namespace softefa {
namespace {

using namespace std::chrono_literals;
namespace test = railyard::test;

constexpr std::uint32_t kKey = 77;
constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

// All that a peer needs to know of a port.
struct Card {
  ibv_gid gid;
  std::uint32_t number;
  std::uint32_t key;
  std::uint64_t address;
};

struct Done {
  Status status;
  std::uint64_t cookie;
  ibv_wc_opcode opcode;
  std::uint32_t length;
  std::uint32_t immediate;
};

struct Shape {
  unsigned nic = 0;
  std::uint32_t queue = 1024;
  bool takes_unsolicited = true;
  std::uint8_t retries = 7;
  int access = kAllAccess;
};

// One queue pair with 1 MiB of registered memory.
class Port {
 public:
  static constexpr std::uint32_t kDepth = 64;

  explicit Port(Shape shape = {}) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    context = ibv_open_device(devices[shape.nic]);
    ibv_free_device_list(devices);
    domain = ibv_alloc_pd(context);
    ibv_cq_init_attr_ex queue_attributes{};
    queue_attributes.cqe = shape.queue;
    queue = efadv_create_cq(context, &queue_attributes, nullptr, 0);
    region = (ibv_reg_mr)(domain, bytes.data(), bytes.size(), shape.access);
    pair = make_pair(shape.takes_unsolicited);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RTS;
    attributes.qkey = kKey;
    attributes.rnr_retry = shape.retries;
    ibv_modify_qp(pair, &attributes, IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY);
    card = {{}, pair->qp_num, region->rkey, reinterpret_cast<std::uintptr_t>(bytes.data())};
    ibv_query_gid(context, 1, 0, &card.gid);
  }
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() {
    EXPECT_EQ(ibv_dealloc_pd(domain), EBUSY);
    ibv_destroy_qp(pair);
    ibv_destroy_cq(ibv_cq_ex_to_cq(queue));
    ibv_dereg_mr(region);
    if (handle != nullptr) ibv_destroy_ah(handle);
    EXPECT_EQ(ibv_dealloc_pd(domain), 0);
    ibv_close_device(context);
  }

  ibv_qp* make_pair(bool takes_unsolicited) const {
    ibv_qp_init_attr_ex attributes{};
    attributes.pd = domain;
    attributes.send_cq = attributes.recv_cq = ibv_cq_ex_to_cq(queue);
    attributes.cap.max_send_wr = attributes.cap.max_recv_wr = kDepth;
    attributes.send_ops_flags = ~0U;
    QueuePairAttributes efa{0, 0, takes_unsolicited ? QueuePairAttributes::kTakesUnsolicited : std::uint16_t{0}, 0};
    return efadv_create_qp_ex(context, &attributes, &efa, sizeof efa);
  }

  void meet(const Card& other) {
    ibv_ah_attr attributes{};
    attributes.grh.dgid = other.gid;
    handle = ibv_create_ah(domain, &attributes);
    peer = other;
  }

  int post(Verb verb, std::uint32_t length, std::uint64_t cookie = 0) {
    ibv_qp_ex* own = ibv_qp_to_qp_ex(pair);
    ibv_wr_start(own);
    own->wr_id = cookie;
    if (verb == Verb::send) ibv_wr_send(own);
    if (verb == Verb::write) ibv_wr_rdma_write_imm(own, peer.key, peer.address, static_cast<std::uint32_t>(cookie));
    if (verb == Verb::read) ibv_wr_rdma_read(own, peer.key, peer.address);
    const ibv_sge segment{card.address, length, card.key};
    ibv_wr_set_sge_list(own, 1, &segment);
    ibv_wr_set_ud_addr(own, handle, peer.number, kKey);
    return ibv_wr_complete(own);
  }

  int receive(std::uint32_t length, std::uint64_t cookie = 0) const {
    ibv_sge segment{card.address, length, card.key};
    ibv_recv_wr request{cookie, nullptr, &segment, 1};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(pair, &request, &refused);
  }

  std::optional<Done> poll() const {
    ibv_poll_cq_attr attributes{};
    if (ibv_start_poll(queue, &attributes) != 0) return std::nullopt;
    const Done done{static_cast<Status>(ibv_wc_read_vendor_err(queue)), queue->wr_id, ibv_wc_read_opcode(queue),
                    ibv_wc_read_byte_len(queue), ibv_wc_read_imm_data(queue)};
    ibv_end_poll(queue);
    return done;
  }

  Done wait() const {
    std::optional<Done> done;
    test::await("a completion", [&] { return (done = poll()).has_value(); });
    return *done;
  }

  Status run(Verb verb, std::uint32_t length) {
    EXPECT_EQ(post(verb, length), 0);
    return wait().status;
  }

  std::vector<std::byte> bytes = std::vector<std::byte>(1 << 20);
  ibv_context* context;
  ibv_pd* domain;
  ibv_cq_ex* queue;
  ibv_mr* region;
  ibv_qp* pair;
  ibv_ah* handle = nullptr;
  Card card{};
  Card peer{};
};

struct Ports {
  explicit Ports(Shape first = {}, Shape second = {.nic = 1}) : a(first), b(second) {
    a.meet(b.card);
    b.meet(a.card);
    test::fill_pattern(a.bytes, 1);
  }
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;
  ~Ports() {
    for (const char* cure : {"heal:all", "allow-all", "locked-memory:1t", "registrations:1m"}) inject(cure);
  }

  Port a;
  Port b;
};

TEST(Device, MovesBytesByEachVerb) {
  Ports ports;
  auto& [a, b] = ports;
  b.receive(100, 5);
  EXPECT_EQ(a.run(Verb::send, 99), Status::ok);
  EXPECT_THAT(b.wait(), testing::FieldsAre(Status::ok, 5, IBV_WC_RECV, 99, 0));
  EXPECT_EQ(test::first_mismatch(b.bytes, 1), 99);
  a.post(Verb::write, 500001, 6);
  EXPECT_THAT(b.wait(), testing::FieldsAre(Status::ok, 0, IBV_WC_RECV_RDMA_WITH_IMM, 500001, 6));
  EXPECT_EQ(test::first_mismatch(b.bytes, 1), 500001);
  EXPECT_EQ(b.run(Verb::read, 1 << 20), Status::ok);
  EXPECT_EQ(b.bytes, a.bytes);
}

// As that of a process that is dying, whose endpoints have yet to go.
TEST(Device, ReportsNoSuccessForASourceThatCannotBeRead) {
  Ports ports;
  auto& [a, b] = ports;
  const auto page = static_cast<std::uint32_t>(sysconf(_SC_PAGESIZE));
  std::byte* const hole = a.bytes.data() + page - a.card.address % page;
  ASSERT_EQ(mprotect(hole, page, PROT_NONE), 0);
  b.receive(2 * page);
  if (page < kPacketBytes) {
    EXPECT_EQ(a.run(Verb::send, page + 1), Status::bad_local_key);
  }
  EXPECT_EQ(a.run(Verb::write, 3 * page), Status::bad_local_key);
  EXPECT_EQ(b.run(Verb::read, 3 * page), Status::bad_remote_key);
  EXPECT_FALSE(b.poll());
  ASSERT_EQ(mprotect(hole, page, PROT_READ | PROT_WRITE), 0);
}

TEST(Device, ChecksKeysRangesAndAccess) {
  Ports ports({}, {.nic = 1, .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ});
  auto& [a, b] = ports;
  EXPECT_EQ(a.run(Verb::write, 8), Status::bad_remote_key);
  ++b.peer.address;
  EXPECT_EQ(b.run(Verb::write, 1 << 20), Status::bad_remote_key);
  EXPECT_EQ(b.run(Verb::write, (1 << 20) + 1), Status::bad_local_key);
  b.peer = {a.card.gid, a.card.number, b.card.key, b.card.address};
  EXPECT_EQ(b.run(Verb::write, 8), Status::bad_remote_key) << "a key of another domain";
  EXPECT_EQ(test::first_mismatch(a.bytes, 1), a.bytes.size());
}

TEST(Device, WantsTheTargetOfAWriteToKnowTheWriter) {
  Port a;
  Port b({.nic = 1});
  a.meet(b.card);
  EXPECT_EQ(a.run(Verb::write, 8), Status::unknown_to_peer);
  b.receive(8);
  EXPECT_EQ(a.run(Verb::send, 8), Status::ok);
  ++a.peer.number;
  EXPECT_EQ(a.run(Verb::send, 8), Status::no_such_queue_pair);
}

TEST(Device, KeepsItsLimits) {
  Ports ports;
  auto& [a, b] = ports;
  EXPECT_EQ(a.run(Verb::send, kPacketBytes + 1), Status::too_long);
  b.receive(7);
  EXPECT_EQ(a.run(Verb::send, 8), Status::receive_too_short);
  for (unsigned count = 0; count < Port::kDepth; ++count) ASSERT_EQ(a.post(Verb::write, 8) + a.receive(8), 0);
  EXPECT_EQ(a.post(Verb::write, 8), ENOMEM);
  EXPECT_EQ(a.receive(8), ENOMEM);

  std::vector<ibv_qp*> pairs;
  while (ibv_qp* pair = a.make_pair(false)) pairs.push_back(pair);
  EXPECT_EQ(pairs.size() + 1, kQueuePairs);
  std::ranges::for_each(pairs, ibv_destroy_qp);
}

TEST(Device, WaitsForAReceiveOnlyAsOftenAsItIsTold) {
  Ports ports({.retries = 3}, {.nic = 1});
  auto& [a, b] = ports;
  EXPECT_EQ(a.run(Verb::send, 8), Status::not_ready);
  b.post(Verb::send, 8);
  std::this_thread::sleep_for(50ms);
  EXPECT_FALSE(b.poll());
  a.receive(8);
  EXPECT_EQ(b.wait().status, Status::ok);
}

TEST(Device, TakesAReceiveForImmediateDataUnlessBothEndsDoWithout) {
  Ports plain({.takes_unsolicited = false}, {.nic = 1, .takes_unsolicited = false});
  plain.b.receive(0, 9);
  EXPECT_EQ(plain.a.run(Verb::write, 8), Status::ok);
  EXPECT_EQ(plain.b.wait().cookie, 9);
  EXPECT_EQ(Ports({.takes_unsolicited = false}).a.run(Verb::write, 8), Status::feature_mismatch);
}

TEST(Device, ReordersOperationsAndTheirBytes) {
  Ports ports;
  auto& [a, b] = ports;
  std::vector<std::uint32_t> order(Port::kDepth);
  for (unsigned number = 0; number < Port::kDepth; ++number) a.post(Verb::write, 8, number);
  for (std::uint32_t& next : order) next = (a.wait(), b.wait().immediate);
  EXPECT_FALSE(std::ranges::is_sorted(order));

  test::await("a write whose end comes before its start", [&] {
    test::fill_with(ports.b.bytes, std::byte{0});
    const volatile std::byte* target = ports.b.bytes.data();
    ports.a.post(Verb::write, 1 << 20);
    bool seen = false;
    while (!ports.b.poll()) seen |= target[(1 << 20) - 1] != std::byte{0} && target[0] == std::byte{0};
    return ports.a.wait(), seen;
  });
}

TEST(Device, ServesAStoppedProcessAndForgetsADeadOne) {
  test::Child child([](const test::Channel& channel) {
    Port port({.nic = 1});
    Card card{};
    channel.get(std::as_writable_bytes(std::span(&card, 1)));
    port.meet(card);
    channel.put(std::as_bytes(std::span(&port.card, 1)));
    pause();
  });
  Port a;
  Card card{};
  child.channel.put(std::as_bytes(std::span(&a.card, 1)));
  child.channel.get(std::as_writable_bytes(std::span(&card, 1)));
  a.meet(card);
  child.pause();
  test::fill_pattern(a.bytes, 2);
  EXPECT_EQ(a.run(Verb::write, 1 << 20), Status::ok);
  test::fill_pattern(a.bytes, 3);
  EXPECT_EQ(a.run(Verb::read, 1 << 20), Status::ok);
  EXPECT_EQ(test::first_mismatch(a.bytes, 2), a.bytes.size());
  child.kill();
  test::await("the device to notice", [&] { return a.run(Verb::read, 8) == Status::no_such_queue_pair; });
}

TEST(Faults, ADeadNicFailsWorkBothWaysAndASilentOneHoldsIt) {
  Ports ports({.nic = 2}, {.nic = 3});
  auto& [a, b] = ports;
  inject("drop-all");
  EXPECT_EQ(a.run(Verb::write, 8), Status::unreachable);
  inject("allow-all");
  EXPECT_EQ(a.run(Verb::read, 8), Status::ok);
  inject("dead:3");
  EXPECT_EQ(a.run(Verb::read, 8), Status::unresponsive);
  EXPECT_EQ(b.run(Verb::read, 8), Status::internal_error);
  inject("silent:3");
  a.post(Verb::read, 8);
  std::this_thread::sleep_for(300ms);
  EXPECT_FALSE(a.poll());
  inject("heal:3");
  EXPECT_EQ(a.wait().status, Status::ok);
}

TEST(Faults, ASlowNicTakesItsTime) {
  Ports ports;
  inject("slow:1:10");
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(ports.a.run(Verb::write, 1000000), Status::ok);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 100ms);
}

TEST(Faults, AWriteLandsAfterItsErrorUnlessItsTargetIsReleased) {
  Ports ports;
  auto& [a, b] = ports;
  inject("late-write:0");
  EXPECT_EQ(a.run(Verb::write, 1000), Status::unresponsive);
  EXPECT_EQ(b.wait().length, 1000);
  EXPECT_EQ(test::first_mismatch(b.bytes, 1), 1000);
  EXPECT_FALSE(a.poll());

  inject("late-write:0");
  EXPECT_EQ(a.run(Verb::write, 2000), Status::unresponsive);
  ibv_dereg_mr(std::exchange(b.region, (ibv_reg_mr)(b.domain, b.bytes.data(), 1, 0)));
  test::fill_with(b.bytes, std::byte{0});
  std::this_thread::sleep_for(400ms);
  EXPECT_TRUE(test::is_filled_with(b.bytes, std::byte{0}));
}

TEST(Faults, APayloadIsPlacedTwice) {
  Ports ports;
  inject("twice:0");
  test::await("a byte that is placed again after it was cleared", [&] {
    volatile std::byte& first = ports.b.bytes[0];
    first = std::byte{0};
    ports.a.post(Verb::write, 1 << 20);
    int placings = 0;
    for (bool done = false; !done;) {
      done = ports.b.poll().has_value();
      if (first == std::byte{0}) continue;
      first = std::byte{0};
      ++placings;
    }
    return ports.a.wait(), placings == 2;
  });
}

TEST(Faults, RegistrationsAreCappedByBytesAndByNumber) {
  Ports ports;
  const auto try_to_register = [&](std::size_t size) {
    ibv_mr* made = (ibv_reg_mr)(ports.a.domain, ports.a.bytes.data(), size, 0);
    return made == nullptr ? errno : ibv_dereg_mr(made);
  };
  inject("locked-memory:2049k");
  EXPECT_EQ(try_to_register(1024), 0);
  EXPECT_EQ(try_to_register(1025), ENOMEM);
  inject("registrations:1");
  EXPECT_EQ(try_to_register(1), ENOMEM);
}

// It makes softefa itself fail, so it is run alone.
TEST(Overrun, LosesCompletions) {
  Ports ports({}, {.nic = 1, .queue = 4});
  for (int count = 0; count < 5; ++count) EXPECT_EQ(ports.a.run(Verb::write, 8), Status::ok);
  int completions = 0;
  while (ports.b.poll()) ++completions;
  EXPECT_EQ(completions, 4);
}

}  // namespace
}  // namespace softefa
