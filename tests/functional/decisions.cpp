// Prints a checksum of many decisions, and of every bit of the costs behind them, for comparing processors.
#include <bit>

#include "tuner/builtin.hpp"
#include "tuner/choices.hpp"
#include "tuner/profile_text.hpp"
#include "tuner/tuner.hpp"

namespace railyard::tuner {
namespace {

std::string decisions_of(const Layers& layers, Job job) {
  const Tuner tuner(layers, job, platform::Ordering::lines);
  std::vector<std::uint64_t> numbers;
  for (const Collective collective : {Collective::all_gather, Collective::reduce_scatter, Collective::all_reduce}) {
    for (const Range& range : choices_for(layers.built_in->choices, collective, job).ranges)
      numbers.push_back(range.last_bytes);
    for (std::uint64_t bytes = 7; bytes < 1ULL << 38; bytes += bytes / 2) {
      const Query query{collective, bytes, bytes % 5 == 0 ? 11 : 1};
      const Costs costs = tuner.costs(query);
      for (const float us : costs.us) numbers.push_back(std::bit_cast<std::uint32_t>(us));
      for (std::size_t at = 0; at < kCandidates.size(); ++at) {
        const Decision decision = tuner.decide(query, costs, {0xff, {}, at});
        numbers.push_back(decision.choice << 8 | decision.channels);
        numbers.push_back(tuner.chunk_bytes(query, kCandidates[at], bytes / 2));
      }
    }
  }
  return hash_text(text_hash({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(numbers[0])}));
}

std::string all_decisions() {
  Profile own;
  for (const Candidate candidate : {kCandidates[0], kCandidates[4], kCandidates[5]}) {
    Series& series = own.measured.emplace_back(Series{Collective::all_reduce, candidate, {5, 40}, 0, {}});
    for (std::uint64_t bytes = 1000; bytes < 1ULL << 32; bytes *= 3) {
      const std::uint64_t sevenths = bytes / 999 + bytes % (own.measured.size() * 97 + 4) + 1;
      series.points.push_back({bytes, static_cast<double>(sevenths) / 7});
    }
  }
  std::string all;
  for (const std::string& product : split(builtin_families(), ',')) {
    for (const std::size_t nodes : {2, 5, 7, 13, 37, 100, 255, 700}) {
      for (const std::size_t ranks : {nodes, 2 * nodes, 4 * nodes + 1, 8 * nodes})
        all += decisions_of({own, &find_builtin(product)->profile}, {nodes, ranks});
    }
  }
  return all;
}

}  // namespace
}  // namespace railyard::tuner

int main() try {
  using namespace railyard;
  fmt::print("{}\n", hash_text(tuner::text_hash(tuner::all_decisions())));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "decisions: %s\n", error.what());
  return 1;
}
