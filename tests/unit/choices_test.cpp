// Recorded choices: their tables, the node counts between them, and how well the built-in profiles follow AWS's.
#include "tuner/choices.hpp"

#include <gmock/gmock.h>

#include <map>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "railyard/tune/choice_table.hpp"
#include "tuner/builtin.hpp"
#include "tuner/profile_text.hpp"
#include "tuner/tuner.hpp"

namespace railyard::tuner {
namespace {

constexpr Candidate kTreeLl = kCandidates[0];
constexpr Candidate kRingLl = kCandidates[3];
constexpr Candidate kRingSimple = kCandidates[5];

Ranges ranges_on(std::size_t nodes, const std::map<std::size_t, Ranges>& by_nodes) {
  std::vector<RangeTable> tables;
  tables.reserve(by_nodes.size());
  for (const auto& [count, ranges] : by_nodes) tables.push_back({Collective::all_reduce, {}, 1, count, ranges});
  return choices_for(tables, Collective::all_reduce, {nodes, nodes}).ranges;
}

TEST(Choices, HaveBordersThatAreStraightOverLogarithms) {
  const std::map<std::size_t, Ranges> tables{{2, {}},
                                             {4, {{1024, kTreeLl}, {16000, kRingLl, 2}, {1 << 30, kRingSimple}}},
                                             {16, {{1024, kTreeLl}, {256000, kRingLl, 2}, {1 << 30, kRingSimple}}}};
  for (const std::size_t nodes : {3, 4, 5, 8, 15, 16}) {
    EXPECT_EQ(ranges_on(nodes, tables),
              (Ranges{{1024, kTreeLl}, {1000 * nodes * nodes, kRingLl, 2}, {1 << 30, kRingSimple}}));
  }
  for (const std::size_t nodes : {2, 17}) EXPECT_EQ(ranges_on(nodes, tables), Ranges{});
}

TEST(Choices, ThatOnlyOneNodeCountHasNarrowTowardsTheOther) {
  EXPECT_EQ(ranges_on(8, {{4, {{100, kTreeLl}, {9000, kRingSimple}}},
                          {16, {{100, kTreeLl}, {1600, kRingLl}, {9000, kRingSimple}}}}),
            (Ranges{{100, kTreeLl}, {400, kRingLl}, {9000, kRingSimple}}));
}

constexpr const char* kColumns = "platform,collective,ranks_per_node,nodes,first_bytes,last_bytes,choice";

std::string imported_or_error(const std::string& text) {
  cli::tune::Recorded recorded;
  if (const Status added = cli::tune::add_table(recorded, text, "t.csv"); !added) return added.error().text;
  cli::tune::compact(recorded["p"]);
  return profile_text(recorded["p"]);
}

TEST(ChoiceTables, AreReadHoweverTheyWereSaved) {
  const std::string clean = imported_or_error(fmt::format(
      "{},channels\np,all_reduce,8,4,1,9,Tree/LL,2\np,all_reduce,8,4,20,30,Ring/LL,\np,all_reduce,8,4,31,40,,",
      kColumns));
  EXPECT_THAT(clean, testing::EndsWith("[\n  [9, \"Tree\", \"LL\", 2],\n  [19],\n  [30, \"Ring\", \"LL\"],\n]\n"));
  EXPECT_EQ(
      imported_or_error(fmt::format("\ufeff\"Channels\", {}\r\n\r\n2,P,AllReduce,8,4,0,9,\"tree/ll\"\r\n,,,,,,,\r\n"
                                    ", p ,all_reduce,8,4,20,30,Ring / LL\r\n",
                                    upper(kColumns))),
      clean);
}

TEST(ChoiceTables, ThatAreBrokenNameTheLineAndTheCause) {
  for (const auto& [row, cause] :
       std::map<std::string, std::string>{{"p,all_reduce,8,4,9,20,Ring/LL", "must be above 9"},
                                          {"p,all_gather,8,4,1,9,Tree/LL", "no Tree LL for AllGather"},
                                          {"p,all_reduce,8,4,10,1E+06,Ring/LL", "last_bytes is \"1E+06\""},
                                          {"p,all_reduce,8,1,10,20,Ring/LL", "nodes is \"1\""},
                                          {"p,all_reduce,8,4,10,20,Ring", "like Ring/Simple"},
                                          {"../p,all_reduce,8,4,10,20,", "a name such as"},
                                          {"p,all_reduce,8,4", "it has 4 values"}}) {
    EXPECT_THAT(imported_or_error(fmt::format("{}\np,all_reduce,8,4,1,9,Tree/LL\n{}", kColumns, row)),
                testing::AllOf(testing::StartsWith("t.csv, line 3: "), testing::HasSubstr(cause)));
  }
  EXPECT_THAT(imported_or_error("nodes,bytes\n2,8"), testing::HasSubstr("names no column platform"));
}

// One query, with NCCL's costs, and what aws-ofi-nccl's tuner answers.
struct Case {
  Job job;
  Query query;
  Times us;
  Range wanted;
};

struct Share {
  int cases = 0;
  int agreeing = 0;

  void add(bool agrees) {
    ++cases;
    agreeing += agrees ? 1 : 0;
  }
  double percent() const { return 100.0 * agreeing / cases; }
};

struct Agreement {
  Share all;
  Share overrides;
  Share channels;
  Share model_alone;

  // An override agrees only with the same channels too.
  void add(const Profile& profile, const std::vector<Case>& cases) {
    std::map<Job, Tuner> tuners;
    for (const auto& [job, query, us, wanted] : cases) {
      const Tuner& tuner = tuners.try_emplace(job, Layers{{}, &profile}, job, platform::Ordering::lines).first->second;
      Offer offer{0, us};
      for (std::size_t at = 0; at < us.size(); ++at) offer.allowed |= (us[at] >= 0 ? 1U : 0U) << at;
      offer.choice = cheapest(offer.allowed, us);
      const Costs costs = tuner.costs(query);
      const Decision decision = tuner.decide(query, costs, offer);
      const std::size_t theirs = wanted.candidate ? position_of(*wanted.candidate) : offer.choice;
      const bool agrees = decision.choice == theirs && std::cmp_equal(decision.channels, wanted.amount);
      all.add(agrees);
      if (theirs != offer.choice || wanted.amount != 0) overrides.add(agrees);
      if (wanted.amount != 0) channels.add(agrees);
      if (wanted.candidate) model_alone.add(cheapest(offer.allowed & costs.known, costs.us) == theirs);
    }
  }

  void expect_enough() const {
    for (const auto& [what, share, least] :
         {std::tuple{"all", all, 95}, {"overrides", overrides, 90}, {"channels", channels, 90}}) {
      fmt::print("# {}: {:.2f}% of {}\n", what, share.percent(), share.cases);
      EXPECT_GE(share.percent(), least) << what;
    }
  }
};

// The tables with NCCL's costs are not in this repository. RAILYARD_DATA names a folder with tuning/*.csv.
class AwsChoices : public testing::Test {
 protected:
  void SetUp() override {
    if (!environment::get("RAILYARD_DATA")) GTEST_SKIP() << "SKIPPED: agreement with AWS: RAILYARD_DATA is not set";
  }

  static std::string table(const std::string& name) {
    const auto text = read_file(fmt::format("{}/tuning/{}.csv", *environment::get("RAILYARD_DATA"), name), 1 << 20);
    if (!text) throw std::runtime_error(text.error().text);
    return std::string(trim(*text));
  }

  static Candidate candidate_of(const std::string& name) {
    return {*parse<Algorithm>(split(name, '/')[0]), *parse<Protocol>(split(name, '/')[1])};
  }

  // For powers of two, of both nodes and bytes.
  static const std::vector<Case>& cases_of(const std::string& platform) {
    static std::map<std::string, std::vector<Case>> read;
    if (read.contains(platform)) return read[platform];
    for (const char* collective : {"all_gather", "reduce_scatter", "all_reduce"}) {
      const std::vector<std::string> lines = split(table(fmt::format("{}.{}", platform, collective)), '\n');
      std::vector<std::size_t> columns;
      for (const std::string& name : split(lines[0].substr(lines[0].find("channels,") + 9), ','))
        columns.push_back(position_of(candidate_of(name)));
      Case one{{}, {*parse<Collective>(collective), 0}, {}, {}};
      one.us.fill(-1);
      for (const std::string& line : std::span(lines).subspan(1)) {
        const std::vector<std::string> row = split(line, ',');
        one.job = {std::stoul(row[0]), std::stoul(row[0]) * std::stoul(row[1])};
        one.query.bytes = std::stoull(row[2]);
        one.wanted = {0, row[3].empty() ? std::nullopt : std::optional(candidate_of(row[3])), std::stoul("0" + row[4])};
        for (std::size_t at = 0; at < columns.size(); ++at)
          one.us[columns[at]] = parse_number<float>(row[5 + at]).value_or(-1);
        read[platform].push_back(one);
      }
    }
    return read[platform];
  }

  // Without its model too, which was fitted to every node count.
  static Profile with_powers_of_two(const std::string& platform, std::size_t but_not = 0) {
    Profile profile = *builtin_profile(platform);
    profile.curves.clear();
    std::erase_if(profile.choices,
                  [&](const RangeTable& one) { return !std::has_single_bit(one.nodes) || one.nodes == but_not; });
    return profile;
  }

  static constexpr std::array kTabled{"p5", "p5en", "p6-b200"};
};

TEST_F(AwsChoices, AreFollowedByTheBuiltInProfilesAndMostlyByTheirModelsAlone) {
  Agreement agreement;
  for (const char* platform : kTabled) agreement.add(*builtin_profile(platform), cases_of(platform));
  agreement.expect_enough();
  fmt::print("# the model alone: {:.2f}% of {}\n", agreement.model_alone.percent(), agreement.model_alone.cases);
  EXPECT_GE(agreement.model_alone.percent(), 90);
}

TEST_F(AwsChoices, AreBuiltInToTheByte) {
  cli::tune::Recorded recorded;
  ASSERT_TRUE(cli::tune::add_table(recorded, table("ranges"), "ranges.csv"));
  ASSERT_EQ(recorded.size(), kTabled.size());
  for (const auto& [platform, theirs] : recorded) {
    for (const RangeTable& one : theirs.choices) {
      const Job job{one.nodes, one.nodes * one.ranks_per_node};
      const Ranges ours = choices_for(find_builtin(platform)->profile.choices, one.collective, job).ranges;
      std::uint64_t first = 1;
      for (const Range& range : one.ranges) {
        for (const std::uint64_t bytes : {std::exchange(first, range.last_bytes + 1), range.last_bytes})
          EXPECT_TRUE(range_at(ours, bytes).candidate == range.candidate)
              << platform << ", " << job.text() << ", " << bytes;
      }
    }
  }
}

TEST_F(AwsChoices, AreFollowedOnEachNodeCountThatIsLeftOut) {
  Agreement agreement;
  for (const char* platform : kTabled) {
    for (std::size_t nodes = 4; nodes < 256; nodes *= 2) {
      std::vector<Case> cases = cases_of(platform);
      std::erase_if(cases, [&](const Case& one) { return one.job.nodes != nodes; });
      agreement.add(with_powers_of_two(platform, nodes), cases);
    }
  }
  agreement.expect_enough();
}

using NcclCosts = std::map<std::tuple<Collective, Job, std::uint64_t>, Times>;

// For a node count halfway between two powers of two, and a size some eighths above the power of two `low`.
Case case_between(const NcclCosts& costs, const RangeTable& truth, std::uint64_t low, std::uint64_t eighths) {
  const auto job_of = [&](std::size_t nodes) { return Job{nodes, nodes * truth.ranks_per_node}; };
  const std::uint64_t bytes = low + low / 8 * eighths;
  Case one{job_of(truth.nodes), {truth.collective, bytes}, {}, range_at(truth.ranges, bytes)};
  for (const std::size_t nodes : {truth.nodes / 3 * 2, truth.nodes / 3 * 4}) {
    for (const auto& [size, weight] : {std::pair{low, 8 - eighths}, {2 * low, eighths}}) {
      const Times& us = costs.at({truth.collective, job_of(nodes), size});
      for (std::size_t at = 0; at < us.size(); ++at) one.us[at] += us[at] * static_cast<float>(weight) / 16;
    }
  }
  return one;
}

// NCCL's costs are interpolated, and p6-b300 takes those of p6-b200. They only decide which cases are overrides.
TEST_F(AwsChoices, AreFollowedBetweenPowersOfTwo) {
  Agreement agreement;
  for (const std::string platform : {"p5", "p5en", "p6-b200", "p6-b300"}) {
    NcclCosts costs;
    for (const Case& one : cases_of(platform == "p6-b300" ? "p6-b200" : platform))
      costs[{one.query.collective, one.job, one.query.bytes}] = one.us;
    std::vector<Case> cases;
    for (const RangeTable& truth : find_builtin(platform)->profile.choices) {
      if (truth.nodes % 3 != 0 || truth.nodes > 48) continue;
      for (std::uint64_t low = 1 << 10; low < 16ULL << 30; low *= 2) {
        for (const std::uint64_t eighths : {1, 3, 5, 7}) cases.push_back(case_between(costs, truth, low, eighths));
      }
    }
    agreement.add(with_powers_of_two(platform), cases);
  }
  agreement.expect_enough();
}

}  // namespace
}  // namespace railyard::tuner
