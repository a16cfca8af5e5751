#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace railyard {

// A queue from one thread to another, neither of which ever waits. Each end has one caller at a time.
template <class Item, std::size_t Capacity>
class Ring {
 public:
  std::size_t size() const { return added_.load(std::memory_order_acquire) - taken_.load(std::memory_order_acquire); }
  std::size_t room() const { return Capacity - size(); }
  // There must be room.
  void push(Item item) {
    const std::size_t added = added_.load(std::memory_order_relaxed);
    items_[added % Capacity] = std::move(item);
    added_.store(added + 1, std::memory_order_release);
  }

  // Null if it is empty.
  Item* front() {
    const std::size_t taken = taken_.load(std::memory_order_relaxed);
    return taken == added_.load(std::memory_order_acquire) ? nullptr : &items_[taken % Capacity];
  }
  void pop() { taken_.store(taken_.load(std::memory_order_relaxed) + 1, std::memory_order_release); }

 private:
  std::array<Item, Capacity> items_{};
  alignas(64) std::atomic<std::size_t> added_{0};
  alignas(64) std::atomic<std::size_t> taken_{0};
};

}  // namespace railyard
