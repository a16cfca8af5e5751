// A simulated process: the shipped engine on a simulated fabric.
#pragma once

#include "proto/engine.hpp"
#include "sim/network.hpp"

namespace railyard::proto {
extern template class Engine<sim::SimFabric>;
}

namespace railyard::sim {

inline constexpr proto::Time kTickPeriod = std::chrono::milliseconds(10);

// Limits that small messages reach.
inline proto::Config small_config(std::uint64_t seed, std::uint64_t tuning = 0) {
  proto::Config config;
  config.host = fmt::format("node-{}", seed % 1000);
  config.seed = seed;
  config.tuning = tuning;
  config.eager_limit = 256;
  config.min_stripe = 512;
  return config;
}

struct Node {
  Node(Network& network, SimFabric::Shape shape, proto::Config config)
      : fabric(network, shape), engine(fabric, std::move(config)) {}

  bool is_running() const { return !fabric.paused && !dead; }

  // As the helper thread does at each tick.
  void attend() {
    constexpr int kMostPolls = 16;
    for (int polls = 0; polls < kMostPolls && engine.poll() > 0;) ++polls;
    engine.tick();
  }

  // With no word to anyone.
  void kill() {
    dead = true;
    require(static_cast<bool>(fabric.close_endpoints()), "the endpoints did not close");
  }

  SimFabric fabric;
  proto::Engine<SimFabric> engine;
  bool dead = false;
};

}  // namespace railyard::sim
