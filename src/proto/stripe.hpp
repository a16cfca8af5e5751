// How a message is cut into pieces, and which rail each takes.
#pragma once

#include <algorithm>
#include <cstddef>

#include "proto/peer.hpp"

namespace railyard::proto {

// No cut may fall inside one of LL128's lines.
inline constexpr std::size_t kStripeAlignment = 128;

struct Stripes {
  unsigned count;
  std::size_t size;  // Of all but the last, which takes what is left and is never empty.
};

constexpr Stripes cut(std::size_t size, std::size_t min_stripe, unsigned most) {
  if (most == 1 || size <= min_stripe) return {1, size};
  const auto divide_up = [](std::size_t a, std::size_t b) { return (a + b - 1) / b; };
  const std::size_t wanted = std::min<std::size_t>(most, divide_up(size, min_stripe));
  const std::size_t stripe = divide_up(divide_up(size, wanted), kStripeAlignment) * kStripeAlignment;
  return {static_cast<unsigned>(divide_up(size, stripe)), stripe};
}

// The rail with the least queued towards the peer. Among equals, the first one after `previous`.
inline unsigned least_loaded_rail(Peer& peer, unsigned previous) {
  unsigned best = (previous + 1) % peer.rails;
  for (unsigned step = 2; step <= peer.rails; ++step) {
    const unsigned rail = (previous + step) % peer.rails;
    if (peer.sink(rail).queued_bytes < peer.sink(best).queued_bytes) best = rail;
  }
  return best;
}

}  // namespace railyard::proto
