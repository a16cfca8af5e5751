// The commands for completion queues and queue pairs.
#include <bit>

#include "softefa/device/command.hpp"

namespace softefa {
namespace {

struct Transition {
  unsigned from;
  unsigned to;
  std::uint32_t needed;
  std::uint32_t optional;
};

constexpr std::uint32_t kPortAndKeys = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
constexpr std::uint32_t kKeys = IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
constexpr std::uint32_t kToSend = IBV_QP_CUR_STATE | IBV_QP_QKEY;

// Besides these, any state leads to RESET, and any but RESET to ERR.
constexpr Transition kTransitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, kPortAndKeys, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kPortAndKeys},
    {IBV_QPS_INIT, IBV_QPS_RTR, 0, kKeys},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, kToSend | IBV_QP_RNR_RETRY},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kToSend},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, kToSend},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, kKeys},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, kToSend},
};

bool may_change(unsigned from, unsigned to, std::uint32_t mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return mask == 0;
  return std::ranges::any_of(kTransitions, [&](const Transition& one) {
    return one.from == from && one.to == to && (mask & ~one.optional) == one.needed;
  });
}

void flush_receives(QueuePair& pair) {
  while (const std::optional<Receive> receive = take_receive(*pair.receives)) {
    pair.receive_queue->ring->push({receive->request, Status::flushed, CompletionEntry::kOfReceiveQueue, pair.number},
                                   pair.receive_sub_queue());
  }
}

// The firmware's checks. A send queue is in the NIC's own memory.
void check_rings(const ibv_qp_cap& capacity, const QueuePairCommand& efa) {
  require(std::has_single_bit(capacity.max_send_wr) && capacity.max_send_wr >= kLeastSendDepth &&
              efa.send_ring_bytes == capacity.max_send_wr * sizeof(SendEntry),
          EINVAL);
  const std::size_t entries = efa.receive_ring_bytes / sizeof(ReceiveEntry);
  require(efa.receive_ring_bytes == 0 || std::has_single_bit(efa.receive_ring_bytes), EINVAL);
  require(entries >= capacity.max_recv_wr && entries <= kReceiveDepth, EINVAL);
  require(efa.service_level == 0 || efa.service_level == kLowLatencyLevel, EINVAL);
}

}  // namespace

Reply create_completion_queue(Command& command) {
  Objects& objects = command.objects;
  const auto given = command.input<ib_uverbs_create_cq>();
  require(given.comp_vector < kCompletionVectors, EINVAL);

  require(given.cqe > 0 && given.cqe <= kCompletionDepth, EINVAL);
  const auto efa = command.driver_input<CompletionQueueCommand>(offsetof(CompletionQueueCommand, flags));
  const bool tells_source = (efa.flags & CompletionQueueCommand::kWithSource) != 0;
  require(efa.entry_bytes == sizeof(CompletionEntry) ||
              (!tells_source && efa.entry_bytes == offsetof(CompletionEntry, extension)),
          EINVAL);
  require(efa.sub_queues == objects.hardware.sub_queues, EINVAL);

  require(std::has_single_bit(given.cqe), EINVAL);
  const std::uint16_t number = free_number(command.caller.nic->queues, kCompletionQueues);
  const bool has_channel = (efa.flags & CompletionQueueCommand::kWithChannel) != 0;
  auto ring = std::make_unique<CompletionRing>(
      *command.caller.nic->memory, CompletionRing::Shape{given.cqe, efa.entry_bytes, efa.sub_queues, tells_source},
      number, has_channel ? std::move(command.attached) : Descriptor(), given.user_handle);
  const CompletionQueueResponse response{.ring_key = ring->entries.key,
                                         .ring_bytes = ring->entries.size,
                                         .number = number,
                                         .doorbell_offset = ring->doorbell_offset,
                                         .doorbell_key = ring->doorbell_page.key};
  const Id id = command.caller.nic->queues[number] = objects.new_id();
  objects.queues.emplace(id, CompletionQueue{command.caller, number, std::move(ring)});
  return {0, Bytes::of(std::array{id, given.cqe}), Bytes::of(response)};
}

Reply destroy_completion_queue(Command& command) {
  const Id id = command.input<ib_uverbs_destroy_cq>().cq_handle;
  const CompletionQueue& queue = command.find(command.objects.queues, id);
  require(queue.users == 0, EBUSY);
  const ib_uverbs_destroy_cq_resp response{queue.ring->withdraw_events(), 0};
  command.objects.destroy(id);
  return {0, Bytes::of(response)};
}

Reply create_queue_pair(Command& command) {
  Objects& objects = command.objects;
  const auto given = command.input<ib_uverbs_create_qp>();
  Domain& domain = command.find(objects.domains, command.domain_with(given.pd_handle));
  CompletionQueue& send_queue = command.find(objects.queues, given.send_cq_handle);
  CompletionQueue& receive_queue = command.find(objects.queues, given.recv_cq_handle);
  require(given.is_srq == 0, EINVAL);  // No shared receive queue can exist.

  const ibv_qp_cap capacity{given.max_send_wr, given.max_recv_wr, given.max_send_sge, given.max_recv_sge,
                            given.max_inline_data};
  require(capacity.max_send_wr <= kSendDepth && capacity.max_recv_wr <= kReceiveDepth &&
              capacity.max_send_sge <= kSendSegments && capacity.max_recv_sge <= kReceiveSegments &&
              capacity.max_inline_data <= kInlineBytes,
          EINVAL);
  require(given.qp_type == IBV_QPT_DRIVER || given.qp_type == IBV_QPT_UD, EOPNOTSUPP);
  const auto efa = command.driver_input<QueuePairCommand>(offsetof(QueuePairCommand, flags));
  const bool may_take_unsolicited = (objects.hardware.capabilities & takes_unsolicited) != 0;
  require(efa.flags == 0 || (efa.flags == QueuePairCommand::kTakesUnsolicited && may_take_unsolicited), EOPNOTSUPP);
  require(given.qp_type == IBV_QPT_UD || efa.type == 0, EOPNOTSUPP);

  check_rings(capacity, efa);
  auto& numbers = command.caller.nic->queue_pairs;
  const std::uint16_t number = free_number(numbers, std::min<std::uint64_t>(objects.limits.endpoints, kQueuePairs));
  QueuePair made{command.caller,
                 command.domain_with(given.pd_handle),
                 number,
                 &send_queue,
                 &receive_queue,
                 std::make_unique<WorkQueue<SendEntry>>(*command.caller.nic->memory, efa.send_ring_bytes, number),
                 std::make_unique<WorkQueue<ReceiveEntry>>(*command.caller.nic->memory, efa.receive_ring_bytes, number),
                 capacity,
                 given.qp_type == IBV_QPT_DRIVER,
                 efa.flags != 0,
                 efa.service_level == kLowLatencyLevel};
  const Id id = numbers[number] = objects.new_id();
  const QueuePair& pair = objects.queue_pairs.emplace(id, std::move(made)).first->second;
  ++objects.queue_pair_changes;
  ++domain.users;
  ++send_queue.users;
  ++receive_queue.users;
  const ib_uverbs_create_qp_resp response{id,
                                          number,
                                          capacity.max_send_wr,
                                          capacity.max_recv_wr,
                                          capacity.max_send_sge,
                                          capacity.max_recv_sge,
                                          capacity.max_inline_data,
                                          0,
                                          {}};
  return {0, Bytes::of(response),
          Bytes::of(QueuePairResponse{.receive_doorbell_offset = pair.receives->doorbell_offset,
                                      .send_doorbell_offset = pair.sends->doorbell_offset,
                                      .receive_ring_key = pair.receives->entries.key,
                                      .receive_ring_bytes = pair.receives->entries.size,
                                      .receive_doorbell_key = pair.receives->doorbell_page.key,
                                      .send_doorbell_key = pair.sends->doorbell_page.key,
                                      .send_ring_key = pair.sends->entries.key,
                                      .send_sub_queue = 0,
                                      .receive_sub_queue = pair.receive_sub_queue()})};
}

Reply modify_queue_pair(Command& command) {
  constexpr std::uint32_t kSupported =
      IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | kPortAndKeys | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY;
  const auto given = command.input<ib_uverbs_modify_qp>();
  const auto has = [&](std::uint32_t attribute) { return (given.attr_mask & attribute) != 0; };
  QueuePair& pair = command.find(command.objects.queue_pairs, given.qp_handle);
  const unsigned from = has(IBV_QP_CUR_STATE) ? given.cur_qp_state : pair.state;
  const unsigned to = has(IBV_QP_STATE) ? given.qp_state : from;
  require((!has(IBV_QP_PORT) || given.port_num == 1) && from <= IBV_QPS_ERR && to <= IBV_QPS_ERR, EINVAL);

  command.require_no_driver_input();
  require(!has(~kSupported), EOPNOTSUPP);
  require(may_change(from, to, given.attr_mask) && (pair.is_reliable || !has(IBV_QP_RNR_RETRY)), EINVAL);
  require(!has(IBV_QP_PKEY_INDEX) || given.pkey_index == 0, EOPNOTSUPP);

  require(!has(IBV_QP_RNR_RETRY) || given.rnr_retry <= kEndlessRetries, EINVAL);
  if (has(IBV_QP_QKEY)) pair.queue_key = given.qkey;
  if (has(IBV_QP_SQ_PSN)) pair.packet_number = given.sq_psn;
  if (has(IBV_QP_RNR_RETRY)) pair.retries = given.rnr_retry;
  pair.state = to;
  if (to == IBV_QPS_ERR) flush_receives(pair);
  if (to == IBV_QPS_RESET) {
    pair.sends->rewind();
    pair.receives->rewind();
    ++pair.resets;
  }
  return {};
}

Reply query_queue_pair(Command& command) {
  constexpr std::uint32_t kSupported = IBV_QP_STATE | kPortAndKeys | IBV_QP_SQ_PSN | IBV_QP_CAP | IBV_QP_RNR_RETRY;
  const auto given = command.input<ib_uverbs_query_qp>();
  const QueuePair& pair = command.find(command.objects.queue_pairs, given.qp_handle);
  require((given.attr_mask & ~kSupported) == 0, EOPNOTSUPP);
  ib_uverbs_query_qp_resp response{};
  response.qp_state = pair.state;
  response.qkey = pair.queue_key;
  response.sq_psn = pair.packet_number;
  response.port_num = 1;
  response.rnr_retry = pair.retries;
  response.max_send_wr = pair.capacity.max_send_wr;
  response.max_recv_wr = pair.capacity.max_recv_wr;
  response.max_send_sge = pair.capacity.max_send_sge;
  response.max_recv_sge = pair.capacity.max_recv_sge;
  response.max_inline_data = pair.capacity.max_inline_data;
  response.sq_sig_all = 1;  // The driver leaves this at the value that means so.
  return {0, Bytes::of(response)};
}

Reply destroy_queue_pair(Command& command) {
  const Id id = command.input<ib_uverbs_destroy_qp>().qp_handle;
  command.find(command.objects.queue_pairs, id);
  command.objects.destroy(id);
  return {0, Bytes::of(ib_uverbs_destroy_qp_resp{})};
}

}  // namespace softefa
