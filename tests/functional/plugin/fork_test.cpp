// Workers that a rank forks and that never call the plugin, as PyTorch's data loaders are.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "fixture.hpp"
#include "softefa/client.hpp"

namespace railyard::test {
namespace {

class Forks : public testing::Test {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP() << "SKIPPED: a fork with threads running: TSan cannot follow it";
#endif
  }
};

// Long messages too, so that tcp has all its connections.
Script every_path() { return short_script().add({{300000}}, 20); }

void kill_a_peer_with_a_worker(const Script& sent, const Script& received) {
  Child peer([](const Channel& channel) {
    with_net([&](Scope& scope, Net& net) {
      exchange(link_over(scope, net, channel), every_path());
      const Child worker([&](const Channel& /*to_peer*/) {
        prctl(PR_SET_PDEATHSIG, 0);
        channel.meet();
        failure_of([&] { channel.meet(); });  // Until the test ends.
      });
      pause();
    });
  });
  with_net([&](Scope& scope, Net& net) {
    const Link link = link_over(scope, net, peer.channel);
    exchange(link, every_path());
    peer.channel.meet();
    peer.kill();
    EXPECT_THAT(failure_of([&] { exchange(link, sent, received); }), HasSubstr(returned(Result::remote_error)));
  });
}

TEST_F(Forks, AKilledPeerFailsAReceiveThoughItsWorkerLives) { kill_a_peer_with_a_worker({}, short_script()); }
TEST_F(Forks, AKilledPeerFailsASendThoughItsWorkerLives) { kill_a_peer_with_a_worker(Script().add({{100000}}), {}); }

// Those of TCP sockets and of NICs.
std::vector<int> network_descriptors() {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    sockaddr_in name{};
    socklen_t size = sizeof name;
    const bool is_tcp =
        getsockname(descriptor, reinterpret_cast<sockaddr*>(&name), &size) == 0 && name.sin_family == AF_INET;
    if (is_tcp || std::filesystem::read_symlink(entry).string().starts_with("/dev/infiniband/"))
      found.push_back(descriptor);
  }
  return found;
}

// On a real NIC each of these keeps the device file's queue pairs alive.
std::size_t mapped_queues() {
  std::size_t count = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) count += line.find("/dev/infiniband/") != std::string::npos ? 1 : 0;
  return count;
}

// A listener and a connection to it, as NCCL's bootstrap has, and on EFA the first NIC, as another library may.
void open_others(std::vector<int>& descriptors) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = descriptors.emplace_back(socket(AF_INET, SOCK_STREAM, 0));
  const int client = descriptors.emplace_back(socket(AF_INET, SOCK_STREAM, 0));
  ASSERT_TRUE(bind(listener, name, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, name, &size) == 0 &&
              connect(client, name, size) == 0);
  descriptors.push_back(accept(listener, nullptr, nullptr));
  if (softefa::folder() != nullptr) descriptors.push_back(open("/dev/infiniband/uverbs1", O_RDWR | O_CLOEXEC));
}

TEST_F(Forks, AWorkerKeepsAllThatIsNotThePluginsAndNothingThatIs) {
  std::vector<int> others;
  open_others(others);
  with_link([&](Scope&, Net&, const Link& link) {
    exchange(link, every_path());
    open_others(others);
    EXPECT_GT(network_descriptors().size(), others.size());
    EXPECT_EQ(mapped_queues() > 0, softefa::folder() != nullptr);
    Child worker([&](const Channel&) {
      EXPECT_THAT(network_descriptors(), testing::UnorderedElementsAreArray(others));
      EXPECT_EQ(mapped_queues(), 0);
      std::exit(HasFailure() ? 1 : 0);
    });
    EXPECT_EQ(worker.wait(), 0);
    exchange(link, every_path());
  });
  for (const int descriptor : others) close(descriptor);
}

TEST_F(Forks, AChildThatCallsInitHasEndpointsThatEndWithIt) {
  with_link([](Scope& scope, Net& net, const Link& own) {
    Child peer([](const Channel& channel) {
      with_net([&](Scope& its_scope, Net& its_net) {
        exchange(link_over(its_scope, its_net, channel), short_script());
        channel.meet();
        pause();
      });
    });
    exchange(own, short_script());
    const Link link = link_over(scope, net, peer.channel);
    exchange(link, short_script());
    peer.channel.meet();
    peer.kill();
    EXPECT_THAT(failure_of([&] { exchange(link, {}, short_script()); }), HasSubstr(returned(Result::remote_error)));
  });
}

}  // namespace
}  // namespace railyard::test
