// From nccl-tests' output to a fitted model.
#include <gmock/gmock.h>

#include <cmath>
#include <sstream>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "railyard/tune/best_times.hpp"
#include "railyard/tune/model_fit.hpp"
#include "railyard/tune/profile_update.hpp"
#include "railyard/tune/test_log.hpp"
#include "sim/network.hpp"
#include "support/seeds.hpp"
#include "tuner/builtin.hpp"
#include "tuner/model.hpp"
#include "tuner/profile_file.hpp"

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
  const auto measurements = collect({{file, parse_test_log(text)}}, hints);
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

TEST(Logs, GiveTheSameWithAMessageAfterAnyColumnWhateverItsHostsName) {
  const std::string row = "8388608 2097152 float sum -1 200.00 41.94 62.91 0 210.0 39.95 59.92 0";
  for (const char* host : {"06f00ba5e0001", "7e1", "10-0-0-1", "maxwell", "[2026-01-02 03:04:05] 9a"}) {
    const std::string message = fmt::format("{}:7:7 [0] NCCL INFO x\n", host);
    for (std::size_t at = row.find(" -1"); at <= row.size(); ++at) {
      if (at < row.size() && row[at] != ' ') continue;
      for (const char* space : {"", " "}) {
        const std::string broken =
            fmt::format("{}{}{}{}{}\n", row.substr(0, at), space, message, message, row.substr(at));
        EXPECT_EQ(read(join({kRanks, kHeader, broken, kSmall}, "")), kCleanResult) << broken;
        EXPECT_EQ(read(each_line(join({kRanks, kHeader, kSmall, broken}, ""), "0: ")), kCleanResult) << broken;
      }
    }
  }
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

TEST(Logs, WithWrongResultsAreRefusedByName) {
  const std::string start = kRanks + kHeader + kSmall + "8388608 2097152 float sum -1 200.0 41.94 62.91 ";
  const auto is_named =
      AllOf(HasSubstr("run.txt: line 7: the row for 8388608 B has wrong results"), HasSubstr("WRONG"));
  for (const char* wrong : {"3", "1.04858e+06", "4e-03", "nan"})
    EXPECT_THAT(read(start + "0 210.0 39.95 59.92 " + wrong), is_named) << wrong;
  EXPECT_THAT(read(start + "3"), is_named) << "in a row that is cut short";
  EXPECT_THAT(read(start + "3 21.0 39.95 59.92 0"), is_named) << "in a damaged row";
  EXPECT_THAT(read(start + "306f00ba5e0001:7:7 [0] NCCL INFO x\n 210.0 39.95 59.92 0"), is_named);
  for (const std::string& before : {kClean, kRanks + kHeader})
    EXPECT_THAT(read(join({before, "# Out of bounds values : 2 FAILED\n", kClean}, "")),
                HasSubstr("the run had wrong results"));
}

std::string info(const std::string& message) { return "a:1:2 [0] NCCL INFO " + message + "\n"; }
std::string had(const std::string& variable, const std::string& value) {
  return info(variable + " set by environment to " + value);
}
const std::string kSweptTree = "# railyard sweep: NCCL_ALGO=Tree NCCL_PROTO=LL\n";

TEST(Logs, NameTheirAlgorithmAndProtocolInSeveralWays) {
  const std::string variables = had("NCCL_ALGO", "ring") + had("NCCL_PROTO", "^LL, LL128");
  const Hints tree{{}, tuner::Algorithm::tree, tuner::Protocol::ll};
  EXPECT_THAT(read(variables + kClean, "x", tree), HasSubstr("Ring Simple:"));
  EXPECT_THAT(read(kSweptTree + kClean), HasSubstr("Tree LL:"));
  EXPECT_THAT(read("# railyard sweep:\n" + variables + kClean, "x", tree), HasSubstr("unforced:"));
  EXPECT_THAT(read(had("NCCL_ALGO", "NVLSTree") + kClean), HasSubstr("NVLSTree Simple:"));
  EXPECT_THAT(read(kClean, "x", tree), HasSubstr("Tree LL:"));
  EXPECT_THAT(read(had("NCCL_PROTO", "^LL") + kClean, "x", tree), HasSubstr("unforced:"));
  EXPECT_THAT(read(had("NCCL_ALGO", "pat") + kClean), HasSubstr("NCCL has no PAT Simple for AllReduce"));
}

TEST(Logs, AreNotJudgedByTheirNames) {
  EXPECT_EQ(read(kClean, "ring-no-ll128.log"), kCleanResult);
  EXPECT_THAT(read(kRanks + "1024 64 float none -1 52.0 0.02 0.01 N/A 51.0 0.02 0.01 N/A", "not-broadcast.log"),
              HasSubstr("Give --collective"));
}

TEST(Logs, OfASweepMustShowTheVariablesThatItSet) {
  const std::string both = had("NCCL_ALGO", "tree") + had("NCCL_PROTO", "^LL128,Simple");
  EXPECT_THAT(read(kSweptTree + both + had("NCCL_MAX_NCHANNELS", "2.") + kClean), HasSubstr("Tree LL: 1024=51"));
  EXPECT_THAT(read(kSweptTree + had("NCCL_NET_PLUGIN", "railyard") + kClean), HasSubstr("Tree LL: 1024=51"));
  const std::string ring = had("NCCL_ALGO", "Ring");
  const auto is_overridden = HasSubstr("the sweep set NCCL_ALGO=Tree, but NCCL had Ring");
  EXPECT_THAT(read(kSweptTree + both + ring + kClean), is_overridden);
  EXPECT_THAT(read(kSweptTree + both + kClean + ring), is_overridden);
  EXPECT_THAT(read(kSweptTree + had("NCCL_ALGO", "Tree") + kClean),
              HasSubstr("set NCCL_PROTO, but NCCL does not list"));
  EXPECT_THAT(read("# railyard sweep: NCCL_MAX_NCHANNELS=1\n" + had("NCCL_MAX_NCHANNELS", "8.") + kClean),
              HasSubstr("NCCL_MAX_NCHANNELS=1, but NCCL had 8"));
  EXPECT_THAT(read(both + had("NCCL_ALGO", "Ring") + kClean), HasSubstr("some ranks had NCCL_ALGO=Ring, but"));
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
  const std::string sockets = info("Using network Socket");
  EXPECT_THAT(read(sockets + kClean), HasSubstr("NCCL used the network Socket"));
  EXPECT_THAT(read(info("Using network Libfabric") + kClean + sockets), HasSubstr("NCCL used the network Socket"));
  EXPECT_EQ(read(info("Using network AWS Libfabric") + kClean), kCleanResult);
  EXPECT_EQ(read(sockets + kClean, "x", {{}, {}, {}, 0, 0, "socket"}), kCleanResult);
}

std::string rank_lines(int ranks, int on_each_host, const std::string& host = "h") {
  std::string lines;
  for (int rank = 0; rank < ranks; ++rank) {
    lines += fmt::format("#  Rank {} Group 0 Pid 7 on {}{} device {} [0x10] GPU\n", rank, host, rank / on_each_host,
                         rank % on_each_host);
  }
  return lines + kHeader;
}

TEST(Logs, OfHostsThatRanAloneAreRefused) {
  const std::string a = rank_lines(4, 4, "a");
  const std::string b = rank_lines(4, 4, "b");
  for (const Hints& hints : {Hints{}, Hints{{}, {}, {}, 2, 0}, Hints{{}, {}, {}, 0, 2}}) {
    EXPECT_THAT(read(join({a, b, kLarge, kLarge}, ""), "x", hints),
                HasSubstr("both a0 and b0 have a rank 0, so each host ran"));
    EXPECT_THAT(read(join({a, kLarge, b, kLarge}, ""), "x", hints),
                AllOf(HasSubstr("on one node"), HasSubstr("MPI=1")));
  }
}

TEST(Logs, GiveNoShapeThatTheOptionsContradict) {
  EXPECT_EQ(read(kClean, "x", {{}, {}, {}, 2, 2}), kCleanResult);
  for (const Hints& hints : {Hints{{}, {}, {}, 4, 0}, Hints{{}, {}, {}, 0, 1}})
    EXPECT_THAT(read(kClean, "x", hints),
                HasSubstr("4 ranks on 2 nodes, which --nodes or --ranks-per-node contradicts"));
  std::string one_name = kClean;
  while (one_name.find("on b") != std::string::npos) one_name.replace(one_name.find("on b"), 4, "on a");
  EXPECT_THAT(read(one_name), HasSubstr("its hosts share a name. Give --nodes"));
  EXPECT_EQ(read(one_name, "x", {{}, {}, {}, 2, 0}), kCleanResult);
}

TEST(Logs, HaveTheNodesThatNcclCounts) {
  const auto counted = [](int ranks, int nodes) {
    return info(fmt::format("comm 0x5 rank 0 nRanks {} nNodes {} localRanks 2 localRank 0 MNNVL 1", ranks, nodes));
  };
  const std::string four_hosts = rank_lines(4, 1) + kSmall + kLarge;
  EXPECT_EQ(read(counted(4, 2) + four_hosts), kCleanResult);
  EXPECT_EQ(read(counted(4, 2) + counted(3, 3) + four_hosts, "x", {{}, {}, {}, 2, 0}), kCleanResult);
  EXPECT_EQ(read(counted(4, 2) + kHeader + kSmall + kLarge), kCleanResult);
  EXPECT_THAT(read(counted(4, 1) + four_hosts, "x", {{}, {}, {}, 4, 0}), HasSubstr("on one node"));
  EXPECT_THAT(read(counted(8, 2) + four_hosts), HasSubstr("lists 4 ranks, and NCCL counts 8 ranks on 2 nodes"));
}

TEST(Logs, ThatTheSweepStoppedLoseTheirLastRowSilently) {
  EXPECT_EQ(read(kClean + "16777216 4194304 float sum -1\n# railyard stopped the run: lost\n"), kCleanResult);
}

// From 8 B to 8 GiB.
tune::Run run_with(const tuner::Timing& timing) {
  Run run;
  for (std::uint64_t bytes = 8; bytes <= 8ULL << 30; bytes *= 2)
    run.rows.push_back({"", bytes, timing.at(static_cast<double>(bytes)), 0, true, 0, 0, {}});
  return run;
}

// The rows that a run prints until it is stopped.
std::size_t rows_until_lost(const std::vector<Run>& earlier, const Run& run) {
  BestTimes best;
  best.add({earlier, {}, {}, "", ""});
  std::vector<Row> rows;
  while (rows.size() < run.rows.size() && !best.has_clearly_lost(rows)) rows.push_back(run.rows[rows.size()]);
  return rows.size();
}

TEST(Sweep, StopsALoserEarlyButNotForOneDisturbedRow) {
  const tune::Run best = run_with({100, 0.02, 5e-6});
  const tune::Run loser = run_with({50, 0.02, 6e-6});
  EXPECT_EQ(loser.rows[rows_until_lost({best}, loser) - 1].bytes, 512 << 20);
  EXPECT_EQ(rows_until_lost({best, best}, loser), loser.rows.size()) << "a command that repeats its sizes";
  tune::Run disturbed = best;
  disturbed.rows[26].us *= 5;
  EXPECT_EQ(rows_until_lost({best}, disturbed), best.rows.size());
}

TEST(Sweep, NeverStopsARunThatWouldWinLater) {
  test::for_each_seed(test::by_tier(2000, 200), [](std::uint64_t seed) {
    sim::Random random(seed);
    const auto any_run = [&] {
      const auto latency_us = static_cast<double>(random.between(1, 100) * random.between(10, 100));
      const double byte_us = 1e-7 * static_cast<double>(random.between(25, 100));
      return run_with({latency_us, std::sqrt(latency_us * byte_us) * static_cast<double>(random.below(4)), byte_us});
    };
    const tune::Run best = any_run();
    const tune::Run run = any_run();
    for (std::size_t at = rows_until_lost({best}, run); at < run.rows.size(); ++at)
      EXPECT_GT(run.rows[at].us, best.rows[at].us) << run.rows[at].bytes;
  });
}

TEST(Update, KeepsEveryLineOfAProfileButTheTimesThatItReplaces) {
  const std::string head =
      "\xef\xbb\xbf# ours\n\"Version\"=1  # of the format\nproduct = 'p5'\n\n[[pin]]\nchannels=2\n\n";
  const std::string table =
      "[[ Measured ]] # May\ncollective = 'all_reduce'\nalgorithm = 'ring'\nprotocol = 'll' # slow\nnodes = 2\n";
  const std::string times = "ranks = 4\nbytes_and_us = [\n  # noisy\n  [8, 70],\n  ['1k', 80]\n]\n";
  const std::string tail = "\n# June\n" + table + "channels = 1\n" + times;
  tuner::Profile learnt;
  const Series series{
      tuner::Collective::all_reduce, {tuner::Algorithm::ring, tuner::Protocol::ll}, {2, 4}, 0, {{8, 5}}};
  learnt.measured = {series, series};
  learnt.measured[1].job = {4, 4};
  for (const char* line_end : {"", "\r"}) {
    const auto saved = [&](const std::string& text) { return each_line(text, "", line_end); };
    const std::string text = updated_profile(saved(join({head, table, times, tail}, "")), learnt);
    EXPECT_THAT(text,
                AllOf(testing::StartsWith(saved(head.substr(0, head.find('\n')))), HasSubstr("  # of the format"),
                      HasSubstr(saved(head.substr(head.find("product")) + "[[ Measured ]] # May\n# slow\n# noisy")),
                      HasSubstr(saved(tail))));
    const auto profile = tuner::parse_profile(text, "");
    ASSERT_TRUE(profile) << profile.error().text;
    std::vector<double> first_times;
    for (const Series& one : profile->measured) first_times.push_back(one.points[0].us);
    EXPECT_THAT(first_times, ElementsAre(5, 70, 5));
    EXPECT_EQ(updated_profile(text, learnt), text);
  }
}

TEST(Update, AddsToTablesThatAreWrittenAsValues) {
  tuner::Profile learnt;
  learnt.rails = tuner::Rails{25, 1, 1};
  learnt.measured = {{tuner::Collective::reduce, {tuner::Algorithm::ring, tuner::Protocol::ll}, {4, 4}, 0, {{8, 5}}}};
  const std::string text = updated_profile(
      "version = 1\nrails.gbits = 25\nrails.per_rank = 1\nrails.per_node = 1\nmeasured = [  # May\n"
      "{collective='Reduce', algorithm='Ring', protocol='LL', nodes=2, ranks=2, bytes_and_us=[[8, 70]]},\n"
      "]\npin = [{channels = 2}]\n",
      learnt);
  EXPECT_THAT(text, HasSubstr("# May\npin = [{channels = 2}]\n"));
  const auto profile = tuner::parse_profile(text, "");
  ASSERT_TRUE(profile) << profile.error().text;
  ASSERT_EQ(profile->measured.size(), 2);
  EXPECT_EQ(profile->measured[0].points[0].us, 70);
}

TEST(Fit, RecoversACurveAndPredictsAJobThatItNeverSaw) {
  test::for_each_seed(50, [](std::uint64_t seed) {
    sim::Random random(seed);
    const tuner::Profile& start = tuner::generic_profile();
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
        const double us = timing_of(truth, *start.rails, series.job).at(static_cast<double>(bytes));
        series.points.push_back({bytes, us * factor(100 - noise, 100 + noise)});
      }
      return series;
    };
    const tuner::Profile fitted = fit({{times(2, 3), times(8, 3)}, {}, {}}, std::nullopt);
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
    const auto log = read_file(fmt::format("{}/nccl-tests/all_reduce.2x-{}.srun.txt", *folder, product), 1 << 20);
    ASSERT_TRUE(log) << log.error().text;
    const Measurements measurements = *collect({{product, parse_test_log(*log)}}, {{}, {}, {}, 2, 0});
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
