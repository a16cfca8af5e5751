// A rank's one-sided operations with checked results, and windows whose bytes a test can set and read.
#pragma once

#include <optional>

#include "support/rma.hpp"
#include "support/traffic.hpp"

namespace railyard::test {

struct RmaWindow {
  Place at(std::uint64_t offset) const { return {handle, offset}; }
  // These two are of the bytes from `offset` on.
  void fill(std::size_t offset, std::size_t size, std::uint64_t pattern) const;
  bool holds(std::size_t offset, std::size_t size, std::uint64_t pattern) const;
  bool is_zero() const;
  std::uint64_t word(std::size_t offset) const;
  void set_word(std::size_t offset, std::uint64_t value) const;

  Memory memory;
  std::span<std::byte> bytes;
  void* handle = nullptr;
};

// The scope closes it, with the windows that it still has. The plugin's network must be open.
class RmaRank {
 public:
  RmaRank(Scope& scope, int device, int abi = 0);

  // Of zeros.
  RmaWindow add_window(std::size_t size, Memory memory = Memory::gpu, std::uint64_t flags = 0);

  void put(Place from, std::size_t size, Place to, int rank, const std::optional<Signal>& signal = {});
  void get(Place from, std::size_t size, Place to, int rank);
  void flush(int rank);
  // One pass of NCCL's proxy. True if no request is open.
  bool step();
  bool has_error() const;

  Handle handle{};
  std::shared_ptr<Rma> rma;

 private:
  std::shared_ptr<std::vector<std::shared_ptr<std::byte>>> allocations_;
  std::deque<void*> requests_;
};

}  // namespace railyard::test
