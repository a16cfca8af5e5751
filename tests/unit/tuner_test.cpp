#include "tuner/tuner.hpp"

#include <gmock/gmock.h>

#include "tuner/builtin.hpp"
#include "tuner/profile_file.hpp"

namespace railyard::tuner {
namespace {

using platform::Ordering;
using Reason = Decision::Reason;

enum Position : std::size_t { tree_ll, tree_ll128, tree_simple, ring_ll, ring_ll128, ring_simple, nvls_tree, pat };

// NCCL's estimates, all 100 us but for its choice.
Offer offer_of(std::size_t choice, std::initializer_list<Position> ruled_out = {}) {
  Offer offer{0xff, {}, choice};
  offer.us.fill(100);
  if (choice < offer.us.size()) offer.us[choice] = 50;
  for (const Position position : ruled_out) offer.allowed &= ~(1U << position);
  return offer;
}

Decision decision_of(const Tuner& tuner, std::uint64_t bytes, const Offer& offer,
                     Collective collective = Collective::all_reduce) {
  const Query query{collective, bytes};
  return tuner.decide(query, tuner.costs(query), offer);
}

MATCHER_P2(Is, reason, choice, "") {  // NOLINT(readability-identifier-naming): as GoogleMock names matchers.
  *result_listener << arg.explanation() << ": " << arg.choice;
  return arg.reason == reason && arg.choice == std::size_t{choice};
}

Tuner tuner_of(const std::string& text, Job job = {2, 16}, Ordering ordering = Ordering::lines) {
  const Result<Profile> profile = parse_profile("version = 1\n" + text, "test");
  if (!profile) throw std::runtime_error(profile.error().text);
  return {&*profile, job, ordering};
}

const std::string kP5 = "product = 'p5'\n";

std::string measured(const char* algorithm, const char* protocol, const char* points, int channels = 0) {
  return fmt::format(
      "[[measured]]\ncollective = 'AllReduce'\nnodes = 2\nranks = 16\nalgorithm = '{}'\nprotocol = '{}'\nchannels = "
      "{}\nbytes_and_us = {}\n",
      algorithm, protocol, channels, points);
}

TEST(Model, CountsTheHopsAndBytesOfEachAlgorithm) {
  const Rails rails{80, 1, 4};  // 4 rails of 10 GB/s are in use.
  const auto timing = [&](Collective collective, Position position, Job job) {
    const Timing found = timing_of({collective, kCandidates[position], 1000, 10, 0.25, 0, 1, 1e6}, rails, job);
    return std::pair(found.latency_us, std::round(found.byte_us * 40e3 * 64) / 64);
  };
  EXPECT_EQ(timing(Collective::all_reduce, ring_simple, {8, 64}), std::pair(1000 + 140 + 28.0, 126.0 / 64));
  EXPECT_EQ(timing(Collective::all_gather, ring_simple, {8, 64}), std::pair(1000 + 70 + 14.0, 63.0 / 64));
  EXPECT_EQ(timing(Collective::broadcast, ring_simple, {8, 64}), std::pair(1000 + 70 + 14.0, 1.0));
  EXPECT_EQ(timing(Collective::all_reduce, tree_simple, {2, 16}), std::pair(1000 + 20 + 3.5, 1.0));
  EXPECT_EQ(timing(Collective::all_reduce, tree_simple, {9, 72}), std::pair(1000 + 80 + 3.5, 2.0));
  EXPECT_EQ(timing(Collective::reduce_scatter, pat, {64, 64}), std::pair(1000 + 60 + 16.0, 4 * 63.0 / 64));
}

TEST(Model, PrefersWhatIsKnownToWinOnP5) {
  const auto best = [](Job job, std::uint64_t bytes, Collective collective = Collective::all_reduce) {
    return decision_of(tuner_of(kP5, job), bytes, offer_of(Offer::kUnknown), collective).winner;
  };
  EXPECT_EQ(best({2, 16}, 8), tree_ll);
  EXPECT_EQ(best({2, 16}, 8ULL << 30), nvls_tree);
  EXPECT_EQ(best({4, 32}, 16ULL << 30), ring_simple);
  EXPECT_EQ(best({256, 2048}, 8 << 20), tree_ll128);
  EXPECT_EQ(best({64, 64}, 1 << 20, Collective::all_gather), pat);
}

// aws-ofi-nccl's tuner, which was measured on p5en, takes PAT up to these sizes. NCCL's own choice is PAT too.
TEST(Model, KeepsPatWhereItIsKnownToWinOnP5en) {
  for (const auto& [nodes, most_mib] :
       {std::pair<unsigned, std::uint64_t>{4, 2}, {8, 8}, {16, 16}, {32, 16}, {64, 48}, {128, 112}}) {
    const Tuner tuner = tuner_of("product = 'p5en'", {nodes, nodes});
    for (std::uint64_t bytes = most_mib << 20; bytes > 0; bytes /= 2)
      EXPECT_EQ(decision_of(tuner, bytes, offer_of(pat), Collective::all_gather).choice, pat) << nodes << ' ' << bytes;
    EXPECT_NE(decision_of(tuner, most_mib << 22, offer_of(pat), Collective::all_gather).winner, pat) << nodes;
  }
}

// These are the sizes at which aws-ofi-nccl's tuner goes from Ring LL to Ring LL128 on 2 nodes.
TEST(Model, LeavesRingLlNearWhereItIsKnownToLose) {
  for (const auto& [product, ranks, kib] : {std::tuple<const char*, unsigned, std::uint64_t>{"p6-b200", 2, 64},
                                            {"p6-b300", 2, 144},
                                            {"p5en", 16, 768},
                                            {"p6-b200", 16, 768},
                                            {"p6-b300", 16, 1664}}) {
    const Tuner tuner = tuner_of(fmt::format("product = '{}'", product), {2, ranks});
    const auto winner = [&](std::uint64_t bytes) {
      return decision_of(tuner, bytes, offer_of(ring_ll), Collective::all_gather).winner;
    };
    EXPECT_EQ(winner((kib << 10) / 2), ring_ll) << product << ' ' << ranks;
    EXPECT_EQ(winner((kib << 10) * 4), ring_ll128) << product << ' ' << ranks;
  }
}

TEST(Model, TakesRingLlForPatOnTwoNodesOnlyWhileLatencyRules) {
  const Tuner tuner = tuner_of("product = 'p5en'", {2, 2});
  EXPECT_EQ(decision_of(tuner, 8 << 10, offer_of(pat), Collective::all_gather).choice, ring_ll);
  for (std::uint64_t bytes = 64 << 10; bytes <= 1 << 20; bytes *= 2)
    EXPECT_EQ(decision_of(tuner, bytes, offer_of(pat), Collective::all_gather).choice, pat) << bytes;
}

TEST(Model, ChargesRingItsLatencyForEachPipelinedOperation) {
  const Tuner tuner = tuner_of(kP5);
  const Costs one = tuner.costs({Collective::all_reduce, 0, 1});
  const Costs four = tuner.costs({Collective::all_reduce, 0, 4});
  EXPECT_FLOAT_EQ(four.us[ring_ll], 4 * one.us[ring_ll]);
  EXPECT_FLOAT_EQ(four.us[tree_ll], one.us[tree_ll]);
}

TEST(Decisions, AreLeftToNcclWithoutEvidence) {
  EXPECT_THAT(decision_of(Tuner(nullptr, {8, 64}, Ordering::lines), 8, offer_of(ring_simple)),
              Is(Reason::no_evidence, ring_simple));
  const Tuner one_node = tuner_of(kP5 + "[[pin]]\nalgorithm = 'Tree'", {1, 8});
  EXPECT_THAT(decision_of(one_node, 8, offer_of(ring_simple)), Is(Reason::no_evidence, ring_simple));
  EXPECT_THAT(decision_of(tuner_of(kP5), 8, offer_of(Offer::kOther)), Is(Reason::no_evidence, Offer::kOther));
  const Tuner knows_one = tuner_of(measured("Tree", "LL", "[[8, 1]]"));
  EXPECT_THAT(decision_of(knows_one, 8, offer_of(ring_ll)), Is(Reason::no_evidence, ring_ll));
}

TEST(Decisions, OnAnEstimateNeedAClearMargin) {
  const Tuner tuner = tuner_of(kP5);
  EXPECT_THAT(decision_of(tuner, 8, offer_of(tree_ll)), Is(Reason::agreed, tree_ll));
  EXPECT_THAT(decision_of(tuner, 8, offer_of(ring_ll)), Is(Reason::too_close, ring_ll));
  EXPECT_THAT(decision_of(tuner, 8, offer_of(ring_simple)), Is(Reason::modelled, tree_ll));
  EXPECT_THAT(decision_of(tuner, 8, offer_of(ring_simple, {tree_ll})), Is(Reason::modelled, ring_ll));
}

TEST(Decisions, ThatCannotSeeNcclsChoiceMustBeatEveryOther) {
  EXPECT_FALSE(decision_of(tuner_of(kP5), 8, offer_of(Offer::kUnknown)).overrides());
  EXPECT_THAT(decision_of(tuner_of(kP5), 64ULL << 30, offer_of(Offer::kUnknown)), Is(Reason::modelled, nvls_tree));
}

TEST(Decisions, FollowMeasurementsOverTheModelWhereThereAreAny) {
  const std::string text = kP5 + measured("Ring", "Simple", "[[1000, 500], [3000, 700]]") +
                           measured("Tree", "LL", "[[1000, 550], [3000, 600]]");
  const Tuner tuner = tuner_of(text);
  EXPECT_FLOAT_EQ(tuner.costs({Collective::all_reduce, 1500}).us[ring_simple], 550);
  EXPECT_THAT(decision_of(tuner, 1000, offer_of(tree_ll)), Is(Reason::measured, ring_simple));
  EXPECT_THAT(decision_of(tuner, 1600, offer_of(tree_ll)), Is(Reason::too_close, tree_ll));
  EXPECT_THAT(decision_of(tuner, 3000, offer_of(ring_simple)), Is(Reason::measured, tree_ll));
  EXPECT_THAT(decision_of(tuner, 999, offer_of(tree_ll)), Is(Reason::agreed, tree_ll));
  EXPECT_THAT(decision_of(tuner_of(text, {4, 32}), 1000, offer_of(tree_ll)), Is(Reason::agreed, tree_ll));
}

TEST(Decisions, LimitChannelsOnlyBetweenSizesWhereThatWasFaster) {
  const Tuner tuner = tuner_of(measured("Ring", "LL", "[[10, 50], [20, 50], [30, 50]]") +
                               measured("Ring", "LL", "[[10, 40], [20, 40], [30, 49.5]]", 2));
  EXPECT_EQ(decision_of(tuner, 15, offer_of(ring_ll)).channels, 2);
  EXPECT_EQ(decision_of(tuner, 25, offer_of(ring_ll)).channels, 0);
}

TEST(Decisions, TakeTheFirstPinThatCoversTheQuery) {
  const Tuner tuner = tuner_of(kP5 + R"(
    [[pin]]
    min_nodes = 3
    algorithm = "NVLSTree"
    [[pin]]
    collective = "all_reduce"
    min_bytes = "1k"
    max_bytes = "2k"
    algorithm = "ring"
    protocol = "SIMPLE"
    channels = 3
    [[pin]]
    max_bytes = "4k"
    algorithm = "Ring")");
  for (const std::uint64_t bytes : {1024, 2048}) {
    EXPECT_THAT(decision_of(tuner, bytes, offer_of(tree_ll)), Is(Reason::pinned, ring_simple));
    EXPECT_EQ(decision_of(tuner, bytes, offer_of(tree_ll)).channels, 3);
  }
  EXPECT_THAT(decision_of(tuner, 2049, offer_of(tree_ll)), Is(Reason::pinned, ring_ll));
  EXPECT_THAT(decision_of(tuner, 4097, offer_of(tree_ll)), Is(Reason::agreed, tree_ll));
  const Decision ruled_out = decision_of(tuner, 1024, offer_of(tree_ll, {ring_simple}));
  EXPECT_THAT(ruled_out, Is(Reason::agreed, tree_ll));
  EXPECT_EQ(ruled_out.channels, 0);
}

TEST(Decisions, NeverTakeAProtocolThatCouldTearNotEvenPinned) {
  const std::string pinned = kP5 + "[[pin]]\nprotocol = 'LL128'";
  EXPECT_THAT(decision_of(tuner_of(pinned, {2, 16}, Ordering::words), 8, offer_of(tree_ll128)),
              Is(Reason::safer, tree_ll));
  EXPECT_EQ(kCandidates[decision_of(tuner_of(pinned, {2, 16}, Ordering::none), 8, offer_of(tree_ll)).choice].protocol,
            Protocol::simple);
}

TEST(Decisions, KeepNcclsPenaltyOnLongRingsOfFp8) {
  const Tuner tuner = tuner_of(kP5, {4, 32});
  Offer offer = offer_of(tree_simple, {nvls_tree});
  EXPECT_EQ(decision_of(tuner, 16ULL << 30, offer).winner, ring_simple);
  for (const Position ring : {ring_ll, ring_ll128, ring_simple}) offer.us[ring] = 25 * 1024;
  EXPECT_EQ(decision_of(tuner, 16ULL << 30, offer).winner, tree_simple);
}

}  // namespace
}  // namespace railyard::tuner
