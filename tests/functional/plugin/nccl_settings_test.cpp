// What `init` does with NCCL's own settings. EfaSettings runs under softefa.
#include <fstream>

#include "fixture.hpp"

namespace railyard::test {
namespace {

int release_of_nccl = 0;

TEST(EfaSettings, NvlsIsTurnedOffForAnNcclInWhichItIsBroken) {
  for (const auto& [release, given, expected] :
       {std::tuple<int, const char*, const char*>{21803, nullptr, "0"}, {21803, "1", "1"}, {21805, nullptr, "unset"}}) {
    const Variable nvls("NCCL_NVLS_ENABLE", given);
    release_of_nccl = release;
    with_net([](Scope&, Net&) { EXPECT_THAT(take_log(), HasSubstr("libraries: NCCL 2.18.")); });
    release_of_nccl = 0;
    EXPECT_EQ(environment::get("NCCL_NVLS_ENABLE").value_or("unset"), expected);
  }
}

TEST(EfaSettings, NcclIsNotAskedToPinMemoryForEachPeer) {
  const Variable buffers("NCCL_ALLOC_P2P_NET_LL_BUFFERS", nullptr);
  with_net([](Scope&, Net&) { EXPECT_EQ(environment::get("NCCL_ALLOC_P2P_NET_LL_BUFFERS"), std::nullopt); });
}

TEST(EfaSettings, TheUsersTopologyWinsAndAnInheritedOneIsMadeAnew) {
  for (const char* given : {"/etc/mine.xml", "/proc/self/./fd/999"}) {
    const Variable file("NCCL_TOPO_FILE", given);
    with_net([](Scope&, Net&) {});
    const std::string now = *environment::get("NCCL_TOPO_FILE");
    std::string first_word;
    std::ifstream(now) >> first_word;
    EXPECT_TRUE(given[1] == 'e' ? now == given : first_word == "<system") << now;
  }
}

}  // namespace
}  // namespace railyard::test

// NOLINTNEXTLINE(readability-identifier-naming): this program stands where NCCL does.
extern "C" [[gnu::visibility("default")]] int ncclGetVersion(int* release) {
  *release = railyard::test::release_of_nccl;
  return 0;
}
