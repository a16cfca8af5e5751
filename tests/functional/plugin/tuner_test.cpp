// The tuner through its tables, with no help from the net half.
#include "support/tuner.hpp"

#include <unistd.h>

#include <cfloat>
#include <fstream>

#include "fixture.hpp"
#include "platform/protocols.hpp"
#include "sim/network.hpp"
#include "support/seeds.hpp"
#include "support/usage.hpp"
#include "tuner/selection.hpp"

namespace railyard::test {
namespace {

constexpr int kAllReduce = 4;
constexpr int kAllGather = 2;
enum Cell {
  tree_ll = 0,
  tree_ll128 = 1,
  tree_simple = 2,
  ring_ll = 3,
  ring_ll128 = 4,
  ring_simple = 5,
  nvls_tree = 17,
  pat = 20
};

class ProfileFile {
 public:
  // Its hash is stated, as an earlier test may have started the network and stopped it again.
  explicit ProfileFile(const std::string& text, bool states_hash = true) {
    std::ofstream(path) << text;
    if (states_hash) stated_.emplace("OFI_NCCL_TUNER_PROFILE_HASH", hash().c_str());
  }
  ProfileFile(const ProfileFile&) = delete;
  ProfileFile& operator=(const ProfileFile&) = delete;
  ~ProfileFile() { std::remove(path.c_str()); }

  static std::string hash() {
    auto inputs = tuner::read_inputs(environment::entries(), "");
    inputs->stated_hash.clear();
    const auto selection = tuner::select_profile(*inputs);
    return selection ? hash_text(selection->hash) : "";
  }

  const std::string path = fmt::format("{}railyard-{}.toml", testing::TempDir(), getpid());

 private:
  Variable variable_{"OFI_NCCL_TUNER_PROFILE", path.c_str()};
  std::optional<Variable> stated_;
};

// No libfabric call is made under this, so the provider can be whatever the test is about.
struct Platform {
  explicit Platform(const char* name, const char* provider = nullptr)
      : product("OFI_NCCL_FORCE_PRODUCT_NAME", name), network("FI_PROVIDER", provider) {}

  Variable product;
  Variable network;
  Variable protocols{"NCCL_PROTO", nullptr};
};

void ignore(nccl::LogLevel, unsigned long, const char*, int, const char*, ...) {}

CostTable table_choosing(Cell choice) {
  CostTable table;
  table.fill(nccl::kRuledOut);
  for (const int cell : {0, 1, 2, 3, 4, 5, 17}) table[cell] = cell == choice ? 500 : 1000;
  return table;
}

int cell_for(const Tuner& tuner, std::size_t bytes, Cell nccls) {
  CostTable table = table_choosing(nccls);
  return tuner.ask({kAllReduce, bytes}, table).cell;
}

class TunerAbi : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Tuning, TunerAbi, testing::Range(1, 7));

// `safe_protocols` has a bit for each.
CostTable without_unsafe(CostTable table, int safe_protocols) {
  for (std::size_t cell = 0; cell < table.size(); ++cell) {
    if ((safe_protocols >> cell % kProtocols & 1) == 0 && table[cell] >= 0) table[cell] = nccl::kNeverChosen;
  }
  return table;
}

void check_answer(int abi, const TunerQuery& query, const CostTable& before, const CostTable& after,
                  const TunerAnswer& answer) {
  EXPECT_EQ(answer.result, Result::success);
  EXPECT_TRUE(answer.channels >= 0 && answer.channels <= 64);
  for (std::size_t cell = 0; cell < before.size(); ++cell)
    EXPECT_TRUE(before[cell] < 0 ? after[cell] == before[cell] : after[cell] >= 0);
  if (abi >= 3 || answer.cell < 0) return;
  // These releases take the answer unchecked. They have no PAT, and LL128 only where the hardware allows.
  const bool is_ring = answer.cell == ring_ll || answer.cell == ring_simple;
  const bool is_tree =
      answer.cell == tree_ll || answer.cell == tree_simple || (answer.cell == nvls_tree && before[nvls_tree] >= 0);
  EXPECT_TRUE(is_ring || (is_tree && query.collective == kAllReduce)) << answer.cell;
}

TEST_P(TunerAbi, AnswersAnyQuerySafelyAndAlikeOnEveryRank) {
  std::size_t overrides = 0;
  for_each_seed(150, [&](std::uint64_t seed) {
    sim::Random random(seed);
    const std::string product =
        random.one_of({"p4d", "p4de", "p5", "p5e", "p5en", "p6-b200", "p6-b300", "g5.48xlarge"});
    const char* provider = random.one_of<const char*>({nullptr, "efa", "tcp"});
    const Platform platform(product.c_str(), provider);
    const auto ranks = random.one_of<std::size_t>({1, 2, 16, 100000, random.between(1, 64), random.between(1, 100000)});
    const auto nodes = random.one_of<std::size_t>({1, ranks, (ranks + 7) / 8, random.between(1, ranks)});
    const Tuner one(GetParam(), nodes, ranks, ignore);
    const Tuner other(GetParam(), nodes, ranks, ignore);
    ASSERT_EQ(one.started, Result::success);
    const int safe_protocols = provider != nullptr && provider[0] == 't' ? 0b101
                               : product[0] == 'g' || product[1] == '4'  ? 0b100
                                                                         : 0b111;

    for (int queries = 0; queries < 40; ++queries) {
      const auto bytes = random.one_of<std::size_t>({0, 1ULL << 40, random.below(1ULL << random.below(41))});
      TunerQuery query{static_cast<int>(random.below(7)) - 1, bytes, random.one_of({0, 1, 1, 9, INT_MAX})};
      CostTable before;
      for (float& cell : before)
        cell = random.percent(40) ? nccl::kRuledOut : static_cast<float>(random.below(50) * 20);
      std::array tables{before, before};
      const TunerAnswer answer = one.ask(query, tables[0]);
      query.is_registered = true;
      EXPECT_TRUE(other.ask(query, tables[1]) == answer);
      if (GetParam() >= 3 && nodes > 1) before = without_unsafe(before, safe_protocols);
      check_answer(GetParam(), query, before, tables[0], answer);
      if (tables[0] == before && (GetParam() >= 3 || answer.cell < 0)) continue;
      ++overrides;
      EXPECT_TRUE(nodes > 1 && product[0] == 'p') << "there is no evidence";
      EXPECT_NE(safe_protocols >> answer.cell % kProtocols & 1, 0) << "it is unsafe";
    }
  });
  EXPECT_TRUE(GetParam() == 1 ? overrides == 0 : overrides > 50 || environment::get("RAILYARD_SEED"));
}

TEST_P(TunerAbi, FollowsAPinAndAllocatesNothing) {
  const Platform platform("p5");
  const ProfileFile file("version = 1\n[[pin]]\nmax_bytes = 64\nalgorithm = 'Ring'\nprotocol = 'Simple'\nchannels = 2");
  const Tuner tuner(GetParam(), 4, 32, ignore);
  CostTable table = table_choosing(tree_ll);
  const std::size_t allocations = allocations_so_far();
  const TunerAnswer answer = tuner.ask({kAllReduce, 64}, table);
  EXPECT_EQ(allocations_so_far(), allocations);
  EXPECT_TRUE(answer ==
              (GetParam() == 1 ? TunerAnswer{Result::success, -1, 0} : TunerAnswer{Result::success, ring_simple, 2}));
}

TEST_P(TunerAbi, FailsInitAloudForABrokenProfile) {
  const ProfileFile file("version = 1\n\n[[pin]]\nprotocol = 'fast'");
  testing::internal::CaptureStderr();
  EXPECT_EQ(Tuner(GetParam(), 2, 16, record_log).started, Result::invalid_usage);
  const auto names_all = HasSubstr(file.path + ", line 4: protocol must be one of");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), names_all);
  EXPECT_THAT(take_log(), names_all);
}

TEST(Tuning, LogsTheHashEachCostAndTheChoiceWithItsEvidence) {
  const Platform platform("p5en.48xlarge");
  take_log();
  const Tuner tuner(5, 2, 16, record_log);
  EXPECT_THAT(take_log(), testing::ContainsRegex("16 ranks on 2 nodes, profile [0-9a-f]{16} .built in for"));
  cell_for(tuner, 8, ring_simple);
  EXPECT_THAT(
      take_log(),
      AllOf(testing::ContainsRegex("TRACE [^\n]*AllReduce 8 B costs.* Tree LL [0-9].*Ring Simple [0-9].*PAT Simple -1"),
            testing::ContainsRegex("INFO [^\n]*AllReduce 8 B: Tree LL, predicted [0-9.]+ us .modelled")));
  cell_for(Tuner(5, 4, 32, record_log), 8, ring_simple);
  EXPECT_THAT(take_log(), testing::ContainsRegex("AllReduce 8 B: Tree LL, predicted [0-9.]+ us .AWS's choice."));
  const Tuner one_node(5, 1, 8, record_log);
  cell_for(one_node, 8, ring_simple);
  EXPECT_THAT(take_log(), HasSubstr("AllReduce 8 B: Ring Simple, predicted 500.0 us (left to NCCL"));
}

TEST(Tuning, ReadsItsProfileOnceForAllCommunicators) {
  const Platform platform("p5");
  const ProfileFile file("version = 1\n[[pin]]\nalgorithm = 'Ring'\nprotocol = 'Simple'");
  const Tuner first(6, 2, 16, ignore);
  std::remove(file.path.c_str());
  for (std::size_t nodes = 2; nodes < 300; ++nodes)
    EXPECT_EQ(cell_for(Tuner(6, nodes, 8 * nodes, ignore), 8, tree_ll), ring_simple);
}

TEST(Tuning, KeepsCommunicatorsOfDifferentSizesApart) {
  const Platform platform("p5");
  const Tuner small(6, 4, 32, ignore);
  const Tuner large(6, 64, 512, ignore);
  EXPECT_EQ(cell_for(small, 16ULL << 30, tree_ll), ring_simple);
  EXPECT_EQ(cell_for(large, 16ULL << 30, tree_ll), nvls_tree);
}

TEST(Tuning, Version1AnswersAlikeWhateverOtherCommunicatorsARankHas) {
  const Platform platform("p5");
  const Tuner shared(1, 2, 16, ignore);
  const int alone = cell_for(shared, 16ULL << 30, tree_ll);
  const Tuner of_this_rank(1, 1, 8, ignore);
  EXPECT_EQ(cell_for(shared, 16ULL << 30, tree_ll), alone);
}

TEST(Tuning, Version2LeavesLl128ToNcclAndTakesItOnlyIfEnabled) {
  const Platform platform("p5en");
  const Tuner tuner(2, 4, 32, ignore);
  for (std::size_t bytes = 256 << 10; bytes <= 256 << 20; bytes *= 2)
    EXPECT_EQ(cell_for(tuner, bytes, tree_ll), -1) << bytes;
  EXPECT_EQ(cell_for(tuner, 1 << 30, tree_ll), ring_simple);
  const Variable protocols("NCCL_PROTO", "LL,LL128,Simple");
  EXPECT_EQ(cell_for(Tuner(2, 4, 32, ignore), 1 << 20, tree_ll), tree_ll128);
}

// NCCL 2.32 takes the last of the lowest costs among the cells that it offered, even if that is negative.
int cell_of_nccl_2_32(const Tuner& tuner, const TunerQuery& query, const CostTable& offered) {
  CostTable table = offered;
  tuner.ask(query, table);
  int best = -1;
  for (int cell = 0; cell < std::ssize(table); ++cell) {
    if (offered[cell] >= 0 && table[cell] < FLT_MAX && (best < 0 || table[cell] <= table[best])) best = cell;
  }
  return best;
}

TEST(Tuning, NeverTakesPatWhereNccl232OnlyOffersItOnRequest) {
  const Platform platform("p5en");
  CostTable table;
  table.fill(nccl::kRuledOut);
  for (const int cell : {ring_ll, ring_ll128, ring_simple}) table[cell] = 1000;
  table[pat] = FLT_MAX / 2;
  for (const auto& [nodes, ranks] : {std::pair{2, 4}, {16, 32}, {64, 256}, {64, 512}, {512, 4096}}) {
    const Tuner tuner(6, nodes, ranks, ignore);
    for (std::size_t bytes = 1024; bytes < 1 << 30; bytes *= 16)
      EXPECT_NE(cell_of_nccl_2_32(tuner, {kAllGather, bytes}, table), pat) << ranks << " ranks, " << bytes;
  }
}

TEST(Tuning, RulesOutAndChoosesInAWayThatNccl232Follows) {
  const Platform platform("p4d");
  const CostTable table = table_choosing(ring_ll128);
  EXPECT_EQ(cell_of_nccl_2_32(Tuner(6, 2, 16, ignore), {kAllReduce, 8}, table) % kProtocols, 2);
  const ProfileFile file("version = 1\n[[pin]]\nalgorithm = 'Tree'");
  EXPECT_EQ(cell_of_nccl_2_32(Tuner(6, 2, 16, ignore), {kAllReduce, 8}, table), tree_simple);
}

TEST(Tuning, LaysAFileOverTheBuiltInProfile) {
  const Platform platform("p6-b200");
  const ProfileFile file("version = 1\n[[pin]]\ncollective = 'AllReduce'\nalgorithm = 'Ring'\nprotocol = 'Simple'");
  const Tuner tuner(6, 8, 8, ignore);
  EXPECT_EQ(cell_for(tuner, 8, tree_ll), ring_simple);
  CostTable table = table_choosing(ring_ll);
  table[pat] = 1000;
  EXPECT_TRUE(tuner.ask({kAllGather, 1 << 20}, table) == (TunerAnswer{Result::success, pat, 2}));
}

TEST(Tuning, UsesAFileBesideAnotherNetworkOnlyByItsHash) {
  const Platform platform("p5");
  const ProfileFile file("version = 1\n[[pin]]\nalgorithm = 'Ring'\nprotocol = 'Simple'", false);
  for (const auto& [name, value] : {std::pair{"NCCL_NET", "IB"}, {"NCCL_TUNER_PLUGIN", "railyard"}}) {
    const Variable network(name, value);
    EXPECT_EQ(cell_for(Tuner(6, 4, 32, ignore), 8, tree_ll), tree_ll128) << name;
    const Variable stated("OFI_NCCL_TUNER_PROFILE_HASH", upper(ProfileFile::hash()).c_str());
    EXPECT_EQ(cell_for(Tuner(6, 4, 32, ignore), 8, tree_ll), ring_simple) << name;
  }
  const Variable stated("OFI_NCCL_TUNER_PROFILE_HASH", "0123456789abcdef");
  EXPECT_THAT(stderr_of([] { EXPECT_EQ(Tuner(6, 4, 32, ignore).started, Result::invalid_usage); }),
              HasSubstr("but this host has the tuner profile " + ProfileFile::hash()));
}

TEST(Tuning, ObeysNcclsVariablesWhereThereIsNoTable) {
  const Platform platform("p5");
  const ProfileFile file("version = 1\n[[pin]]\nprotocol = 'LL'");
  const Variable algorithms("NCCL_ALGO", "^nvlstree,Tree");
  const Variable protocols("NCCL_PROTO", "ll");
  EXPECT_EQ(cell_for(Tuner(2, 64, 512, ignore), 8, tree_ll), ring_ll);
  const Variable others("NCCL_PROTO", "simple");
  EXPECT_EQ(cell_for(Tuner(2, 64, 512, ignore), 8, tree_ll), -1);
}

TEST(Tuning, KeepsAPinnedChunkWithinTheNvlsSlot) {
  const Platform platform("p5");
  const ProfileFile file("version = 1\n[[pin]]\nmin_bytes = '1m'\nchunk_bytes = '1m'");
  const Variable slot("NCCL_NVLS_CHUNKSIZE", "262144");
  const Tuner tuner(6, 2, 16, ignore);
  EXPECT_EQ(tuner.chunk({kAllReduce, 1 << 20}, tree_simple, 4096), 1 << 20);
  EXPECT_EQ(tuner.chunk({kAllReduce, 1 << 20}, nvls_tree, 4096), 262144);
  EXPECT_EQ(tuner.chunk({kAllReduce, 1000}, nvls_tree, 4096), 4096);
}

TEST(Tuning, MatchesAPinnedChunkWithTheWholeOperation) {
  const Platform platform("p5");
  const ProfileFile file("version = 1\n[[pin]]\nmin_bytes = '8m'\nmax_bytes = '16m'\nchunk_bytes = '64k'");
  const Tuner tuner(6, 2, 16, ignore);
  const auto chunk_on_16_channels = [&](std::size_t bytes) {
    return tuner.chunk({kAllReduce, bytes / 16}, cell_for(tuner, bytes, ring_simple), 4096);
  };
  EXPECT_EQ(chunk_on_16_channels(128 << 20), 4096);
  EXPECT_EQ(chunk_on_16_channels(8 << 20), 64 << 10);
  EXPECT_EQ(chunk_on_16_channels(4 << 20), 4096);
}

TEST(Tuning, GivesTheChunkSizesOfAwsOnP5en) {
  const Platform platform("p5en");
  const Tuner tuner(6, 8, 8, ignore);
  const std::size_t allocations = allocations_so_far();
  const std::array chunks{tuner.chunk({kAllReduce, 1 << 20}, tree_ll128, 4096),
                          tuner.chunk({kAllGather, 3 << 20}, pat, 4096),
                          tuner.chunk({kAllReduce, 1 << 20}, ring_ll128, 4096)};
  EXPECT_EQ(allocations_so_far(), allocations);
  EXPECT_THAT(chunks, testing::ElementsAre(144000, 262144, 4096));
}

TEST(Tuning, WorksAfterTheNetHalfHasFailedButTrustsNoFile) {
  const Platform platform("p5en", "tcp");
  const ProfileFile file("version = 1\n[[pin]]\nalgorithm = 'Ring'\nprotocol = 'Simple'", false);
  const Variable bad("OFI_NCCL_CQ_SIZE", "many");
  testing::internal::CaptureStderr();
  EXPECT_NE(Net::load()->init(), Result::success);
  testing::internal::GetCapturedStderr();
  EXPECT_EQ(cell_for(Tuner(4, 2, 16, ignore), 8, ring_simple), tree_ll);
}

TEST(Tuning, RulesOutWhatTheNicCannotOrderWhateverTheProfile) {
  const Variable off("OFI_NCCL_TUNER_TYPE", "INTERNAL");
  with_net([](Scope&, Net&) {
    const bool has_ll128 = platform::enables(environment::get("NCCL_PROTO"), "", "LL128").value_or(true);
    const Platform platform("p5");  // Its name alone promises every order.
    EXPECT_EQ(cell_for(Tuner(6, 2, 16, ignore), 8, ring_ll128) == ring_ll128, has_ll128);
    EXPECT_EQ(cell_for(Tuner(6, 1, 8, ignore), 8, ring_ll128), ring_ll128);
  });
}

TEST(Tuning, SaysWhyItRulesOutAProtocolThatIsAskedFor) {
  const Platform platform("p5");
  const Variable network("NCCL_NET", "Socket");
  const Variable protocols("NCCL_PROTO", "LL128");
  EXPECT_THAT(stderr_of([] { const Tuner tuner(6, 2, 16, ignore); }), HasSubstr("rules out LL128"));
  EXPECT_EQ(stderr_of([] { const Tuner tuner(6, 1, 8, ignore); }), "");
}

TEST(Tuning, TheNetHalfSetsBothNvlsSizes) {
  const Variable product("OFI_NCCL_FORCE_PRODUCT_NAME", "p5en.48xlarge");
  const Variable slot("NCCL_NVLS_CHUNKSIZE", nullptr);
  const Variable tree("NCCL_NVLSTREE_MAX_CHUNKSIZE", nullptr);
  with_net([](Scope&, Net&) {});
  EXPECT_EQ(environment::get("NCCL_NVLS_CHUNKSIZE"), "524288");
  EXPECT_EQ(environment::get("NCCL_NVLSTREE_MAX_CHUNKSIZE"), "524288");
}

TEST(Tuning, RanksWithDifferentProfilesFailToConnectAndNameBoth) {
  Child peer([](const Channel& channel) {
    const Variable product("OFI_NCCL_FORCE_PRODUCT_NAME", "p4d");
    with_net([&](Scope& scope, Net& net) {
      Accepting accepting(scope, net, 0);
      channel.put(accepting.handle);
      const std::string failure = failure_of([&] { drive("accepting", accepting); });
      if (failure.find(fmt::format("(pid {}) has none", getppid())) == std::string::npos)
        throw std::runtime_error(failure);
    });
  });
  const Variable off("OFI_NCCL_TUNER_TYPE", "INTERNAL");
  with_net([&](Scope& scope, Net& net) {
    Connecting connecting{scope, 0, {}, {&net}};
    peer.channel.get(connecting.handle);
    EXPECT_THAT(failure_of([&] { drive("connecting", connecting); }),
                AllOf(HasSubstr(returned(Result::invalid_usage)),
                      testing::ContainsRegex(fmt::format(
                          "pid {}. has the tuner profile none and .*pid [0-9]+. has [0-9a-f]{{16}}", getpid()))));
  });
  EXPECT_EQ(peer.wait(), 0);
}

}  // namespace
}  // namespace railyard::test
