#include "ofi/queue_sizes.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "transport/fabric.hpp"

namespace railyard::ofi {
namespace {

// rdma-core rounds a depth up to a power of two, and the driver's command has 16 bits for it. libfabric does not
// report the device's own limit, which may be lower.
constexpr std::size_t kDeepestEfaQueue = 32 << 10;
constexpr std::size_t kDeepestSendQueue = 4 << 10;
constexpr std::size_t kMostSends = 512;
constexpr std::size_t kGrowingQueue = 2 << 10;
constexpr std::size_t kSinkReceives = 512;
constexpr std::size_t kLeastImmediates = 1024;

}  // namespace

QueueSizes size_queues(const fi_info& info, const Quirks& quirks, const Settings& settings) {
  QueueSizes sizes;
  // On tcp, unless it is layered, each connection has a send queue of its own.
  const std::size_t depth =
      quirks.is_tcp && !quirks.is_layered_tcp ? kDeepestSendQueue : std::min(info.tx_attr->size, kDeepestSendQueue);
  sizes.sends = std::min(kMostSends, depth / 2);
  sizes.transfers = (depth - sizes.sends) / (quirks.is_layered_tcp ? 2 : 1);  // There a write is two posts.
  sizes.packet_receives = std::min<std::size_t>(settings.posted_receives, info.rx_attr->size);
  if (quirks.is_direct || quirks.has_failover) {
    sizes.sink_receives =
        quirks.writes_use_receives ? std::min(kSinkReceives, info.rx_attr->size) : sizes.packet_receives;
  }
  const auto asked = static_cast<std::size_t>(settings.cq_size);
  if (quirks.is_tcp) {
    sizes.completions = sizes.least_completions = asked > 0 ? asked : kGrowingQueue;
    return sizes;
  }

  // EFA does not guard a queue from overrun. The efa fabric keeps receives of its own posted.
  sizes.own_completions = depth + (quirks.reaches_gpu ? transport::FabricTraits::kStagingBuffers : 0) +
                          (quirks.is_direct ? sizes.packet_receives + sizes.sink_receives : info.rx_attr->size);
  sizes.least_completions = sizes.own_completions + kLeastImmediates;
  sizes.completions = std::max(kDeepestEfaQueue, sizes.least_completions);
  if (asked == 0) return sizes;
  if (asked < sizes.least_completions) {
    log::warn(fmt::format("OFI_NCCL_CQ_SIZE={} could be overrun, so {} is used. Give at least {}, or unset it", asked,
                          sizes.completions, sizes.least_completions));
  } else if (quirks.is_efa && asked > kDeepestEfaQueue) {
    log::warn(
        fmt::format("OFI_NCCL_CQ_SIZE={} is more than EFA allows, so {} is used. Unset it", asked, sizes.completions));
  } else {
    sizes.completions = asked;
  }
  return sizes;
}

// The efa fabric makes a completion queue at least as deep as these two together.
void limit_efa_depths(fi_info& info) {
  info.tx_attr->size = std::min(info.tx_attr->size, kDeepestSendQueue);
  info.rx_attr->size = std::min(info.rx_attr->size, kDeepestEfaQueue / 4);
}

}  // namespace railyard::ofi
