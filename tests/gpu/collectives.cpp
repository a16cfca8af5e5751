// Runs real NCCL on one GPU, with each rank a thread that NCCL takes for a host of its own. Every result is checked.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>

#include "gpu_rank.hpp"

namespace railyard::gpu_test {
namespace {

constexpr std::size_t kLargest = 256 << 20;

void check_all(GpuRank& rank) {
  for (const Collective& collective : all_collectives()) {
    for (const std::size_t bytes : {8, 100, 4 << 10, 8 << 10, 64 << 10, 1000004, 4 << 20, 32 << 20, 256 << 20}) {
      // Small ones run back to back for long enough that NCCL's buffers are used many times over.
      rank.run(collective, bytes, bytes <= 64 << 10 ? 40 : 1);
      if (bytes < kLargest) rank.run(collective, bytes, 1);
    }
    if (rank.number == 0) std::printf("%s: right from 8 B to 256 MiB on %d ranks\n", collective.name, rank.ranks);
  }
}

void time_all_reduce(GpuRank& rank) {
  const Collective& all_reduce = all_collectives().front();
  for (const auto& [bytes, repeats] : {std::pair{8, 200}, {64 << 10, 100}, {1 << 20, 30}, {64 << 20, 2}}) {
    std::array<double, 7> seconds{};
    rank.run(all_reduce, bytes, repeats);
    for (double& one : seconds) one = rank.run(all_reduce, bytes, repeats);
    std::ranges::sort(seconds);
    if (rank.number == 0)
      std::printf("%s %10d B %10.1f us\n", all_reduce.name, bytes, seconds[seconds.size() / 2] * 1e6);
  }
}

// The other ranks are waiting for this one, on the GPU or at a barrier.
[[noreturn]] void fail(const std::string& who, const std::exception& error) {
  std::fprintf(stderr, "collectives: FAILED%s: %s\n", who.c_str(), error.what());
  std::fflush(nullptr);
  std::_Exit(1);
}

std::string installed_nccl() {
  void* library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
  Dl_info found{};
  if (library == nullptr || dladdr(dlsym(library, "ncclGetVersion"), &found) == 0) {
    throw std::runtime_error("libnccl.so.2 is not on the library path. Give it with --nccl");
  }
  return found.dli_fname;
}

void run(const std::string& library, int ranks, bool timed) {
  // Loading a kernel or making a connection waits for the device, which must not happen while another rank's kernel
  // runs. And each rank's stream needs a hardware queue of its own.
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  setenv("NCCL_RAS_ENABLE", "0", 0);
  setenv("NCCL_MNNVL_ENABLE", "0", 0);

  std::deque<NcclCopy> copies;
  for (int number = 0; number < ranks; ++number) copies.emplace_back(library, number, timed);
  int version = 0;
  ncclUniqueId id{};
  if (copies[0].get_version(&version) != ncclSuccess || copies[0].get_unique_id(&id) != ncclSuccess) {
    throw std::runtime_error("NCCL does not start. NCCL_DEBUG=WARN may say why");
  }
  std::printf("NCCL %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);

  std::barrier<> barrier(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int number = 0; number < ranks; ++number) {
    threads.emplace_back([&, number] {
      try {
        GpuRank rank(copies[number], id, number, ranks, timed ? 64 << 20 : kLargest, barrier);
        timed ? time_all_reduce(rank) : check_all(rank);
        rank.destroy();
      } catch (const std::exception& error) {
        fail(" on rank " + std::to_string(number), error);
      }
    });
  }
}

}  // namespace
}  // namespace railyard::gpu_test

int main(int argc, char** argv) try {
  using namespace railyard::gpu_test;
  std::string library;
  int ranks = 2;
  bool timed = false;
  CLI::App app("Checks NCCL's collectives on one GPU, over the network that NCCL_NET_PLUGIN and NCCL_NET choose.");
  app.add_option("--ranks", ranks, "Ranks (default: 2)")->check(CLI::Range(2, 8));
  app.add_option("--nccl", library, "NCCL's library (default: libnccl.so.2)")->check(CLI::ExistingFile);
  app.add_flag("--time", timed, "Time all-reduce. NCCL_NET_PLUGIN must be a path, as each rank loads its own copy");
  CLI11_PARSE(app, argc, argv);
  run(library.empty() ? installed_nccl() : library, ranks, timed);
  return 0;
} catch (const std::exception& error) {
  railyard::gpu_test::fail("", error);
}
