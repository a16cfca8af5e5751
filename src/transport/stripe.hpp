// How a message is cut into stripes, and which rail each takes: so that all of them end at the same time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "wire/packet.hpp"

namespace railyard::transport {

// No cut may fall inside one of LL128's lines.
inline constexpr std::size_t kStripeAlignment = 128;

// A rail that is on offer.
struct Load {
  unsigned rail;
  float cost;  // Of a byte, or 0 if it is unknown.
  std::size_t queued_bytes;
};

struct Stripe {
  unsigned rail;
  std::size_t length;  // Never 0.
};

struct Stripes {
  unsigned count = 0;
  std::array<Stripe, wire::kMaxRails> each{};
};

// Makes costs relative to the best. A small difference is noise, and a large one is made a little smaller: a rail with
// too small a share ends early, unseen, and would keep that share for ever.
inline void level_costs(std::span<Load> loads) {
  constexpr float kNoise = 1.25F;
  constexpr float kBenefitOfDoubt = 0.95F;
  float best = 0;
  for (const Load& load : loads) {
    if (load.cost > 0 && (best == 0 || load.cost < best)) best = load.cost;
  }
  for (Load& load : loads) load.cost = load.cost > kNoise * best ? kBenefitOfDoubt * load.cost / best : 1;
}

// Equal rails complete a message's stripes one after another, so their queues differ by a stripe for no reason.
inline bool are_in_step(std::span<const Load> loads, std::size_t stripe) {
  const auto [least, most] = std::ranges::minmax(loads, {}, &Load::queued_bytes);
  return most.queued_bytes - least.queued_bytes <= stripe &&
         std::ranges::all_of(loads, [](const Load& load) { return load.cost == 1; });
}

// Shares `size` bytes, at least one, among at most `most` of the `loads`, which it reorders. Of equals it prefers the
// earlier. Each `min_stripe` bytes that have been begun are worth one more stripe.
inline Stripes cut(std::size_t size, std::size_t min_stripe, unsigned most, std::span<Load> loads) {
  level_costs(loads);
  std::size_t count = std::min({(size - 1) / min_stripe + 1, std::size_t{most}, loads.size()});
  const std::size_t even_share = size / count;
  const auto end_of = [&](const Load& load) { return static_cast<float>(load.queued_bytes + even_share) * load.cost; };
  if (count == 1) return {1, {Stripe{std::ranges::min_element(loads, {}, end_of)->rail, size}}};
  for (; loads.size() > count; loads = loads.first(loads.size() - 1)) {
    const auto last = std::ranges::max_element(loads.rbegin(), loads.rend(), {}, end_of).base() - 1;
    std::copy(last + 1, loads.end(), last);
  }

  std::array<double, wire::kMaxRails> shares{};
  const auto least_share = static_cast<double>(std::max(kStripeAlignment, std::min(min_stripe, size) / 16));
  const bool is_even = even_share >= kStripeAlignment && are_in_step(loads.first(count), even_share);
  if (is_even) shares.fill(static_cast<double>(even_share));
  while (count > 1 && !is_even) {
    auto bytes = static_cast<double>(size);
    double speed = 0;
    for (const Load& load : loads.first(count)) {
      bytes += static_cast<double>(load.queued_bytes);
      speed += 1 / static_cast<double>(load.cost);
    }
    for (std::size_t i = 0; i < count; ++i)
      shares[i] = bytes / speed / static_cast<double>(loads[i].cost) - static_cast<double>(loads[i].queued_bytes);
    const auto smallest = std::ranges::min_element(std::span(shares).first(count));
    if (*smallest >= least_share) break;
    loads[static_cast<std::size_t>(&*smallest - shares.data())] = loads[--count];
  }

  Stripes stripes{static_cast<unsigned>(count)};
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t length =
        i + 1 == count ? size : static_cast<std::size_t>(shares[i]) / kStripeAlignment * kStripeAlignment;
    stripes.each[i] = {loads[i].rail, length};
    size -= length;
  }
  return stripes;
}

}  // namespace railyard::transport
