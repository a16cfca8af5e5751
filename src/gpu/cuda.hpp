// What the plugin asks of CUDA. The driver is loaded at run time, and only calls of CUDA 11.7 are used.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.hpp"

namespace railyard::gpu {

// Loads the driver, or says why this process has no GPU. Nothing else here may be called until it has succeeded.
Status start();

// Those that CUDA shows to this process, and so to NCCL. Unlike the rest, it may follow a failed `start`, and is then
// 0.
std::size_t visible_gpus();

struct Placement {
  std::optional<int> device;  // None for host memory that CUDA has pinned.
  // CUDA's number for each allocation in the range. None is ever given out twice, as addresses are. Empty if unknown.
  std::vector<std::uint64_t> allocations;
};
Result<Placement> locate(const void* data, std::size_t size);

// Makes what has reached the calling thread's GPU visible to its kernels, and waits for none. False if it cannot.
bool flush();

// GPU memory to try registrations on. It is on the calling thread's GPU, or else the first, and that thread frees it.
class Sample {
 public:
  static constexpr std::size_t kBytes = 2 << 20;  // CUDA aligns so much to any size of page.

  Sample() = default;
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;
  ~Sample();

  // Also fails if the GPU has no GPUDirect RDMA.
  Status allocate();
  // A dmabuf for it, which stays the sample's.
  Result<int> export_dmabuf();

  void* data() const { return data_; }
  int device() const { return device_; }

 private:
  void* data_ = nullptr;
  int device_ = 0;
  int dmabuf_ = -1;
  bool owns_context_ = false;
  std::optional<int> capture_mode_;  // The thread's own.
};

}  // namespace railyard::gpu
