// Owns an engine's connections, and finds them by id.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "proto/connection.hpp"

namespace railyard::proto {

// An id is 40 random bits, then a position in the table. A stale id thus finds nothing, though positions are reused.
template <class T>
class ConnectionTable {
 public:
  // Another id for the position of `id`.
  static std::uint64_t rename(std::uint64_t id, std::uint64_t random) { return random << kPositionBits | position(id); }

  T& add(std::uint64_t random) {
    if (free_.empty()) {
      entries_.emplace_back();
      free_.push_back(positions_++);
    }
    auto& entry = entries_[free_.back()] = std::make_unique<T>();
    entry->id = rename(free_.back(), random);
    free_.pop_back();
    return *entry;
  }

  void erase(const T& connection) {
    free_.push_back(position(connection.id));
    entries_[free_.back()].reset();
  }

  // Whatever has the position of `id` now.
  T* occupant(std::uint64_t id) const { return position(id) < positions_ ? entries_[position(id)].get() : nullptr; }

  T* find(std::uint64_t id) const {
    T* connection = occupant(id);
    return connection != nullptr && connection->id == id ? connection : nullptr;
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const auto& entry : entries_) {
      if (entry) visit(*entry);
    }
  }

  std::size_t size() const { return positions_ - free_.size(); }

 private:
  static constexpr unsigned kPositionBits = 24;
  static std::size_t position(std::uint64_t id) { return id & ((1U << kPositionBits) - 1); }

  std::vector<std::unique_ptr<T>> entries_;
  std::size_t positions_ = 0;
  std::vector<std::size_t> free_;
};

struct Connections {
  template <class Visitor>
  void for_each(Visitor visit) const {
    sending.for_each(visit);
    receiving.for_each(visit);
  }

  bool holds_memory(std::uint64_t id) const {
    const SendConnection* sender = sending.find(id);
    const ReceiveConnection* receiver = receiving.find(id);
    return (sender != nullptr && sender->holds_memory()) || (receiver != nullptr && receiver->holds_memory());
  }

  // Whether a send that was reported done, on a connection that was not aborted, might not have arrived yet.
  bool owes_delivery() const {
    bool owes = false;
    sending.for_each([&](const SendConnection& one) { owes |= !one.aborted && !one.is_confirmed(); });
    // With failover the sender's request lasts until it hears that its message has landed.
    receiving.for_each([&](const ReceiveConnection& one) {
      owes |= !one.aborted && !one.bye_received && !one.has_parted() &&
              !(one.landings.empty() && one.backlog.packets.empty());
    });
    return owes;
  }

  ConnectionTable<SendConnection> sending;
  ConnectionTable<ReceiveConnection> receiving;
};

}  // namespace railyard::proto
