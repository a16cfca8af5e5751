// A random schedule of NIC faults. It goes through a few phases, and the last one stays.
#pragma once

#include <vector>

#include "sim/network.hpp"

namespace railyard::sim {

class Faults {
 public:
  // `worst` is the worst that a NIC gets.
  Faults(Network& network, std::vector<SimFabric*> fabrics, Nic worst);

  // Called between actions. True if a phase has begun.
  bool advance();
  // On a rail that no later phase counts on, if there is another.
  void break_a_queue(SimFabric& fabric);

 private:
  void begin_phase();

  Network& network_;
  Random& random_;
  std::vector<SimFabric*> fabrics_;
  Nic worst_;
  std::optional<unsigned> broken_rail_;
  unsigned common_rails_ = wire::kMaxRails;
  std::size_t phases_left_;
  std::size_t actions_left_;
  transport::Time ends_at_;
};

}  // namespace railyard::sim
