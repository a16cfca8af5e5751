// What the simulated network and its fabrics share.
#pragma once

#include <vector>

#include "transport/fabric.hpp"

namespace railyard::sim {

inline constexpr std::size_t kLine = 128;

inline constexpr unsigned kEndpoints = 2 * wire::kMaxRails;  // Of a fabric: one for each rail, then a sink for each.

// The upper half of a destination tells a rail's sinks apart.
inline constexpr unsigned kSinkNumberShift = 32;

inline transport::Destination destination_of(std::size_t fabric, unsigned endpoint) {
  return fabric * kEndpoints + endpoint;
}
inline std::size_t fabric_of(transport::Destination destination) {
  return static_cast<std::uint32_t>(destination) / kEndpoints;
}

inline wire::Address address_of(std::size_t fabric, unsigned endpoint, std::uint64_t sink_number = 0) {
  wire::Address address{};
  wire::put(address.data(), destination_of(fabric, endpoint) | sink_number << kSinkNumberShift);
  return address;
}

template <class T>
T take_at(std::vector<T>& all, std::size_t position) {
  std::swap(all[position], all.back());
  T taken = std::move(all.back());
  all.pop_back();
  return taken;
}

}  // namespace railyard::sim
