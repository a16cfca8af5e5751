// One rank's communicator and buffers, and the collectives that are checked on them.
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>

#include "nccl_copy.hpp"

namespace railyard::gpu_test {

using Element = std::uint32_t;

class GpuRank;

struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Collective {
  const char* name;
  // `count` is the elements of the larger buffer. In a collective that deals in blocks, each rank has an equal one.
  bool deals_in_blocks;
  bool output_is_one_block;
  void (*enqueue)(const GpuRank& rank, std::size_t count);
  Element (*expected)(const GpuRank& rank, std::size_t count, std::size_t index);
  bool only_rank_1_has_output = false;
};

// All-reduce comes first.
std::span<const Collective> all_collectives();

// Every call is collective. A CUDA call that waits for the whole device would wait for ever on another rank's kernel,
// which is waiting for this rank, so the ranks meet before and after such calls.
class GpuRank {
 public:
  GpuRank(const NcclCopy& nccl, ncclUniqueId id, int number, int ranks, std::size_t most_bytes,
          pthread_barrier_t& barrier);
  void destroy();

  // Runs it `repeats` times on new input, checks every element, and returns the seconds that each took. `meanwhile`
  // is called once all ranks have started. A rank with no `comm` only keeps step.
  double run(const Collective& collective, std::size_t bytes, int repeats, const std::function<void()>& meanwhile = {});
  // Ranks that do not meet for two minutes end the process, as a hang.
  void meet();

  // The input of any rank in the current run.
  Element input_of(int rank, std::size_t index) const;
  void check(ncclResult_t result) const;

  const NcclCopy& nccl;
  const int number;
  int ranks;  // Of `comm`.
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  Element* input = nullptr;
  Element* output = nullptr;

 private:
  void await_stream() const;

  pthread_barrier_t& barrier_;
  Element* host_ = nullptr;
  std::uint64_t run_ = 0;
};

}  // namespace railyard::gpu_test
