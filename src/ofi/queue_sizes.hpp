// How deep the queues of a rail are.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>

#include "base/settings.hpp"
#include "ofi/provider.hpp"

namespace railyard::ofi {

struct QueueSizes {
  std::size_t completions = 0;
  std::size_t least_completions = 0;  // A device that refuses `completions` is asked for half, down to this.
  std::size_t own_completions = 0;    // The most that the rail's own posts can put in the queue.
  std::size_t sends = 0;
  std::size_t transfers = 0;  // Writes and reads.
  std::size_t packet_receives = 0;
  std::size_t sink_receives = 0;
};

QueueSizes size_queues(const fi_info& info, const Quirks& quirks, const Settings& settings);

// Lowers the depths that an efa domain is opened with to what one completion queue can serve.
void limit_efa_depths(fi_info& info);

}  // namespace railyard::ofi
