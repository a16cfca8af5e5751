// Keeps the writes that peers may aim at an engine within what its completion queues hold. EFA does not.
#pragma once

#include <algorithm>
#include <cstddef>

#include "proto/connection.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

// An advert takes its pieces from a common stock. When that runs out, each connection still has a reserve of one piece
// for each buffer of a group, so that its oldest receive never waits for another connection.
class Grants {
 public:
  explicit Grants(std::size_t budget) : stock_(std::min<std::size_t>(budget, wire::kMaxSlots) / 4), common_(stock_) {}

  std::size_t max_connections() const { return 3 * stock_ / kMaxGroup; }
  bool any_are_out() const { return common_ != stock_ || from_reserves_ > 0; }

  bool can_grant(const ReceiveConnection& connection, unsigned pieces) const {
    return common_ >= pieces || connection.reserve_used < kMaxGroup;
  }

  bool grant(ReceiveConnection& connection, Slot& slot, unsigned pieces) {
    if (common_ >= pieces) [[likely]] {
      common_ -= pieces;
      slot.granted = pieces;
    } else if (connection.reserve_used < kMaxGroup) {
      ++connection.reserve_used;
      ++from_reserves_;
      slot.from_reserve = true;
      slot.granted = 1;
    }
    return slot.is_advertised();
  }

  void take_back(ReceiveConnection& connection, Slot& slot) {
    if (slot.from_reserve) [[unlikely]] {
      --connection.reserve_used;
      --from_reserves_;
      slot.from_reserve = false;
    } else {
      common_ += slot.granted;
    }
    slot.granted = 0;
  }

 private:
  const std::size_t stock_;
  std::size_t common_;
  std::size_t from_reserves_ = 0;
};

}  // namespace railyard::proto
