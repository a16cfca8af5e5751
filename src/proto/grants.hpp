// Keeps the writes that peers may aim at an engine within what its completion queues hold. EFA does not.
#pragma once

#include <algorithm>
#include <cstddef>

#include "proto/connection.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

// Each connection has a reserve of one piece for each buffer of a group, so that its oldest receive never waits for
// another connection. All further pieces come from a common stock, and an advert makes do with what is left of that.
class Grants {
 public:
  explicit Grants(std::size_t budget)
      : common_(std::min<std::size_t>(budget, wire::kMaxSlots) / 4), max_connections_(3 * common_ / kMaxGroup) {}

  std::size_t max_connections() const { return max_connections_; }

  bool can_grant(const ReceiveConnection& connection) const {
    return connection.reserve_used < kMaxGroup || common_ > 0;
  }

  void grant(ReceiveConnection& connection, Slot& slot, unsigned wanted) {
    slot.reserved = connection.reserve_used < kMaxGroup ? 1 : 0;
    const std::size_t taken = std::min<std::size_t>(wanted - slot.reserved, common_);
    slot.granted = static_cast<std::uint8_t>(slot.reserved + taken);
    connection.reserve_used += slot.reserved;
    common_ -= taken;
  }

  void take_back(ReceiveConnection& connection, Slot& slot) {
    connection.reserve_used -= slot.reserved;
    common_ += slot.granted - slot.reserved;
    slot.granted = 0;
  }

 private:
  std::size_t common_;
  std::size_t max_connections_;
};

}  // namespace railyard::proto
