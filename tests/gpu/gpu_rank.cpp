#include "gpu_rank.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/text.hpp"
#include "support/pattern.hpp"

namespace railyard::gpu_test {
namespace {

using Clock = std::chrono::steady_clock;

void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(fmt::format("CUDA: {}", cudaGetErrorString(result)));
}

// NCCL's calls that make and end a communicator block without a deadline.
void wind_watchdog() { alarm(120); }

void start_watchdog() {
  std::signal(SIGALRM, [](int) {
    constexpr std::string_view kText = "collectives: FAILED: hang: the ranks have not met for 120 s\n";
    std::ignore = write(STDERR_FILENO, kText.data(), kText.size());
    std::_Exit(1);
  });
  wind_watchdog();
}

// One thread would take longer over a large buffer than the collective does.
void for_each_index(std::size_t count, auto visit) {
  constexpr std::size_t kShare = 16 << 20;
  const auto visit_share = [&](std::size_t first) {
    const std::size_t end = std::min(first + kShare, count);
    for (std::size_t index = first; index < end; ++index) visit(index);
  };
  std::vector<std::future<void>> others;
  for (std::size_t first = kShare; first < count; first += kShare)
    others.push_back(std::async(std::launch::async, visit_share, first));
  visit_share(0);
  for (auto& other : others) other.get();
}

Element sum_at(const GpuRank& rank, std::size_t index) {
  Element sum = 0;
  for (int other = 0; other < rank.ranks; ++other) sum += rank.input_of(other, index);
  return sum;
}

int neighbour(const GpuRank& rank, int distance) { return (rank.number + rank.ranks + distance) % rank.ranks; }

void send_and_receive(const GpuRank& rank, std::size_t count, int to, std::size_t source, int from,
                      std::size_t target) {
  rank.check(rank.nccl.send(rank.input + source, count, ncclUint32, to, rank.comm, rank.stream));
  rank.check(rank.nccl.receive(rank.output + target, count, ncclUint32, from, rank.comm, rank.stream));
}

constexpr std::array<Collective, 7> kCollectives{{
    {"all-reduce", false, false,
     [](const GpuRank& rank, std::size_t count) {
       rank.check(rank.nccl.all_reduce(rank.input, rank.output, count, ncclUint32, ncclSum, rank.comm, rank.stream));
     },
     [](const GpuRank& rank, std::size_t, std::size_t index) { return sum_at(rank, index); }},
    {"all-gather", true, false,
     [](const GpuRank& rank, std::size_t count) {
       rank.check(
           rank.nccl.all_gather(rank.input, rank.output, count / rank.ranks, ncclUint32, rank.comm, rank.stream));
     },
     [](const GpuRank& rank, std::size_t count, std::size_t index) {
       const std::size_t block = count / rank.ranks;
       return rank.input_of(static_cast<int>(index / block), index % block);
     }},
    {"reduce-scatter", true, true,
     [](const GpuRank& rank, std::size_t count) {
       rank.check(rank.nccl.reduce_scatter(rank.input, rank.output, count / rank.ranks, ncclUint32, ncclSum, rank.comm,
                                           rank.stream));
     },
     [](const GpuRank& rank, std::size_t count, std::size_t index) {
       return sum_at(rank, count / rank.ranks * rank.number + index);
     }},
    {"broadcast", false, false,
     [](const GpuRank& rank, std::size_t count) {
       rank.check(rank.nccl.broadcast(rank.input, rank.output, count, ncclUint32, 1, rank.comm, rank.stream));
     },
     [](const GpuRank& rank, std::size_t, std::size_t index) { return rank.input_of(1, index); }},
    {"reduce", false, false,
     [](const GpuRank& rank, std::size_t count) {
       rank.check(rank.nccl.reduce(rank.input, rank.output, count, ncclUint32, ncclSum, 1, rank.comm, rank.stream));
     },
     [](const GpuRank& rank, std::size_t, std::size_t index) { return sum_at(rank, index); }, true},
    {"send/recv", false, false,
     [](const GpuRank& rank, std::size_t count) {
       rank.check(rank.nccl.group_start());
       send_and_receive(rank, count, neighbour(rank, 1), 0, neighbour(rank, -1), 0);
       rank.check(rank.nccl.group_end());
     },
     [](const GpuRank& rank, std::size_t, std::size_t index) { return rank.input_of(neighbour(rank, -1), index); }},
    {"all-to-all", true, false,
     [](const GpuRank& rank, std::size_t count) {
       const std::size_t block = count / rank.ranks;
       rank.check(rank.nccl.group_start());
       for (int peer = 0; peer < rank.ranks; ++peer)
         send_and_receive(rank, block, peer, peer * block, peer, peer * block);
       rank.check(rank.nccl.group_end());
     },
     [](const GpuRank& rank, std::size_t count, std::size_t index) {
       const std::size_t block = count / rank.ranks;
       return rank.input_of(static_cast<int>(index / block), block * rank.number + index % block);
     }},
}};

}  // namespace

std::span<const Collective> all_collectives() { return kCollectives; }

GpuRank::GpuRank(const NcclCopy& nccl, ncclUniqueId id, int number, int ranks, std::size_t most_bytes,
                 pthread_barrier_t& barrier)
    : nccl(nccl), number(number), ranks(ranks), barrier_(barrier) {
  start_watchdog();
  check_cuda(cudaSetDevice(0));
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check_cuda(cudaMalloc(reinterpret_cast<void**>(&input), most_bytes));
  check_cuda(cudaMalloc(reinterpret_cast<void**>(&output), most_bytes));
  check_cuda(cudaMallocHost(reinterpret_cast<void**>(&host_), most_bytes));
  check(nccl.comm_init_rank(&comm, ranks, id, number));
}

void GpuRank::destroy() {
  meet();
  check(nccl.comm_destroy(comm));
  check_cuda(cudaFreeHost(host_));
  check_cuda(cudaFree(output));
  check_cuda(cudaFree(input));
  check_cuda(cudaStreamDestroy(stream));
}

void GpuRank::meet() {
  if (number == 0) wind_watchdog();  // First, so that the ranks start a timed run together.
  pthread_barrier_wait(&barrier_);
}

Element GpuRank::input_of(int rank, std::size_t index) const {
  return static_cast<Element>(test::pattern_word(run_ << 8 | rank, index));
}

double GpuRank::run(const Collective& collective, std::size_t bytes, int repeats,
                    const std::function<void()>& meanwhile) {
  std::size_t count = bytes / sizeof(Element);
  if (collective.deals_in_blocks) count = std::max<std::size_t>(count / ranks, 1) * ranks;
  const bool has_output = comm != nullptr && (number == 1 || !collective.only_rank_1_has_output);
  const std::size_t outputs = !has_output ? 0 : collective.output_is_one_block ? count / ranks : count;

  ++run_;
  for_each_index(count, [&](std::size_t index) { host_[index] = input_of(number, index); });
  check_cuda(cudaMemcpyAsync(input, host_, count * sizeof(Element), cudaMemcpyDefault, stream));
  await_stream();

  meet();
  const Clock::time_point start = Clock::now();
  for (int repeat = 0; repeat < repeats && comm != nullptr; ++repeat) collective.enqueue(*this, count);
  if (meanwhile) {
    meet();
    meanwhile();
  }
  await_stream();
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  meet();

  check_cuda(cudaMemcpyAsync(host_, output, outputs * sizeof(Element), cudaMemcpyDefault, stream));
  await_stream();
  for_each_index(outputs, [&](std::size_t index) {
    if (host_[index] == collective.expected(*this, count, index)) return;
    throw WrongResult(fmt::format("{} of {} bytes is wrong at element {}", collective.name, bytes, index));
  });
  return elapsed.count() / repeats;
}

void GpuRank::check(ncclResult_t result) const {
  if (result != ncclSuccess)
    throw std::runtime_error(fmt::format("NCCL error {}: {}", static_cast<int>(result), nccl.get_last_error(comm)));
}

// After a network error NCCL's kernel spins for ever, so the error has to be looked for meanwhile.
void GpuRank::await_stream() const {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(60);
  for (cudaError_t state = cudaStreamQuery(stream); state != cudaSuccess; state = cudaStreamQuery(stream)) {
    if (state != cudaErrorNotReady) check_cuda(state);
    ncclResult_t error = ncclSuccess;
    if (comm != nullptr) check(nccl.comm_get_async_error(comm, &error));
    check(error);
    if (Clock::now() > deadline) throw std::runtime_error("hang: a collective did not end in 60 s");
    std::this_thread::yield();  // Eight ranks, their proxies and softefa are more threads than 16 processors.
  }
}

}  // namespace railyard::gpu_test
