// An engine's limits and settings.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "counters/table.hpp"
#include "proto/fabric.hpp"

namespace railyard::proto {

// Buffers in one receive.
inline constexpr unsigned kMaxGroup = 8;
// Requests that one connection may have open. NCCL counts on 32 receives, and on a send for each of their buffers.
inline constexpr unsigned kMaxOpen = 256;
inline constexpr unsigned kMaxOpenBuffers = kMaxOpen * kMaxGroup;

// With failover, how long an answer may take before another rail is tried.
inline constexpr Time kOverdue = std::chrono::milliseconds(50);

// How long a small message for a GPU may wait for its advert: a few times a packet's flight.
inline constexpr Time kAdvertWait = std::chrono::microseconds(50);

// For each rail, the peers that it has been given up for.
using Outages = std::array<std::atomic<unsigned>, wire::kMaxRails>;

// What one connection asks of its two ends. Unless it holds, both fail in the handshake.
struct Requirements {
  std::string choices;           // The settings that they must share, a line for each.
  std::optional<Error> refusal;  // Why this end accepts no peer at all.
};

struct Config {
  std::string host;
  std::uint64_t seed = 0;           // For ids, which must differ from those of every other engine, past or present.
  std::uint64_t tuning = 0;         // Ends that differ in it refuse each other.
  std::int32_t eager_limit = 8192;  // Bytes, or -1. The fabric's packets must hold it.
  std::size_t eager_budget = 8192;  // Parked messages, over all connections.
  std::size_t min_stripe = 128 << 10;
  Time peer_timeout = std::chrono::seconds(30);
  std::shared_ptr<Outages> outages = std::make_shared<Outages>();  // Engines that share it share their warnings.
  std::shared_ptr<counters::Table> board = std::make_shared<counters::Table>();
  std::uint32_t device = 0;  // On the board.
};

}  // namespace railyard::proto
