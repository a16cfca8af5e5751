// Times queries and contexts of the tuner plugin whose path is the argument. compare.py reads what it prints.
#include <algorithm>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <random>
#include <vector>

#include "support/tuner.hpp"

namespace railyard::bench {
namespace {

using Clock = std::chrono::steady_clock;

volatile nccl::LogLevel shown = nccl::LogLevel::none;

// As NCCL's is with NCCL_DEBUG unset.
[[gnu::format(printf, 5, 6)]] void quiet_logger(nccl::LogLevel level, unsigned long, const char*, int,
                                                const char* format, ...) {
  if (level > shown) return;
  std::va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);  // NOLINT(clang-analyzer-valist.Uninitialized)
  va_end(arguments);
}

// The median of short rounds, which another process on the same core does not move.
template <class Action>
double nanoseconds_each(int times_a_round, Action action) {
  std::array<double, 129> rounds{};
  for (double& round : rounds) {
    const Clock::time_point start = Clock::now();
    for (int number = 0; number < times_a_round; ++number) action(number);
    round = std::chrono::duration<double, std::nano>(Clock::now() - start).count() / times_a_round;
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

// All-reduce has the most candidates. The sizes come in random order, as the worst for a branch predictor.
void time_tuner(const char* plugin, std::size_t nodes, std::size_t ranks) {
  constexpr int kAbi = 3;  // The first with a table, and one that aws-ofi-nccl has too.
  constexpr int kQueries = 1 << 13;
  const test::Tuner tuner(kAbi, nodes, ranks, quiet_logger, plugin);
  if (tuner.started != nccl::Result::success) throw std::runtime_error("the tuner's init failed");

  test::CostTable fresh;
  fresh.fill(nccl::kRuledOut);
  for (const int cell : {0, 1, 2, 3, 4, 5, 17}) fresh[cell] = static_cast<float>(300 - cell);
  std::mt19937 random(1);
  std::vector<std::size_t> sizes(1024);
  for (std::size_t& size : sizes) size = (std::size_t{8} << random() % 28) + random() % 8;

  const double query_ns = nanoseconds_each(kQueries, [&](int number) {
    test::CostTable table = fresh;
    std::array<int, 3> out{};
    tuner.call({4, sizes[number % sizes.size()]}, table, out[0], out[1], out[2]);
  });
  const double context_ns =
      nanoseconds_each(1, [&](int) { const test::Tuner another(kAbi, nodes, ranks, quiet_logger, plugin); });
  std::printf("%.2f %.2f\n", query_ns, context_ns);
}

}  // namespace
}  // namespace railyard::bench

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("give a plugin's path, the nodes and the ranks");
  railyard::bench::time_tuner(argv[1], std::stoul(argv[2]), std::stoul(argv[3]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tuner_bench: %s\n", error.what());
  return 1;
}
