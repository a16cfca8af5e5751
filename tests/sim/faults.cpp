#include "sim/faults.hpp"

#include <algorithm>

namespace railyard::sim {

using namespace std::chrono_literals;

Faults::Faults(Network& network, std::vector<SimFabric*> fabrics, Nic worst)
    : network_(network),
      random_(network.random),
      fabrics_(std::move(fabrics)),
      worst_(worst),
      phases_left_(random_.between(1, 6)),
      actions_left_(random_.below(random_.one_of({1, 100, 500}))),
      ends_at_(1s) {
  for (const SimFabric* fabric : fabrics_) common_rails_ = std::min(common_rails_, fabric->traits().rails);
}

bool Faults::advance() {
  if (phases_left_ == 0 || (actions_left_-- > 0 && network_.now < ends_at_)) return false;
  --phases_left_;
  begin_phase();
  return true;
}

void Faults::break_a_queue(SimFabric& fabric) {
  if (common_rails_ == 1) return;
  fabric.broken_queue = broken_rail_ = random_.below(common_rails_);
  begin_phase();
}

void Faults::begin_phase() {
  // No rail is sure to work in such a phase, so it is short.
  const bool is_blackout = phases_left_ > 0 && random_.percent(common_rails_ == 1 ? 60 : 15);
  std::size_t spared = is_blackout ? wire::kMaxRails : random_.below(common_rails_);
  if (spared == broken_rail_) spared = (spared + 1) % common_rails_;
  const unsigned percent = random_.one_of({0, 25, 25, 50, 100});
  for (SimFabric* fabric : fabrics_) {
    for (unsigned rail = 0; rail < fabric->traits().rails; ++rail) {
      const bool fails = rail != spared && random_.percent(percent);
      fabric->nics[rail] = fails ? random_.one_of({worst_, worst_, Nic::silent}) : Nic::working;
    }
  }
  actions_left_ = random_.below(random_.one_of({20, 200, 5000}));
  ends_at_ = network_.now + (is_blackout ? 150ms : 3s);
}

}  // namespace railyard::sim
