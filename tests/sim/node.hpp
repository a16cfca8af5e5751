// A simulated process: the shipped engine on a simulated fabric.
#pragma once

#include "engine/engine.hpp"
#include "sim/network.hpp"

extern template class railyard::Engine<railyard::sim::SimFabric>;

namespace railyard::sim {

inline constexpr transport::Time kTickPeriod = std::chrono::milliseconds(10);

// Limits that small messages reach.
inline transport::Config small_config(std::uint64_t seed, std::uint64_t tuning = 0) {
  transport::Config config;
  config.host = fmt::format("node-{}", seed % 1000);
  config.seed = seed;
  config.tuning = tuning;
  config.eager_limit = 256;
  config.min_stripe = 512;
  return config;
}

struct Node {
  Node(Network& network, SimFabric::Shape shape, transport::Config config)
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

  transport::Request* receive(p2p::ReceiveConnection& connection, const transport::Buffer& buffer) {
    return engine.receive(connection, {&buffer, 1});
  }

  SimFabric fabric;
  Engine<SimFabric> engine;
  bool dead = false;
};

}  // namespace railyard::sim
