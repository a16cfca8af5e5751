// What this process has in use. A program that links this counts every `new`, those of its plugins too.
#pragma once

#include <cstddef>

namespace railyard::test {

struct Usage {
  std::size_t new_bytes;
  std::size_t heap_bytes;  // With libfabric's. Sanitizers keep a heap of their own, which this does not see.
  std::size_t descriptors;
  std::size_t threads;
};

std::size_t allocations_so_far();
Usage current_usage();

}  // namespace railyard::test
