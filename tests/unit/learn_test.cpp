// From nccl-tests' output to a fitted model.
#include <gmock/gmock.h>

#include <iomanip>
#include <sstream>

#include "base/environment.hpp"
#include "railyard/tune/model_fit.hpp"
#include "sim/network.hpp"
#include "support/seeds.hpp"
#include "tuner/builtin.hpp"
#include "tuner/model.hpp"

namespace railyard::cli::tune {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using tuner::Series;

const std::string kRanks =
    "#  Rank  0 Group  0 Pid 11 on a device 0 [0x10] GPU\n#  Rank  1 Group  0 Pid 12 on a device 1 [0x20] GPU\n"
    "#  Rank  2 Group  0 Pid 11 on b device 0 [0x10] GPU\n#  Rank  3 Group  0 Pid 12 on b device 1 [0x20] GPU\n";
const std::string kHeader = "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
const std::string kSmall = "    1024     256  float  sum  -1  52.00   0.02   0.03  0  51.00   0.02   0.03  0\n";
const std::string kLarge = " 8388608 2097152  float  sum  -1  200.0  41.94  62.91  0  210.0  39.95  59.92  0\n";
const std::string kClean = kRanks + kHeader + kSmall + kLarge;
const std::string kCleanResult = "AllReduce, 4 ranks on 2 nodes, unforced: 1024=51 8388608=200";

// Each series on a line and then the warnings, or the error.
std::string read(const std::string& text, const std::string& file = "run.txt", const Hints& hints = {}) {
  std::istringstream in(text);
  const auto measurements = collect({{file, parse_test_log(in)}}, hints);
  if (!measurements) return measurements.error().text;
  std::vector<std::string> lines;
  for (const bool forced : {true, false}) {
    for (const Series& series : forced ? measurements->forced : measurements->unforced) {
      std::string& line = lines.emplace_back(fmt::format("{}, {}, {}:", name(series.collective), series.job.text(),
                                                         forced ? series.candidate.text() : "unforced"));
      for (const tuner::Point& point : series.points) line += fmt::format(" {}={:g}", point.bytes, point.us);
    }
  }
  lines.insert(lines.end(), measurements->warnings.begin(), measurements->warnings.end());
  return join(lines, "\n");
}

std::string each_line(const std::string& text, const std::string& before, const std::string& after = "") {
  std::string out;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) out += fmt::format("{}{}{}\n", before, line, after);
  return out;
}

TEST(Logs, GiveTheSameUnderAnyLabelAndLineEnd) {
  for (const char* label : {"", "0: ", " 12:", "[1,0]<stdout>:", "[prterun-a-77@1,0]<stdout>: ",
                            "2026-01-02T03:04:05Z ", "[pod/worker-0/main] ", "\t"}) {
    EXPECT_EQ(read(each_line(kClean, label)), kCleanResult) << label;
    EXPECT_EQ(read(each_line(kClean, label, "  \r")), kCleanResult) << label;
  }
  std::string only_returns = kClean;
  std::ranges::replace(only_returns, '\n', '\r');
  EXPECT_EQ(read(only_returns), kCleanResult);
}

TEST(Logs, GiveTheSameWithNcclsLinesBetweenAndInsideRows) {
  const std::string info = "ip-10-0-0-1:77:78 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via NET/Libfabric/0\n";
  const std::string split = " 8388608 2097152  float  sum  -1" + info + info + "  200.0  41.94  62.91  0" + info +
                            "  210.0  39.95  59.92  0\n";
  EXPECT_EQ(read(kRanks + info + kHeader + kSmall + info + split), kCleanResult);
  EXPECT_EQ(read(each_line(kRanks + kHeader + kSmall + split, "0: ")), kCleanResult);
}

TEST(Logs, GiveTheSameInOldAndNewColumns) {
  const std::string old =
      "  1024 256 float sum 52.00 0.02 0.03 2e-07 51.00 0.02 0.03 0e+00\n"
      "  8388608 2097152 float sum 200.0 41.94 62.91 5e-07 210.0 39.95 59.92 5e-07\n";
  EXPECT_EQ(read(kRanks + "# size count type redop time algbw busbw error time algbw busbw error\n" + old),
            kCleanResult);
  EXPECT_EQ(read(kRanks + old), kCleanResult);
  EXPECT_EQ(
      read(
          "# Collective test starting: all_reduce_perf\n" + kRanks +
          "# size count type redop root cputime algbw busbw #wrong i_min i_max cputime algbw busbw #wrong i_min i_max\n"
          "1024 256 float sum -1 52.00 0.02 0.03 N/A 9 9 51.00 0.02 0.03 N/A 9 9 2026-01-02 03:04:05\n"
          "8388608 2097152 float sum -1 200.0 41.94 62.91 N/A 9 9 210.0 39.95 59.92 N/A 9 9\n"),
      kCleanResult);
}

TEST(Logs, CutAnywhereGiveNoWrongTime) {
  for (std::size_t length = kClean.size() - kLarge.size(); length + 1 < kClean.size(); ++length) {
    EXPECT_THAT(read(kClean.substr(0, length)),
                testing::MatchesRegex(".*unforced: 1024=51(\nrun.txt: line 7: .* cut short.*)?"));
  }
}

TEST(Logs, LoseARowWhoseNumbersDisagree) {
  EXPECT_THAT(read(kRanks + kHeader + kSmall + "8388608 2097152 float sum -1 20.0 41.94 62.91 0 210.0 39.95 59.92 0"),
              HasSubstr("1024=51\nrun.txt: line 7: the row for 8388608 B is damaged"));
}

TEST(Logs, LoseRowsWithWrongResultsByName) {
  for (const char* wrong : {"3", "1.04858e+06", "4e-03", "nan"}) {
    const std::string text = fmt::format("{}{}{}8388608 2097152 float sum -1 200.0 41.94 62.91 0 210.0 39.95 59.92 {}",
                                         kRanks, kHeader, kSmall, wrong);
    EXPECT_THAT(read(text), HasSubstr("1024=51\nrun.txt: line 7: the row for 8388608 B has wrong results")) << wrong;
    EXPECT_THAT(read(text, "tree_ll128.log"),
                AllOf(Not(HasSubstr("1024=51")), HasSubstr("Tree LL128 is left out of the profile")));
  }
  EXPECT_EQ(read(kClean + "# Out of bounds values : 2 FAILED\n"),
            "run.txt: line 8: the run had wrong results, and all its rows are refused");
}

TEST(Logs, NameTheirAlgorithmAndProtocolInSeveralWays) {
  const std::string variables =
      "a:1:2 [0] NCCL INFO NCCL_ALGO set by environment to ring\n"
      "a:1:2 [0] NCCL INFO NCCL_PROTO set by environment to ^LL,LL128\n";
  EXPECT_THAT(read(variables + kClean, "tree-ll.log"), HasSubstr("Ring Simple:"));
  EXPECT_THAT(read("# railyard sweep: NCCL_ALGO=Tree NCCL_PROTO=LL\n" + kClean), HasSubstr("Tree LL:"));
  EXPECT_THAT(read("# railyard sweep:\n" + variables + kClean, "tree-ll.log"), HasSubstr("unforced:"));
  EXPECT_THAT(read(kClean, "ring/all_reduce.NVLS_tree.out"), HasSubstr("NVLSTree Simple:"));
  EXPECT_THAT(read(kClean, "x", {{}, tuner::Algorithm::ring, tuner::Protocol::ll}), HasSubstr("Ring LL:"));
  EXPECT_THAT(read(kClean, "pat.log"), HasSubstr("NCCL has no PAT Simple for AllReduce"));
}

TEST(Logs, ShowTheirCollectiveByTheirColumnsOrAskForIt) {
  const auto collective = [](const char* row) { return split(read(kRanks + kHeader + row), ',')[0]; };
  EXPECT_EQ(collective("1024 64 float none -1 52.0 0.02 0.01 0 51.0 0.02 0.01 0"), "AllGather");
  EXPECT_EQ(collective("1024 64 float sum -1 52.0 0.02 0.01 0 51.0 0.02 0.01 0"), "ReduceScatter");
  EXPECT_EQ(collective("1024 256 float none 0 52.0 0.02 0.02 0 51.0 0.02 0.02 0"), "Broadcast");
  EXPECT_EQ(collective("1024 256 float sum 0 52.0 0.02 0.02 0 51.0 0.02 0.02 0"), "Reduce");
  EXPECT_THAT(collective("1024 64 float none -1 52.0 0.02 0.01 0 51.0 0.02 0.01 N/A"), HasSubstr("Give --collective"));
  EXPECT_THAT(read("# Collective test starting: alltoall_perf\n" + kClean),
              HasSubstr("no tuner about what alltoall_perf"));
}

TEST(Logs, WithoutTheirRanksNeedNodesThatFitTheBandwidths) {
  const std::string bare = kHeader + kSmall + kLarge;
  EXPECT_THAT(read(bare), HasSubstr("show 4 ranks, but it does not list their hosts. Give --nodes"));
  EXPECT_EQ(read(bare, "run.txt", {{}, {}, {}, 2, 0}), kCleanResult);
  EXPECT_EQ(read(bare, "run.txt", {{}, {}, {}, 0, 2}), kCleanResult);
  EXPECT_THAT(read(bare, "run.txt", {{}, {}, {}, 2, 8}), HasSubstr("does not fit 16 ranks on 2 nodes"));
  EXPECT_THAT(read(bare, "run.txt", {{}, {}, {}, 1, 0}), HasSubstr("it ran on one node"));
}

TEST(Logs, OfSeveralRunsGiveTheMedianOfEachKind) {
  const std::string slow = "1024 256 float sum -1 90.0 0.01 0.02 0 99.0 0.01 0.02 0\n";
  EXPECT_EQ(read(kClean + kHeader + slow + kClean), kCleanResult);
  EXPECT_THAT(split(read(kClean + "# railyard sweep: NCCL_ALGO=Ring NCCL_PROTO=LL\n" + kRanks + slow), '\n'),
              ElementsAre(HasSubstr("Ring LL: 1024=90"), kCleanResult));
}

TEST(Logs, OfARunThatFellBackToAnotherTransportAreRefused) {
  EXPECT_THAT(read("railyard: cannot start: no\n" + kClean), HasSubstr("line 1: the plugin did not start"));
}

TEST(Fit, RecoversACurveAndPredictsAJobThatItNeverSaw) {
  // 20 seeds in either tier: the bound on a job that it never saw is exceeded within the first 50.
  test::for_each_seed(test::by_tier(20, 2), [](std::uint64_t seed) {
    sim::Random random(seed);
    const tuner::Profile start = tuner::generic_profile();
    tuner::Curve truth = start.curves[random.below(start.curves.size())];
    const auto factor = [&](std::size_t least, std::size_t most) {
      return static_cast<double>(random.between(least, most)) / 100;
    };
    truth.hop_us *= factor(30, 500);
    truth.ramp *= factor(20, 200);
    truth.efficiency *= factor(5, 100);
    const auto times = [&](std::size_t nodes, std::size_t noise) {
      Series series{truth.collective, truth.candidate, {nodes, nodes * 4}, 0, {}};
      for (std::uint64_t bytes = 8; bytes <= 8ULL << 30; bytes *= 4) {
        const double us = timing_of(truth, start.rails, series.job).at(static_cast<double>(bytes));
        series.points.push_back({bytes, us * factor(100 - noise, 100 + noise)});
      }
      return series;
    };
    const tuner::Profile fitted = fit({{times(2, 3), times(8, 3)}, {}, {}, {}}, std::nullopt);
    ASSERT_EQ(fitted.curves.size(), 1);
    const Series unseen = times(32, 0);
    for (const auto& [bytes, us] : unseen.points) EXPECT_NEAR(predict(fitted, unseen, true, bytes) / us, 1, 0.12);
  });
}

// The published runs are not in this repository. RAILYARD_DATA names a folder with nccl-tests/*.txt.
TEST(Fit, MatchesPublishedTimesOnSizesLeftOut) {
  const auto folder = environment::get("RAILYARD_DATA");
  if (!folder) GTEST_SKIP() << "SKIPPED: the fit to published times: RAILYARD_DATA is not set";
  for (const char* product : {"p5", "p4de"}) {
    const auto log = read_test_log(fmt::format("{}/nccl-tests/all_reduce.2x-{}.srun.txt", *folder, product));
    ASSERT_TRUE(log) << log.error().text;
    const Measurements measurements = *collect({{product, *log}}, {{}, {}, {}, 2, 0});
    const Errors left_out = *score(measurements, std::nullopt).at(0).left_out;
    EXPECT_LT(left_out.median, 1.25);
    EXPECT_LT(left_out.worst, 2);
    for (const auto& [bytes, us] : measurements.unforced[0].points) {
      const double ratio = predict(*tuner::builtin_profile(product), measurements.unforced[0], false, bytes) / us;
      EXPECT_LT(std::max(ratio, 1 / ratio), 1.4) << product << " as it is built in, at " << bytes;
    }
  }
}

}  // namespace
}  // namespace railyard::cli::tune
