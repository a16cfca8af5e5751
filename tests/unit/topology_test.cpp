// Grouping and NCCL's topology, on softefa's machines and on dumps of real ones.
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "base/environment.hpp"
#include "platform/grouping.hpp"
#include "platform/nccl_topology.hpp"
#include "softefa/device/model.hpp"

namespace railyard::platform {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Host {
  Host(const std::string& product, const std::string& file) {
    site.product = product;
    site.machine = *read_machine(file);
    for (const PciNode& node : site.machine.nodes) {
      if (node.is_efa()) nics.push_back({node.address, "", 100000, false, false, node.address, node.device & 0xf});
    }
    site.instance = describe_instance(product, nics[0].efa_generation);
    std::ranges::reverse(nics);  // A provider may list them in any order.
  }

  std::vector<DevicePlan> plan() const { return *plan_devices(nics, load_settings({}).values, site); }

  // The rails of each device.
  std::string shape() const {
    std::string text;
    for (const DevicePlan& device : plan()) text += fmt::format("{}", device.rails.size());
    return text;
  }

  // Whether each device is all under one root complex with a GPU, and every GPU there has its share of devices.
  bool serves_each_gpu(std::size_t gpus_for_a_device) const {
    const auto root_of = [&](std::size_t node) {
      while (site.machine.nodes[node].parent != PciNode::kNone) node = site.machine.nodes[node].parent;
      return node;
    };
    std::map<std::size_t, std::size_t> served;
    for (const DevicePlan& device : plan()) {
      std::set<std::size_t> roots;
      for (const std::size_t nic : device.rails) roots.insert(root_of(site.machine.find(nics[nic].pci_address)));
      served[roots.size() == 1 ? *roots.begin() : PciNode::kNone] += gpus_for_a_device;
    }
    return std::ranges::all_of(
        served, [&](const auto& root) { return site.machine.gpus_under(root.first).size() == root.second; });
  }

  void remove_gpus(std::size_t count) {
    for (PciNode& node : site.machine.nodes) {
      if (node.is_gpu() && count-- == 0) return;
      if (node.is_gpu()) node.vendor = 0;
    }
  }

  std::string topology() const { return nccl_topology(site.machine, nics, plan(), 0xabc); }

  Site site;
  std::vector<Nic> nics;
};

Host from_xml(const std::string& product, const std::string& xml) {
  const std::string file = fmt::format("{}railyard-{}.xml", testing::TempDir(), getpid());
  std::ofstream(file) << xml;
  Host host(product, file);
  std::remove(file.c_str());
  return host;
}

Host made_up(const std::string& product) {
  return from_xml(product, softefa::topology_of(softefa::model_named(product)));
}

void check_the_four(const std::function<Host(const std::string&)>& host_of) {
  for (const auto& [product, shape, gpus, without_first_nic] : {std::tuple{"p5", "44444444", 1, "34444444"},
                                                                {"p5en", "22222222", 1, "21222222"},
                                                                {"p6-b200", "11111111", 1, "1111111"},
                                                                {"p4d", "1111", 2, "111"}}) {
    SCOPED_TRACE(product);
    Host host = host_of(product);
    EXPECT_EQ(host.shape(), shape);
    EXPECT_TRUE(host.serves_each_gpu(gpus));
    EXPECT_THAT(hardware_warnings(host.nics, host.site), IsEmpty());
    EXPECT_EQ(host.topology().empty(), product == std::string("p6-b200"));

    Host unnamed = host;
    unnamed.site.instance = describe_instance(unnamed.site.product = "", host.nics[0].efa_generation);
    EXPECT_EQ(unnamed.shape(), shape);
    EXPECT_THAT(hardware_warnings(unnamed.nics, unnamed.site), ElementsAre(HasSubstr("OFI_NCCL_FORCE_PRODUCT_NAME")));
    for (const std::size_t gone : {1, 2, 5}) {
      host.remove_gpus(gone);
      EXPECT_EQ(host.shape(), shape);
    }
    EXPECT_THAT(hardware_warnings(host.nics, host.site), ElementsAre(HasSubstr("shows no GPU")));

    host = host_of(product);
    const std::size_t all = host.nics.size();
    host.nics.pop_back();
    EXPECT_EQ(host.shape(), without_first_nic);
    host.nics.resize(all / 4);
    EXPECT_EQ(host.shape(), std::string(shape).substr(0, std::strlen(shape) / 4));
    EXPECT_TRUE(host.serves_each_gpu(gpus));
    EXPECT_THAT(hardware_warnings(host.nics, host.site),
                ElementsAre(HasSubstr("at most 25%"), HasSubstr("6 of 8 GPUs have no EFA")));
  }
}

TEST(Grouping, GivesEachGpuItsNicsWhateverIsRemoved) { check_the_four(made_up); }

// RAILYARD_DATA names a folder with hwloc/*.xml.
TEST(Grouping, DoesTheSameOnRealMachines) {
  const auto folder = environment::get("RAILYARD_DATA");
  if (!folder) GTEST_SKIP() << "SKIPPED: grouping on dumps of real machines: RAILYARD_DATA is not set";
  const auto real = [&](const std::string& product) {
    return Host(product, fmt::format("{}/hwloc/{}{}", *folder, product,
                                     product == "p4d" || product == "p3dn" ? ".24xl.xml" : ".48xl.xml"));
  };
  check_the_four(real);
  EXPECT_EQ(real("p3dn").shape(), "1111");
  const Host once = real("p3dn");
  EXPECT_EQ(plan_devices(once.nics, load_settings({"OFI_NCCL_NIC_DUP_CONNS=0"}).values, once.site)->size(), 1);
  EXPECT_EQ(real("g5").shape() + real("g5").topology(), "1");
  const Host apart = real("g6");
  EXPECT_EQ(apart.shape(), "1");
  EXPECT_THAT(hardware_warnings(apart.nics, apart.site),
              ElementsAre(HasSubstr("8 of 8 GPUs have no EFA device beside them")));
}

TEST(Grouping, OrdersRailsByTheirFunctionOnTheCard) {
  Host host = made_up("p5");
  host.nics.erase(host.nics.begin(), host.nics.end() - 4);
  const auto order_with = [&](std::array<std::uint64_t, 4> functions) {
    for (std::size_t at = 0; at < 4; ++at) host.nics[3 - at].node_guid = functions[at];
    return host.plan().at(0).rails;
  };
  EXPECT_THAT(order_with({0, 0, 0, 0}), ElementsAre(3, 2, 1, 0));
  EXPECT_THAT(order_with({0, 0, 1, 1}), ElementsAre(3, 1, 2, 0));
  EXPECT_THAT(order_with({1, 0, 1, 0}), ElementsAre(2, 3, 0, 1));
}

TEST(Grouping, LeavesOutNicsWithoutAGpuOnlyIfOthersRemain) {
  Host host = made_up("p6e-gb200");
  host.site.skips_nics_without_gpu = true;
  host.remove_gpus(1);
  EXPECT_EQ(host.shape(), "111");
  host.remove_gpus(3);
  EXPECT_EQ(host.shape(), "1111");
}

TEST(Grouping, CountsNoGpuThatSharesOnlyAHigherSwitch) {
  Host host = made_up("p6e-gb200");
  host.site.skips_nics_without_gpu = true;
  // A second switch hangs from the first GPU's, with one more NIC.
  std::vector<PciNode>& nodes = host.site.machine.nodes;
  std::size_t parent = nodes[std::ranges::find_if(nodes, &PciNode::is_gpu)->parent].parent;
  for (const char* address : {"0001:01:00.0", "0001:02:00.0", "0001:03:00.0", "0001:04:00.0"})
    nodes.push_back({address, std::exchange(parent, nodes.size())});
  host.nics.push_back({"far", "", 100000, false, false, nodes.back().address, 3});
  EXPECT_EQ(host.shape(), "1111");
  host.site.skips_nics_without_gpu = false;
  EXPECT_THAT(host.shape(), HasSubstr("2"));
}

TEST(Grouping, CorrectsAnOldDriversSpeedAndSharesAGuidOnlyWithinACard) {
  EXPECT_EQ(made_up("p5en").plan()[0].speed_mbps, 400000);
  Host host = made_up("p6-b200");
  for (std::size_t at = 0; at < host.nics.size(); ++at) host.nics[at].node_guid = 0x1000 | at / 2 << 8 | at % 2;
  const auto plan = host.plan();
  EXPECT_TRUE(plan[0].guid == plan[1].guid && plan[1].guid != plan[2].guid);
}

TEST(NcclTopology, WidensAGroupsLinkAndShowsHiddenSwitches) {
  Host p5 = made_up("p5");
  p5.nics.resize(4);
  EXPECT_EQ(p5.topology(), R"(<system version="1">
  <cpu host_hash="0xabc" numaid="1">
    <pci busid="0000:b1:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="32">
      <pci busid="0000:b3:00.0" class="0x020000" vendor="0x1d0f" device="0xefa1" link_speed="16.0 GT/s PCIe" link_width="32"/>
      <pci busid="0000:b7:00.0" class="0x030200" vendor="0x10de" device="0x2330"/>
    </pci>
  </cpu>
</system>
)");
  EXPECT_THAT(made_up("p4d").topology(),
              testing::ContainsRegex(
                  "\"ffff:ff:04.0\"[^\n]*\n[^\n]*70:15.0[^\n]*\n[^\n]*70:16.0[^\n]*\n[^\n]*70:17.0[^\n]*\n *</pci>"));
}

TEST(NcclTopology, KeepsSocketsApartThatAlsoHaveNodesWithNoProcessor) {
  std::string xml = softefa::topology_of(softefa::model_named("p5"));
  const auto nodes = [](int mask) { return fmt::format(R"(nodeset="0x{0:x}" complete_nodeset="0x{0:x}")", mask); };
  xml.replace(xml.find(nodes(3)), nodes(3).size(), nodes(15));
  for (const int socket : {0, 1}) {
    const std::size_t start = xml.find(fmt::format(R"(<object type="NUMANode" os_index="{})", socket));
    const std::size_t end = xml.find('\n', start);
    std::string further = xml.substr(start, end - start);
    further.replace(further.find(nodes(1 << socket)), nodes(1).size(), nodes(4 << socket));
    further[further.find_first_of("01")] += 2;
    xml.insert(end, further);
    xml.replace(xml.rfind(nodes(1 << socket), start), nodes(1).size(), nodes(5 << socket));
  }
  EXPECT_EQ(from_xml("p5", xml).topology(), made_up("p5").topology());
}

std::string defaults_of(const char* product, int generation, std::map<std::string, std::string> users = {}) {
  const Instance instance = describe_instance(product, generation);
  const auto defaults = nccl_defaults(
      instance, [&](const char* name) { return users.contains(name) ? std::optional(users[name]) : std::nullopt; });
  if (!defaults) return defaults.error().text;
  std::string text = fmt::format("{:g}", instance.latency_us);
  for (const auto& [name, value] : defaults->variables) text += fmt::format(" {}={}", name.substr(5), value);
  return text;
}

TEST(Instances, GiveNcclItsSettingsUnlessTheUserHas) {
  const std::string buffers = " BUFFSIZE=8388608 P2P_NET_CHUNKSIZE=524288";
  const std::string nvls = " NVLS_CHUNKSIZE=524288 NVLSTREE_MAX_CHUNKSIZE=524288";
  EXPECT_EQ(defaults_of("p3dn.24xlarge", 0), "150");
  EXPECT_EQ(defaults_of("p4de.24xlarge", 0), "75" + buffers);
  EXPECT_EQ(defaults_of("p5en.48xlarge", 2), "35" + buffers + " NET_FORCE_FLUSH=0 NETDEVS_POLICY=max:1" + nvls);
  EXPECT_EQ(defaults_of("g7e.8xlarge", 3), "35" + buffers);
  EXPECT_EQ(defaults_of("p9-x1.96xlarge", 6), "35" + buffers + " NET_FORCE_FLUSH=0" + nvls);
  EXPECT_EQ(defaults_of("", 1), "75" + buffers);
  EXPECT_EQ(defaults_of("p4d", 0, {{"NCCL_BUFFSIZE", "1"}}), "75 P2P_NET_CHUNKSIZE=524288");
  EXPECT_THAT(defaults_of("p5", 1, {{"NCCL_NVLS_CHUNKSIZE", "2097152"}, {"NCCL_NVLSTREE_MAX_CHUNKSIZE", "2097152"}}),
              AllOf(HasSubstr("both above 1048576"), HasSubstr("results would be wrong")));
}

TEST(Instances, ExpectGpuDirectOnlyOfTheSizesThatHaveIt) {
  for (const char* product : {"p4d.24xlarge", "p5.48xlarge", "g7e.12xlarge", "p9.96xlarge"})
    EXPECT_TRUE(describe_instance(product, 3).has(Instance::gpu_direct)) << product;
  for (const char* product : {"g5.48xlarge", "p5.4xlarge", "g7e.8xlarge", ""})
    EXPECT_FALSE(describe_instance(product, 3).has(Instance::gpu_direct)) << product;
}

}  // namespace
}  // namespace railyard::platform
