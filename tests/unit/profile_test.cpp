// Profiles: their files, their hashes, which one a process takes, and the NCCL defaults that go with it.
#include <gmock/gmock.h>

#include <map>

#include "base/environment.hpp"
#include "tuner/builtin.hpp"
#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"
#include "tuner/selection.hpp"
#include "unit/data.hpp"

namespace railyard::tuner {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

std::string hash_or_error(const std::string& text) {
  const auto profile = parse_profile(text, "my.toml");
  return profile ? hash_text(profile_hash(*profile)) : profile.error().text;
}

// Every field of version 1, as `railyard tune fit` writes it. Later releases must read it whole.
TEST(Profiles, OfVersion1AreReadWhole) {
  const std::string text = R"(version = 1

[[pin]]
collective = "AllGather"
min_bytes = 1
max_bytes = 1099511627776
min_nodes = 3
max_nodes = 4
ranks_per_node = 1
algorithm = "PAT"
protocol = "Simple"
channels = 6
chunk_bytes = 65536

[rails]
gbits = 12.5
per_rank = 0.5
per_node = 4

[[model]]
collective = "AllReduce"
algorithm = "Tree"
protocol = "LL128"
base_us = 1.5
hop_us = 2
local_hop_us = 3e-05
ramp = 4
efficiency = 0.30000000000000004
most_gbytes = 1e+06

[[measured]]
collective = "Reduce"
algorithm = "Ring"
protocol = "LL"
nodes = 2
ranks = 3
channels = 4
bytes_and_us = [
  [8, 70.25],
  [17179869184, 66132],
]
)";
  const auto profile = parse_profile(text, "my.toml");
  ASSERT_TRUE(profile) << profile.error().text;
  EXPECT_EQ(profile_text(*profile), text);
}

TEST(Profiles, OfVersion2AreReadWhole) {
  const std::string text = R"(version = 2
product = "p5en"
source = "\u0022Mün\u005Cchen\u0022\u000A"
chosen_by = "Ann"

[[choices]]
collective = "AllReduce"
ranks_per_node = 8
nodes = 4
ranges = [
  [8, "Tree", "LL", 2],
  [16],
  [32, "Ring", "Simple"],
]

[[chunks]]
collective = "AllGather"
algorithm = "PAT"
protocol = "Simple"
ranks_per_node = 1
nodes = 2
ranges = [
  [8],
  [16, 4096],
]
)";
  const auto profile = parse_profile(text, "my.toml");
  ASSERT_TRUE(profile) << profile.error().text;
  EXPECT_EQ(profile_text(*profile), text);
}

TEST(Profiles, HaveOneHashHoweverTheyAreTypedAndAnotherIfTheyDiffer) {
  const std::string hash = hash_or_error("version = 1\n[[pin]]\nmax_bytes = 65536\nalgorithm = \"NVLSTree\"\n");
  EXPECT_EQ(hash.size(), 16);
  EXPECT_EQ(
      hash_or_error("\xef\xbb\xbf# mine\r\nVersion=1\r\n\r\n[[PIN]]\r\n  Algorithm=' nvls_tree'\r\nmax_bytes='64 KiB'"),
      hash);
  EXPECT_NE(hash_or_error("version = 1\n[[pin]]\nmax_bytes = 65537\nalgorithm = \"NVLSTree\"\n"), hash);
}

TEST(Profiles, ThatAreBrokenNameTheFileTheLineAndTheCause) {
  const std::string series = "[[measured]]\ncollective='Reduce'\nalgorithm='Ring'\nprotocol='LL'\nnodes=2\nranks=2\n";
  const std::string choices = "[[choices]]\ncollective='Reduce'\nnodes=2\nranks_per_node=1\n";
  const std::vector<std::tuple<std::string, int, std::string>> cases{
      {"\n[[pin]\n", 3, "expected ']'"},
      {"[[pin]]\nalgoritm = 'Ring'", 3, "\"algoritm\" is not a key here. The nearest one is algorithm"},
      {"[[pins]]\nalgorithm = 'Ring'", 2, "The nearest one is pin"},
      {"[pin]\nalgorithm = 'Ring'", 2, "write [[pin]]"},
      {"[[pin]]\nprotocol = 'LL256'", 3, "protocol must be one of LL, LL128, Simple"},
      {"[[pin]]\nprotocol = 2", 3, "protocol must be one of"},
      {"[[pin]]\nmin_bytes = 9\nmax_bytes = 8", 4, "max_bytes must be a whole number from 9"},
      {"[[pin]]\nmin_bytes = 1.5", 3, "min_bytes must be a whole number"},
      {"[[pin]]\nchannels = 65", 3, "from 1 to 64"},
      {"[[pin]]\nchunk_bytes = 100", 3, "from 2048"},
      {"[[pin]]\nmax_bytes = 8", 2, "this pin chooses nothing"},
      {"[[pin]]\ncollective = 'Broadcast'\nalgorithm = 'Tree'", 2, "no such algorithm and protocol for Broadcast"},
      {choices + "ranges = [[8], [8, 'Ring', 'LL']]", 6, "sizes must rise"},
      {choices + "ranges = [[8, 'Tree', 'LL']]", 6, "NCCL has no Tree LL for Reduce"},
      {choices + "ranges = [[8, 'Ring']]", 6, "a range is expected here"},
      {choices + "ranges = [[8, 'Ring', 'LL', 65]]", 6, "channels must be a whole number from 1 to 64"},
      {choices + "ranges = []\n" + choices + "ranges = []", 7, "the same job"},
      {"source = 1", 2, "source must be text"},
      {"product = 'p9'", 2, "product must be one of p4d"},
      {"[rails]\ngbits = nan", 3, "gbits must be a number"},
      {"[rails]\ngbits = 100", 2, "per_rank is missing"},
      {series + "bytes_and_us = [[8, 1],\n[8, 2]]", 9, "sizes must rise"},
      {series + "bytes_and_us = [[8, -1]]", 8, "a time must be a number"},
      {series + "bytes_and_us = [[8, 1]]\n" + series + "bytes_and_us = [[9, 1]]", 9, "the same run"}};
  for (const auto& [text, line, cause] : cases) {
    EXPECT_THAT(hash_or_error("version = 1\n" + text),
                AllOf(StartsWith(fmt::format("tuner profile my.toml, line {}: ", line)), HasSubstr(cause)));
  }
  EXPECT_THAT(hash_or_error(""), HasSubstr("line 1: a profile starts with version = 2"));
  EXPECT_THAT(hash_or_error("version = 3"), HasSubstr("it has version 3, and this release reads up to 2"));
  EXPECT_THAT(read_profile("/nowhere").error().text, HasSubstr("/nowhere: cannot read it: No such file"));
  EXPECT_THAT(read_profile("/").error().text, HasSubstr("Is a directory"));
  EXPECT_THAT(read_profile("/dev/zero").error().text, HasSubstr("larger than the limit of 4 MiB"));
}

TEST(Profiles, AreBuiltInForEachFamilyAndSurviveTheirOwnText) {
  for (const char* product : {"p4d.24xlarge", "p4de.24xlarge", "p5.48xlarge", "P5E.48XLARGE", "p5en.48xlarge",
                              "p6-b200.48xlarge", "p6-b300.48xlarge", "p6", " p5\r"}) {
    const auto profile = builtin_profile(product);
    ASSERT_TRUE(profile) << product;
    EXPECT_EQ(hash_or_error(profile_text(*profile)), hash_text(profile_hash(*profile)));
  }
  for (const char* product : {"", "p5.4xlarge", "p3dn.24xlarge", "g5.48xlarge"}) EXPECT_FALSE(builtin_profile(product));
  const Profile p4d = *builtin_profile("p4d");
  for (const Curve& curve : p4d.curves) EXPECT_EQ(curve.candidate.protocol, Protocol::simple);
}

Selection selection_on_p5(const std::vector<std::string>& environment) {
  return *select_profile(*read_inputs(environment, "p5.48xlarge"));
}

TEST(Selection, TakesTheMachinesProfileOnlyOnEfa) {
  const std::uint64_t p5 = profile_hash(*builtin_profile("p5"));
  EXPECT_EQ(selection_on_p5({"FI_PROVIDER=efa", "NCCL_NET=Libfabric", "OFI_NCCL_CQ_SIZE=bad"}).hash, p5);
  EXPECT_EQ(selection_on_p5({"OFI_NCCL_FORCE_PRODUCT_NAME=p4d.24xlarge"}).hash, profile_hash(*builtin_profile("p4d")));
  EXPECT_EQ(selection_on_p5({"OFI_NCCL_FORCE_PRODUCT_NAME=p5", "FI_PROVIDER=tcp"}).hash, p5);
  for (const char* variable :
       {"FI_PROVIDER=verbs", "FI_PROVIDER=^efa", "NCCL_NET=Socket", "OFI_NCCL_TUNER_TYPE=internal",
        "NCCL_TUNER_PLUGIN=none", "OFI_NCCL_FORCE_PRODUCT_NAME=g5.48xlarge"}) {
    EXPECT_EQ(selection_on_p5({variable}).hash, 0) << variable;
  }
  EXPECT_FALSE(read_inputs({"OFI_NCCL_TUNER_TYPE=best"}, ""));
}

TEST(Selection, TakesTheOneForTcpOnlyWhereThisPluginCarriesTheTraffic) {
  EXPECT_EQ(selection_on_p5({"FI_PROVIDER=TCP;ofi_rxm"}).hash, tcp_builtin().hash);
  EXPECT_EQ(selection_on_p5({"FI_PROVIDER=tcp", "NCCL_NET=Socket"}).hash, 0);
  EXPECT_EQ(selection_on_p5({"FI_PROVIDER=tcp", "OFI_NCCL_TUNER_TYPE=internal"}).hash, 0);
}

TEST(Selection, HashesTheBuiltInProfileUnderAFileToo) {
  const std::string file = "OFI_NCCL_TUNER_PROFILE=" + test::data_file("version1.toml");
  const Selection on_p5 = selection_on_p5({file});
  EXPECT_THAT(on_p5.source, HasSubstr("version1.toml, over the one built in for \"p5.48xlarge\""));
  EXPECT_NE(selection_on_p5({file, "OFI_NCCL_FORCE_PRODUCT_NAME=p5en"}).hash, on_p5.hash);
  EXPECT_EQ(selection_on_p5({file, "OFI_NCCL_FORCE_PRODUCT_NAME=p5e"}).hash, on_p5.hash);
}

TEST(Selection, LeavesOutTheMachinesProfileWhereNothingComparesRanks) {
  const auto uncompared = [](const std::vector<std::string>& environment) {
    Inputs inputs = *read_inputs(environment, "p5.48xlarge");
    inputs.is_compared = false;
    return *select_profile(inputs);
  };
  const std::uint64_t p5 = find_builtin("p5")->hash;
  const std::string stated = "OFI_NCCL_TUNER_PROFILE_HASH=" + hash_text(p5);
  EXPECT_EQ(uncompared({}).hash, 0);
  EXPECT_THAT(uncompared({}).warning, HasSubstr(stated));
  EXPECT_EQ(uncompared({stated}).hash, p5);
  EXPECT_EQ(uncompared({"OFI_NCCL_FORCE_PRODUCT_NAME=p5"}).hash, p5);
  EXPECT_EQ(uncompared({"OFI_NCCL_FORCE_PRODUCT_NAME=p5"}).warning, "");
}

TEST(Selection, KnowsWhereProtocolsCouldTear) {
  using platform::Ordering;
  EXPECT_EQ(selection_on_p5({}).ordering, Ordering::lines);
  EXPECT_EQ(selection_on_p5({"FI_PROVIDER=tcp;ofi_rxm"}).ordering, Ordering::words);
  EXPECT_EQ(selection_on_p5({"NCCL_NET=socket"}).ordering, Ordering::words);
  EXPECT_EQ(selection_on_p5({"FI_PROVIDER=verbs"}).ordering, Ordering::none);
  EXPECT_EQ(selection_on_p5({"OFI_NCCL_FORCE_PRODUCT_NAME=p4de"}).ordering, Ordering::none);
}

// The two sizes that NCCL ends up with, and then any warnings.
std::string nvls_sizes(std::map<std::string, std::string> variables) {
  const platform::NcclDefaults defaults = *platform::nccl_defaults(
      {"", "", 0, 0, 1, 0, platform::Instance::nvls},
      [&](const char* name) { return variables.contains(name) ? std::optional(variables[name]) : std::nullopt; });
  for (const auto& [name, value] : defaults.variables) EXPECT_TRUE(variables.emplace(name, value).second);
  return fmt::format("{} {} {}", variables["NCCL_NVLS_CHUNKSIZE"], variables["NCCL_NVLSTREE_MAX_CHUNKSIZE"],
                     join(defaults.warnings, " "));
}

TEST(NvlsDefaults, KeepTheSlotAtLeastAsLargeAsTheTreesChunk) {
  const std::string slot = "NCCL_NVLS_CHUNKSIZE";
  const std::string tree = "NCCL_NVLSTREE_MAX_CHUNKSIZE";
  EXPECT_EQ(nvls_sizes({}), "524288 524288 ");
  EXPECT_EQ(nvls_sizes({{slot, "65536"}}), "65536 65536 ");
  EXPECT_EQ(nvls_sizes({{slot, "0x100000"}}), "0x100000 524288 ");
  EXPECT_EQ(nvls_sizes({{tree, "65536"}}), "524288 65536 ");
  EXPECT_EQ(nvls_sizes({{tree, "1048576"}, {"NCCL_BUFFSIZE", "8388608"}}), "1048576 1048576 ");
  EXPECT_EQ(nvls_sizes({{"NCCL_BUFFSIZE", "1048576"}}), "131072 131072 ");
}

TEST(NvlsDefaults, SayWhyWhereTheyCannot) {
  const std::string slot = "NCCL_NVLS_CHUNKSIZE";
  const std::string tree = "NCCL_NVLSTREE_MAX_CHUNKSIZE";
  EXPECT_THAT(nvls_sizes({{tree, "1048576"}}),
              AllOf(StartsWith("524288 1048576 "), HasSubstr("eighth of NCCL_BUFFSIZE")));
  EXPECT_THAT(nvls_sizes({{slot, "4096"}, {tree, "8192"}}), AllOf(StartsWith("4096 8192 "), HasSubstr("is set too")));
  EXPECT_THAT(nvls_sizes({{slot, "512k"}}), AllOf(StartsWith("512k 512 "), HasSubstr("NCCL reads it as 512.")));
}

}  // namespace
}  // namespace railyard::tuner
