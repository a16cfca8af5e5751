// Pairs of ranks exchange every shape of message on every device, then time it.
#include <algorithm>
#include <cstdio>

#include "support/rank.hpp"
#include "support/timing.hpp"

namespace railyard::test {
namespace {

void print_timings(const Rank& rank, const Link& link) {
  if (rank.number == 0) std::printf("%10s %14s %16s\n", "bytes", "latency (us)", "bandwidth (MB/s)");
  for (const std::size_t size : {8, 512, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20}) {
    Scope::run([&](Scope& scope) {
      TimedLink timed(scope, link, rank.number % 2 == 0, size);
      const std::size_t count = std::clamp<std::size_t>((128 << 20) / size, 32, 4000);
      const double latency = seconds_each(count, [&](std::size_t trips) { timed.round_trips(trips); }) / 2;
      const double gap = seconds_each(count, [&](std::size_t messages) { timed.stream(messages); });
      if (rank.number == 0)
        std::printf("%10zu %14.1f %16.1f\n", size, latency * 1e6, static_cast<double>(size) / gap / 1e6);
    });
  }
}

void send_one_way(const Rank& rank, const Link& link, const Script& script) {
  rank.number % 2 == 0 ? exchange(link, script, {}) : exchange(link, {}, script);
}

void transfer(const Rank& rank) {
  const int peer = rank.number ^ 1;
  for (int device = 0; device < rank.devices; ++device) {
    Scope::run([&](Scope& scope) {
      const Link link = rank.link(scope, device, peer, peer);
      send_one_way(rank, link, varied_script(device));
      exchange(link, varied_script(rank.number), varied_script(peer));
      if (rank.largest) send_one_way(rank, link, Script().add({{1 << 30}}));
      if (rank.number == 0) std::printf("device %d: every byte and size is right\n", device);
      if (!rank.quick) print_timings(rank, link);
    });
  }
}

}  // namespace
}  // namespace railyard::test

int main(int argc, char** argv) {
  using namespace railyard::test;
  return run({"nccl_message_transfer", "Checks and times messages between pairs of ranks.", 2, 2, transfer}, argc,
             argv);
}
