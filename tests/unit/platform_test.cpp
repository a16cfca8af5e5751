#include <gmock/gmock.h>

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
  for (const DevicePlan& device : *plans) devices.push_back(concat(device.name, ":", device.speed_mbps));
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
  const auto safe = safe_protocols({protocols, std::nullopt}, ordering, "some");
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
  EXPECT_EQ(narrowed("allreduce:LL", Ordering::words), "^LL128;allreduce:LL");
  EXPECT_EQ(narrowed("Simple;broadcast:^LL", Ordering::words), "Simple;broadcast:^LL,LL128");
}

TEST(Protocols, RefuseAnUnsafeOneThatIsAskedFor) {
  for (const char* value : {"LL128", "ll128", "Simple,LL128", "Simple;allgather:LL128", "^LL,Simple"}) {
    EXPECT_THAT(narrowed(value, Ordering::words), HasSubstr(concat("NCCL_PROTO=\"", value, "\" asks for LL128")));
  }
  EXPECT_THAT(narrowed("LL", Ordering::none), HasSubstr("use only Simple"));
  EXPECT_THAT(narrowed("^Simple", Ordering::none), HasSubstr("asks for LL or LL128"));
  EXPECT_FALSE(safe_protocols({std::nullopt, "1"}, Ordering::none, "some"));
  EXPECT_TRUE(safe_protocols({std::nullopt, "1"}, Ordering::words, "some"));
}

}  // namespace
}  // namespace railyard::platform
