// Finds out when an endpoint of the efa fabric can be closed without waiting.
//
// That fabric's fi_close spins, with the whole domain locked, until packets that it has posted complete, and some of
// those are its own. Towards a silent NIC, or in older releases a stopped peer, they never do. A ping that completes,
// even with an error, shows that what was posted to that peer before it completes too.
#pragma once

#include <span>
#include <vector>

#include "ofi/endpoint.hpp"

namespace railyard::ofi {

class Drain {
 public:
  // `ping` is a packet in the registration of `descriptor`.
  void start(Endpoint& endpoint, std::span<const std::byte> ping, void* descriptor);

  // Whether every peer's ping has completed. It discards all other completions.
  bool step();

  // Has the provider drop all transfers under way, so that further steps touch none of the user's memory.
  void cancel_transfers();

 private:
  struct Ping {
    enum class State : std::uint8_t { unposted, posted, complete };

    fi_context2 context;
    wire::Address address;
    proto::Destination destination;
    State state;
  };

  void note_completion(const void* context);

  Endpoint* endpoint_ = nullptr;
  std::span<const std::byte> packet_;
  void* descriptor_ = nullptr;
  std::vector<Ping> pings_;
};

}  // namespace railyard::ofi
