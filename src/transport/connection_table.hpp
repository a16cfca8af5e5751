// Owns an engine's connections, and finds them by id.
#pragma once

#include "transport/connection.hpp"

namespace railyard::transport {

// An id is random bits, then a position in the table, and never 0. A stale one finds nothing, though positions are
// reused.
class ConnectionTable {
 public:
  static constexpr unsigned kPositionBits = 20;
  static constexpr std::size_t kMaxConnections = 1U << kPositionBits;

  // It must not be full.
  void add(std::unique_ptr<Connection> connection, std::uint64_t random) {
    if (free_.empty()) {
      free_.push_back(entries_.size());
      entries_.emplace_back();
    }
    connection->id = ((random | 1) << kPositionBits | free_.back()) % (std::uint64_t{1} << wire::kConnectionBits);
    entries_[free_.back()] = std::move(connection);
    free_.pop_back();
  }

  void erase(const Connection& connection) {
    free_.push_back(connection.id % kMaxConnections);
    entries_[free_.back()].reset();
  }

  // Whatever has the position of `id` now.
  Connection* occupant(std::uint64_t id) const {
    return id % kMaxConnections < entries_.size() ? entries_[id % kMaxConnections].get() : nullptr;
  }

  Connection* find(std::uint64_t id) const {
    Connection* connection = occupant(id);
    return connection != nullptr && connection->id == id ? connection : nullptr;
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const auto& entry : entries_) {
      if (entry) visit(*entry);
    }
  }

  // From `position` to `end`, where it leaves `position`. Idle connections are not in the cache, so it reads ahead.
  template <class Visitor>
  void for_each_until(std::size_t& position, std::size_t end, Visitor visit) const {
    constexpr std::size_t kAhead = 4;
    for (; position < std::min(end, entries_.size()); ++position) {
      const auto* const later = reinterpret_cast<const char*>(occupant(position + kAhead));
      for (std::size_t at = 0; later != nullptr && at <= sizeof(Connection); at += 64) __builtin_prefetch(later + at);
      if (entries_[position]) visit(*entries_[position]);
    }
  }

  std::size_t positions() const { return entries_.size(); }
  std::size_t size() const { return entries_.size() - free_.size(); }

 private:
  std::vector<std::unique_ptr<Connection>> entries_;
  std::vector<std::size_t> free_;
};

}  // namespace railyard::transport
