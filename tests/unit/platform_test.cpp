#include <gmock/gmock.h>

#include <map>
#include <random>
#include <sstream>

#include "platform/devices.hpp"
#include "platform/protocols.hpp"

namespace railyard::platform {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const std::vector<Nic> kNics = {{"lo", "", 0, true, true},
                                {"eth0", "/sys/devices/a", 25000, true, false},
                                {"eth1", "/sys/devices/b", 100000, true, false},
                                {"docker0", "", 0, true, false}};

// Each device as name:speed, or the error.
std::string plan(const std::vector<std::string>& environment, const std::vector<Nic>& nics = kNics) {
  const auto plans = plan_devices(nics, load_settings(environment).values);
  if (!plans) return plans.error().text;
  std::vector<std::string> devices;
  for (const DevicePlan& device : *plans) devices.push_back(fmt::format("{}:{}", device.name, device.speed_mbps));
  return join(devices, " ");
}

TEST(Devices, AreTheInterfacesThatAreNotExcludedOrElseLoopback) {
  EXPECT_EQ(plan({}), "eth0:25000 eth1:100000");
  EXPECT_EQ(plan({"OFI_NCCL_EXCLUDE_TCP_IF=lo, ETH0"}), "eth1:100000 docker0:10000");
  EXPECT_EQ(plan({}, {kNics[0], kNics[3]}), "lo:10000");
  EXPECT_THAT(plan({}, {kNics[3]}), HasSubstr("leaves none of docker0"));
}

TEST(Devices, AddTheSpeedsOfDistinctRailsAndHaveDistinctNames) {
  EXPECT_EQ(plan({"OFI_NCCL_DEVICES=eth0+eth1"}), "eth0+eth1:125000");
  EXPECT_EQ(plan({"OFI_NCCL_DEVICES= ETH1 + eth1 , lo,lo"}), "eth1+eth1:100000 lo:10000 lo.2:10000");
  EXPECT_EQ(plan({"OFI_NCCL_DEVICES=eth0", "OFI_NCCL_NIC_DUP_CONNS=2"}), "eth0:25000 eth0.2:25000");
}

TEST(Devices, TakeAForcedNumberOfRails) {
  EXPECT_EQ(plan({"OFI_NCCL_DEVICES=eth0+eth1", "OFI_NCCL_FORCE_NUM_RAILS=1"}), "eth0:25000");
  EXPECT_EQ(plan({"OFI_NCCL_DEVICES=eth0+eth1", "OFI_NCCL_FORCE_NUM_RAILS=4"}), "eth0+eth1+eth0+eth1:125000");
  EXPECT_THAT(plan({"OFI_NCCL_DEVICES=eth0+eth1", "OFI_NCCL_FORCE_NUM_RAILS=3"}), HasSubstr("not a multiple"));
}

TEST(Devices, RefuseABadListWithTheRemedy) {
  EXPECT_THAT(plan({"OFI_NCCL_DEVICES=eth0+eth7"}),
              AllOf(HasSubstr("unknown device \"eth7\""), HasSubstr("lo, eth0, eth1, docker0")));
  EXPECT_THAT(plan({"OFI_NCCL_DEVICES=eth0,"}), HasSubstr("empty name"));
  EXPECT_THAT(plan({"OFI_NCCL_DEVICES=lo+lo+lo+lo+lo"}), HasSubstr("5 rails. The most is 4"));
}

TEST(Providers, AreListedAsLibfabricReadsThem) {
  for (const char* list : {"", "efa", "EFA", "tcp,efa", "^tcp", "^ efa"}) EXPECT_TRUE(may_be_efa(list)) << list;
  for (const char* list : {"tcp", "^efa", "^tcp,EFA", "efa\r", "tcp, efa", "efa-direct"})
    EXPECT_FALSE(may_be_efa(list)) << list;
}

// What NCCL_PROTO becomes, or the error.
std::string narrowed(const std::optional<std::string>& protocols, Ordering ordering) {
  const auto safe = safe_protocols(protocols, ordering, "some");
  return safe ? safe->value_or("unchanged") : safe.error().text;
}

TEST(Protocols, LoseOnlyThoseThatAreUnsafe) {
  EXPECT_EQ(narrowed(std::nullopt, Ordering::none), "^LL,LL128");
  EXPECT_EQ(narrowed(std::nullopt, Ordering::words), "^LL128");
  EXPECT_EQ(narrowed(std::nullopt, Ordering::lines), "unchanged");
  EXPECT_EQ(narrowed("", Ordering::words), "^LL128");
  EXPECT_EQ(narrowed("^LL", Ordering::words), "^LL,LL128");
  EXPECT_EQ(narrowed("ll,simple", Ordering::words), "unchanged");
  EXPECT_EQ(narrowed("^ll128", Ordering::words), "unchanged");
}

TEST(Protocols, AreNarrowedInEveryEntryAndForCollectivesThatNoEntryNames) {
  EXPECT_EQ(narrowed("allreduce:LL", Ordering::words), "LL,Simple;allreduce:LL");
  EXPECT_EQ(narrowed("Simple;broadcast:^LL", Ordering::words), "Simple;broadcast:Simple");
}

TEST(Protocols, RefuseAnUnsafeOneThatIsAskedFor) {
  for (const char* value : {"LL128", "ll128", "Simple,LL128", "Simple;allgather:LL128", "^LL,Simple"}) {
    EXPECT_THAT(narrowed(value, Ordering::words), HasSubstr(fmt::format("NCCL_PROTO=\"{}\" asks for LL128", value)));
  }
  EXPECT_THAT(narrowed("LL", Ordering::none), HasSubstr("use only Simple"));
  EXPECT_THAT(narrowed("^Simple", Ordering::none), HasSubstr("asks for LL or LL128"));
}

// Whether a list enables the protocol for NCCL, which trims nothing and, before 2.24, knows only commas.
bool nccl_enables(const std::string& list, const std::string& protocol) {
  const bool negated = list.starts_with('^');
  return (upper("," + list.substr(negated ? 1 : 0) + ",").find("," + protocol + ",") != std::string::npos) != negated;
}

TEST(Protocols, AreSafeOnEveryReleaseHoweverTheyAreSpelt) {
  const std::vector<std::string> parts{"^",  "^",  ",",  ",",     ";",      ":",         " ",
                                       "\r", "\"", "LL", "ll128", "Simple", "allreduce:"};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int tries = 0; tries < 5000; ++tries) {
    std::string given;
    for (auto count = random() % 9; count > 0; --count) given += parts[random() % parts.size()];
    const auto result = safe_protocols(given, Ordering::none, "some");
    if (!result) continue;
    const std::string safe = result->value_or(given);
    std::vector<std::string> lists{safe};
    std::istringstream entries(safe);
    for (std::string entry; std::getline(entries, entry, ';');) lists.push_back(entry.substr(entry.find(':') + 1));
    for (const std::string& list : lists)
      ASSERT_FALSE(nccl_enables(list, "LL") || nccl_enables(list, "LL128")) << given << " became " << safe;
    ASSERT_EQ(narrowed(safe, Ordering::none), "unchanged") << given << " became " << safe;
  }
}

Lookup variables(const std::map<std::string, std::string>& values) {
  return [=](const char* name) { return values.contains(name) ? std::optional(values.at(name)) : std::nullopt; };
}

TEST(NcclVariables, GiveSendsLlBuffersAsNcclReadsThem) {
  for (const char* off : {"0", "false", " 0\r", "0x0"})
    EXPECT_FALSE(check_sends_avoid_ll(variables({{"NCCL_NET_SHARED_BUFFERS", off}}), "some")) << off;
  for (const char* on : {"", "1", "-2"})
    EXPECT_TRUE(check_sends_avoid_ll(variables({{"NCCL_NET_SHARED_BUFFERS", on}}), "some")) << on;
  EXPECT_FALSE(check_sends_avoid_ll(variables({{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "1 "}}), "some"));
  EXPECT_TRUE(check_sends_avoid_ll(variables({{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "0"}}), "some"));
}

TEST(NcclVariables, KeepTheChunksOfSendsWithinTheirSlots) {
  const auto verdict = [](const std::map<std::string, std::string>& values, int release = 22809) {
    const Status status = check_send_chunks(variables(values), release);
    return status ? "fits" : status.error().text;
  };
  const auto chunk = [](const char* bytes) {
    return std::pair<const std::string, std::string>("NCCL_CHUNK_SIZE", bytes);
  };
  EXPECT_EQ(verdict({chunk("131072")}), "fits");
  EXPECT_THAT(verdict({chunk("131073")}), HasSubstr("above 131072, which is NCCL_P2P_NET_CHUNKSIZE"));
  EXPECT_THAT(verdict({chunk("131072"), {"NCCL_BUFFSIZE", "524288"}}), HasSubstr("an eighth of NCCL_BUFFSIZE"));
  EXPECT_THAT(verdict({chunk("131072"), {"NCCL_P2P_NVL_CHUNKSIZE", "65536"}}), HasSubstr("NCCL_P2P_NVL_CHUNKSIZE"));
  EXPECT_THAT(verdict({chunk("131072"), {"NCCL_P2P_LL_THRESHOLD", "65536"}}), HasSubstr("NCCL_LL_BUFFSIZE"));
  EXPECT_THAT(verdict({chunk("-1")}), HasSubstr("no size"));
  EXPECT_EQ(verdict({{"NCCL_P2P_NET_CHUNKSIZE", "1048576"}}), "fits");
  EXPECT_THAT(verdict({{"NCCL_P2P_NET_CHUNKSIZE", "1048576"}}, 21806), HasSubstr("above 524288"));
}

TEST(NcclVariables, AreComparedByWhatTheyMean) {
  const auto protocols = [](const char* value) { return communicator_choices(variables({{"NCCL_PROTO", value}})); };
  EXPECT_EQ(protocols("^ll128;allreduce:simple;reduce:simple,ll"), "NCCL_PROTO=LL,Simple;AllReduce:Simple\n");
  EXPECT_NE(protocols("allreduce:simple"), protocols("ll,ll128,simple;allreduce:simple"));
  EXPECT_NE(protocols("^LL, LL128"), protocols("^LL,LL128"));
  EXPECT_EQ(process_choices(variables({{"NCCL_BUFFSIZE", "4194304"}, {"NCCL_NTHREADS", "0x100"}})),
            "NCCL_NTHREADS=256\n");
}

TEST(NcclVariables, WarnOfEachSizeThatNcclMisreads) {
  const auto warnings = [](const std::string& name, const std::string& value) {
    const auto defaults =
        nccl_defaults({}, [&](const char* asked) { return asked == name ? std::optional(value) : std::nullopt; });
    return join(defaults->warnings, "\n");
  };
  for (const char* name : {"NCCL_P2P_LL_THRESHOLD", "NCCL_LL_BUFFSIZE", "NCCL_P2P_NVL_CHUNKSIZE", "NCCL_BUFFSIZE"}) {
    for (const auto& [value, read] :
         {std::pair{"4k", 4}, {"4,096", 4}, {"1e6", 1}, {"0100", 64}, {" ", 0}, {"\"64\"", 0}})
      EXPECT_THAT(warnings(name, value), HasSubstr(fmt::format("NCCL reads it as {}.", read))) << name << "=" << value;
    for (const char* value : {"", "0", "4096", " 4096\r", "+4096", "0x1000", "-2"})
      EXPECT_EQ(warnings(name, value), "");
  }
}

}  // namespace
}  // namespace railyard::platform
