// Keeps the NIC's slow commands out of an engine's lock, on efa-direct.
//
// The first address of a remote NIC in a domain creates an address handle, and the last to go destroys it. Each is a
// command to the firmware. While an address vector that no endpoint uses holds the same address, an engine's own
// insertion or removal only changes a count.
#pragma once

#include <functional>
#include <mutex>

#include "ofi/rail.hpp"

namespace railyard::ofi::efa {

class AddressHandles {
 public:
  Status open(unsigned rail, const Domain& domain);
  Status close();

  // Holds the addresses that `list` gives while `body` runs. One that cannot be held is left for `body` to fail on.
  // Callers take turns, as an insertion would wait inside libfabric for another's command.
  void hold(const std::function<std::vector<transport::RailAddress>()>& list, const std::function<void()>& body);

 private:
  std::mutex mutex_;
  std::array<Owned<fid_av>, wire::kMaxRails> vectors_;
};

}  // namespace railyard::ofi::efa
