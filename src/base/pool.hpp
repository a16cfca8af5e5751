// Objects that are handed out and taken back without allocating, once the pool has grown to its working size.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace railyard {

// Objects never move and are constructed only once: one that is acquired again is as its last user left it.
// A T with an `index` member learns its position, which `at` takes.
template <class T>
class Pool {
 public:
  T& acquire() {
    if (free_count_ == 0) [[unlikely]] {
      grow();
    }
    return *free_[--free_count_];
  }
  void release(T& object) { free_[free_count_++] = &object; }

  std::size_t capacity() const { return free_.size(); }
  std::size_t in_use() const { return capacity() - free_count_; }
  T& at(std::size_t index) const { return (*blocks_[index / kBlock])[index % kBlock]; }

  // Visits free objects too.
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (std::size_t index = 0; index < capacity(); ++index) visit(at(index));
  }

 private:
  static constexpr std::size_t kBlock = 64;

  [[gnu::cold, gnu::noinline]] void grow() {
    const std::size_t first = capacity();
    blocks_.resize(first / kBlock + 1);
    blocks_.back() = std::make_unique<std::array<T, kBlock>>();
    free_.resize(first + kBlock);
    for (std::size_t index = first + kBlock; index-- > first;) {
      if constexpr (requires(T object) { object.index; }) at(index).index = static_cast<std::uint32_t>(index);
      release(at(index));
    }
  }

  std::vector<std::unique_ptr<std::array<T, kBlock>>> blocks_;
  std::vector<T*> free_;
  std::size_t free_count_ = 0;
};

}  // namespace railyard
