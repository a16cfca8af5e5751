// One rank of any NCCL plugin's one-sided operations, called through any of their ABI versions.
#pragma once

#include "nccl/rma.hpp"
#include "support/net.hpp"

namespace railyard::test {

inline constexpr int kOldestRmaAbi = 11;
inline constexpr int kNewestRmaAbi = 16;

struct Place {
  void* window = nullptr;
  std::uint64_t offset = 0;
};

struct Signal {
  Place place;
  std::uint64_t value = 1;
  std::uint32_t operation = nccl::kSignalIncrement;
  bool is_strong = true;
};

// The plugin's network must have had its `init`. Calls come in the order of their declarations, as NCCL makes them.
class Rma {
 public:
  // `abi` 0 takes the newest on offer.
  static std::unique_ptr<Rma> load(int abi = 0);

  Rma() = default;
  Rma(const Rma&) = delete;
  Rma& operator=(const Rma&) = delete;
  virtual ~Rma() = default;

  virtual int abi() const = 0;
  virtual nccl::Result init() = 0;
  virtual nccl::Result device_type(int device, int& type) = 0;
  virtual nccl::Result listen(int device, Handle& handle) = 0;
  // Also closes the listener and creates the contexts.
  virtual nccl::Result connect(std::span<Handle> handles, int rank, int contexts = 1) = 0;
  // By dmabuf if there is a descriptor.
  virtual nccl::Result register_window(std::span<std::byte> bytes, int type, void*& window, std::uint64_t flags = 0,
                                       int descriptor = -1) = 0;
  virtual nccl::Result iput(int context, Place from, std::size_t size, Place to, int rank, void*& request) = 0;
  virtual nccl::Result iput_signal(int context, Place from, std::size_t size, Place to, int rank, const Signal& signal,
                                   void*& request) = 0;
  // These two need version 13.
  virtual nccl::Result iget(int context, Place from, std::size_t size, Place to, int rank, void*& request) = 0;
  virtual nccl::Result iflush(int context, void* window, int rank, void*& request) = 0;
  virtual nccl::Result test(void* request, bool& done) = 0;
  virtual nccl::Result progress() = 0;
  virtual nccl::Result query_last_error(bool& has_error) = 0;
  virtual nccl::Result deregister_window(void* window) = 0;
  // The contexts and the comm, or the listener if there is no comm.
  virtual nccl::Result close() = 0;
  virtual nccl::Result finalize() = 0;
};

}  // namespace railyard::test
