// GDRCopy, which lets the CPU reach GPU memory. It is loaded at run time, and nothing depends on its being there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/result.hpp"

namespace railyard::gpu {

// Loads the library and opens its kernel module, or says why that cannot be done.
Status start_gdrcopy();

// A range of GPU memory, each page of which is mapped when it is first asked for. So a large range takes little of the
// GPU's aperture, and may span several allocations. GDRCopy must have started.
class Mapping {
 public:
  Mapping(std::uintptr_t begin, std::size_t size);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  // Null if its page cannot be mapped.
  std::uint64_t* word_at(std::uint64_t offset) {
    const std::uint64_t position = begin_ % kPageBytes + offset;
    if (position / kPageBytes >= pages_.size() || !pages_[position / kPageBytes].is_tried) [[unlikely]] {
      map(position / kPageBytes);
    }
    std::uint64_t* const words = pages_[position / kPageBytes].words;
    return words != nullptr ? words + position % kPageBytes / 8 : nullptr;
  }

 private:
  static constexpr std::size_t kPageBytes = 64 << 10;

  struct Page {
    std::uint64_t* words = nullptr;
    unsigned long pin = 0;
    bool is_tried = false;
  };

  void map(std::size_t number);

  const std::uintptr_t begin_;
  const std::size_t size_;
  std::vector<Page> pages_;
};

}  // namespace railyard::gpu
