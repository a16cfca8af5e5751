// Finds out when the endpoints of the efa fabric can be closed without waiting.
//
// That fabric's fi_close spins, with the whole domain locked, until packets that it has posted complete, and some of
// those are its own. Towards a silent NIC, or in older releases a stopped peer, they never do. A ping that completes,
// even with an error, shows that what was posted to that peer before it completes too.
#pragma once

#include "ofi/rail.hpp"

namespace railyard::ofi::efa {

class Drain {
 public:
  // Pings all peers from `packet`, which has one of `descriptors` on each rail, and waits a moment. If that is not
  // enough, the provider drops all transfers under way, so that further steps touch none of the user's memory.
  void start(std::span<Rail> rails, std::byte* packet, std::span<void* const> descriptors);

  // Whether every ping has completed. It discards all other completions.
  bool step();
  bool is_under_way() const { return is_under_way_; }

 private:
  struct Ping {
    enum class State : std::uint8_t { unposted, posted, complete };

    fi_context2 context;
    Rail* rail;
    void* descriptor;
    wire::Address address;
    transport::Destination destination;
    State state;
  };

  void poll(const Rail& rail);
  void note_completion(const void* context);
  void cancel_transfers();

  std::span<Rail> rails_;
  const std::byte* packet_ = nullptr;
  std::vector<Ping> pings_;
  bool is_under_way_ = false;
};

}  // namespace railyard::ofi::efa
