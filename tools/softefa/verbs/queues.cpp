// Queue pairs and completion queues.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
#include <sched.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "softefa/verbs/objects.hpp"

namespace softefa {
namespace {

QueuePair& own(ibv_qp_ex* queue_pair) { return *static_cast<QueuePair*>(queue_pair); }
QueuePair& own(ibv_qp* queue_pair) { return own(reinterpret_cast<ibv_qp_ex*>(queue_pair)); }
Queue& own(ibv_cq_ex* queue) { return *static_cast<Queue*>(queue); }
Queue& own(ibv_cq* queue) { return own(reinterpret_cast<ibv_cq_ex*>(queue)); }

void begin(ibv_qp_ex* user, Verb verb, std::uint64_t flag, std::optional<std::uint32_t> immediate,
           Segment remote = {}) {
  QueuePair& pair = own(user);
  Work& work = pair.batch.emplace_back();
  work.cookie = pair.wr_id;
  work.verb = verb;
  work.has_immediate = immediate.has_value();
  work.immediate = immediate.value_or(0);
  work.remote = remote;
  if ((pair.allowed_verbs & flag) == 0) pair.batch_error = EOPNOTSUPP;
  if (pair.qp_base.state != IBV_QPS_RTS) pair.batch_error = EINVAL;
  if (pair.open_sends + pair.batch.size() > pair.sends->capacity) pair.batch_error = ENOMEM;
}

bool set_segments(Work& work, std::span<const ibv_sge> segments, std::size_t most) {
  if (segments.size() > most) return false;
  std::ranges::transform(segments, work.local.begin(), [](const ibv_sge& one) {
    return Segment{one.addr, one.length, one.lkey};
  });
  return true;
}

void set_inline(ibv_qp_ex* user, std::size_t count, const ibv_data_buf* buffers) {
  Work& work = own(user).batch.back();
  work.is_inline = true;
  for (const ibv_data_buf& buffer : std::span(buffers, count)) {
    if (work.verb != Verb::send || buffer.length > kInlineBytes - work.length()) {
      own(user).batch_error = EINVAL;
    } else if (buffer.length > 0) {
      std::memcpy(&work.bytes[work.length()], buffer.addr, buffer.length);
      work.local[0].length += buffer.length;
    }
  }
}

// As in rdma-core, one bad request takes its whole batch with it.
int complete_batch(ibv_qp_ex* user) {
  QueuePair& pair = own(user);
  if (pair.batch_error == 0) {
    pair.open_sends += pair.batch.size();
    for (const Work& work : pair.batch) pair.sends->push(work);
    ring_doorbell();
  }
  pair.batch.clear();
  return std::exchange(pair.batch_error, 0);
}

void fill_calls(ibv_qp_ex& pair) {
  pair.wr_start = [](ibv_qp_ex* user) { own(user).batch.clear(); };
  pair.wr_complete = complete_batch;
  pair.wr_send = [](ibv_qp_ex* user) { begin(user, Verb::send, IBV_QP_EX_WITH_SEND, {}); };
  pair.wr_send_imm = [](ibv_qp_ex* user, __be32 data) { begin(user, Verb::send, IBV_QP_EX_WITH_SEND_WITH_IMM, data); };
  pair.wr_rdma_read = [](ibv_qp_ex* user, Id key, std::uint64_t address) {
    begin(user, Verb::read, IBV_QP_EX_WITH_RDMA_READ, {}, {address, 0, key});
  };
  pair.wr_rdma_write = [](ibv_qp_ex* user, Id key, std::uint64_t address) {
    begin(user, Verb::write, IBV_QP_EX_WITH_RDMA_WRITE, {}, {address, 0, key});
  };
  pair.wr_rdma_write_imm = [](ibv_qp_ex* user, Id key, std::uint64_t address, __be32 data) {
    begin(user, Verb::write, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, data, {address, 0, key});
  };
  pair.wr_set_sge_list = [](ibv_qp_ex* user, std::size_t count, const ibv_sge* segments) {
    Work& work = own(user).batch.back();
    if (!set_segments(work, {segments, count}, work.verb == Verb::send ? kSendSegments : 1))
      own(user).batch_error = EINVAL;
    work.is_inline =
        board()->rings_carry_packets && work.verb == Verb::send && count == 1 && work.length() <= kRingBytes;
    if (work.is_inline) std::memcpy(work.bytes.data(), std::bit_cast<void*>(segments->addr), segments->length);
  };
  pair.wr_set_inline_data_list = set_inline;
  pair.wr_set_ud_addr = [](ibv_qp_ex* user, ibv_ah* handle, std::uint32_t number, std::uint32_t key) {
    Work& work = own(user).batch.back();
    work.handle = handle->handle;
    work.queue_pair = number;
    work.queue_key = key;
  };
}

// Completions of a queue pair that has been destroyed are skipped.
int advance(ibv_cq_ex* user) {
  Queue& queue = own(user);
  while (queue.ring->size() > 0) {
    const std::lock_guard lock(queue.mutex);
    const Completion& now = queue.current = queue.ring->pop();
    const auto owner = queue.users.find(now.owner);
    if (owner == queue.users.end()) continue;
    const bool is_incoming = now.verb == Verb::receive || now.verb == Verb::incoming_write;
    if (!now.is_unsolicited) --(is_incoming ? owner->second->open_receives : owner->second->open_sends);
    queue.current.owner = owner->second->qp_base.qp_num;
    if (now.place != 0) std::memcpy(std::bit_cast<void*>(now.place), now.bytes.data(), now.length);
    queue.wr_id = now.cookie;
    queue.status = now.status == Status::ok        ? IBV_WC_SUCCESS
                   : now.status == Status::flushed ? IBV_WC_WR_FLUSH_ERR
                                                   : IBV_WC_GENERAL_ERR;
    return 0;
  }
  return ENOENT;
}

// The device needs a processor, and may have to share this one.
int start_polling(ibv_cq_ex* user, ibv_poll_cq_attr* /*attributes*/) {
  constexpr unsigned kPollsBetweenYields = 8;
  thread_local unsigned empty_polls = 0;
  const int code = advance(user);
  if (code != 0 && ++empty_polls % kPollsBetweenYields == 0) sched_yield();
  return code;
}

void fill_calls(Queue& queue) {
  queue.start_poll = start_polling;
  queue.next_poll = advance;
  queue.end_poll = [](ibv_cq_ex*) {};
  queue.read_opcode = [](ibv_cq_ex* user) {
    constexpr std::array kOpcodes{IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_RECV,
                                  IBV_WC_RECV_RDMA_WITH_IMM};
    return kOpcodes.at(static_cast<std::size_t>(own(user).current.verb));
  };
  queue.read_vendor_err = [](ibv_cq_ex* user) { return static_cast<std::uint32_t>(own(user).current.status); };
  queue.read_byte_len = [](ibv_cq_ex* user) { return own(user).current.length; };
  queue.read_imm_data = [](ibv_cq_ex* user) -> __be32 { return own(user).current.immediate; };
  queue.read_qp_num = [](ibv_cq_ex* user) { return own(user).current.owner; };
  queue.read_src_qp = [](ibv_cq_ex* user) -> std::uint32_t { return own(user).current.source_queue_pair; };
  queue.read_slid = [](ibv_cq_ex* user) -> std::uint32_t { return own(user).current.source_handle; };
  queue.read_wc_flags = [](ibv_cq_ex* user) -> unsigned {
    return own(user).current.has_immediate ? IBV_WC_WITH_IMM : 0;
  };
  queue.is_unsolicited = [](QueueExtension* user) { return static_cast<Queue*>(user)->current.is_unsolicited; };
  queue.read_source = [](QueueExtension* user, ibv_gid* out) {
    const Completion& current = static_cast<Queue*>(user)->current;
    std::ranges::copy(current.source, out->raw);
    return current.source_handle == kNoHandle ? 0 : -ENOENT;
  };
}

}  // namespace

int post_receives(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
  QueuePair& pair = own(queue_pair);
  for (ibv_recv_wr* request = first; request != nullptr; request = request->next) {
    Work work{};
    work.cookie = request->wr_id;
    *refused = request;
    if (!set_segments(work, {request->sg_list, static_cast<std::size_t>(request->num_sge)}, kReceiveSegments))
      return EINVAL;
    if (pair.open_receives == pair.receives->capacity) return ENOMEM;
    ++pair.open_receives;
    pair.receives->push(work);
  }
  return 0;
}

}  // namespace softefa

using namespace softefa;

extern "C" {

ibv_cq_ex* efadv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes, void* /*own*/,
                           std::uint32_t /*size*/) {
  const Reply reply = call({.kind = Request::Kind::queue, .gid = gid_of(context), .depth = attributes->cqe});
  if (reply.error != 0) return nullptr;
  auto* queue = new Queue{};
  queue->context = context;
  queue->handle = reply.object;
  queue->cqe = static_cast<int>(attributes->cqe);
  queue->ring = ring_at<Completion>(reply.ring);
  fill_calls(*queue);
  return queue;
}

QueueExtension* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* queue) { return &own(queue); }
int ibv_destroy_cq(ibv_cq* queue) { return destroy(&own(queue), queue->handle); }

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes, QueuePairAttributes* efa,
                           std::uint32_t /*size*/) {
  const Reply reply = call({.kind = Request::Kind::queue_pair,
                            .object = attributes->pd->handle,
                            .send_queue = attributes->send_cq->handle,
                            .receive_queue = attributes->recv_cq->handle,
                            .depth = attributes->cap.max_send_wr,
                            .receive_depth = attributes->cap.max_recv_wr,
                            .takes_unsolicited = (efa->flags & QueuePairAttributes::kTakesUnsolicited) != 0,
                            .is_low_latency = efa->service_level == QueuePairAttributes::kLowLatency});
  if (reply.error != 0) return nullptr;
  auto* pair = new QueuePair{};
  ibv_qp& base = pair->qp_base;
  base.context = context;
  base.qp_context = attributes->qp_context;
  base.pd = attributes->pd;
  base.send_cq = attributes->send_cq;
  base.recv_cq = attributes->recv_cq;
  base.handle = reply.object;
  base.qp_num = reply.number;
  base.qp_type = attributes->qp_type;
  pair->sends = ring_at<Work>(reply.ring);
  pair->receives = ring_at<Work>(reply.receive_ring);
  pair->allowed_verbs = attributes->send_ops_flags;
  pair->settings = {.kind = Request::Kind::enable, .object = reply.object, .retries = 7};
  fill_calls(*pair);
  for (ibv_cq* queue : {base.send_cq, base.recv_cq}) {
    const std::lock_guard lock(own(queue).mutex);
    own(queue).users[base.handle] = pair;
  }
  return &base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* queue_pair) { return &own(queue_pair); }

int ibv_modify_qp(ibv_qp* queue_pair, ibv_qp_attr* attributes, int mask) {
  Request& settings = own(queue_pair).settings;
  if ((mask & IBV_QP_QKEY) != 0) settings.queue_key = attributes->qkey;
  if ((mask & IBV_QP_RNR_RETRY) != 0) settings.retries = attributes->rnr_retry;
  if ((mask & IBV_QP_STATE) != 0) queue_pair->state = attributes->qp_state;
  return queue_pair->state == IBV_QPS_RTS ? call(settings).error : 0;
}

int ibv_destroy_qp(ibv_qp* queue_pair) {
  for (ibv_cq* queue : {queue_pair->send_cq, queue_pair->recv_cq}) {
    const std::lock_guard lock(own(queue).mutex);
    own(queue).users.erase(queue_pair->handle);
  }
  return destroy(&own(queue_pair), queue_pair->handle);
}

int ibv_query_qp_data_in_order(ibv_qp* /*queue_pair*/, ibv_wr_opcode opcode, std::uint32_t flags) {
  constexpr std::uint32_t kAsksForAbilities = 1;
  constexpr int kEachAlignedLine = 2;
  return (flags & kAsksForAbilities) != 0 && board()->announces_order && opcode != IBV_WR_RDMA_READ ? kEachAlignedLine
                                                                                                    : 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
