// Rails that fail under traffic between two hosts with four rails: on softefa as p5, or on tcp as scripts/two-hosts.sh
// lays it out. Each test prints its longest stall.
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

#include <cstdio>

#include "softefa/client.hpp"
#include "stream.hpp"

namespace railyard::test {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kRails = 4;

bool is_on_efa() { return softefa::folder() != nullptr; }

void run(const std::string& command) {
  // NOLINTNEXTLINE(cert-env33-c): the commands are those of this file.
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
}

// Posts on the rail fail at once.
void cut(unsigned rail) {
  if (is_on_efa()) return softefa::inject(fmt::format("dead:{}", rail));
  run(fmt::format("ip link set rail{} down", rail));
}

void silence(unsigned rail) {
  if (is_on_efa()) return softefa::inject(fmt::format("silent:{}", rail));
  run(fmt::format("tc qdisc replace dev rail{} root pfifo limit 0", rail));
}

void restore(unsigned rail) {
  if (is_on_efa()) return softefa::inject(fmt::format("heal:{}", rail));
  run(fmt::format("ip link set rail{} up && tc qdisc replace dev rail{} root pfifo limit 1000", rail, rail));
}

// libfabric lists no interface without a carrier, which takes the kernel up to a second to see.
void await_carriers() {
  run("until [ $({ ip link && nsenter --net=$RAILYARD_OTHER_HOST ip link; } | grep -c 'state UP') = 8 ]; do sleep "
      "0.05; done");
}

void move_to_other_host() {
  setenv("SOFTEFA_HOST", "1", 1);
  const auto network = environment::get("RAILYARD_OTHER_HOST");
  if (network && setns(open(network->c_str(), O_RDONLY | O_CLOEXEC), CLONE_NEWNET) != 0)
    throw std::runtime_error("cannot enter " + *network);
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

class Failover : public testing::Test {
 protected:
  void TearDown() override {
    for (unsigned rail = 0; rail < kRails; ++rail) restore(rail);
    if (!is_on_efa()) return await_carriers();
    softefa::inject("heal:all");
    softefa::inject("allow-all");
  }

  // Has `faults` happen under a stream in both directions. `before_connecting` comes after both hosts' `init`.
  void under_traffic(
      const std::function<void()>& faults, const std::function<void()>& before_connecting = [] {}) {
    // libfabric finds its host's NICs once, so neither host may be forked from a process that has used it.
    Child host([&](const Channel&) {
      play_both_hosts(faults, before_connecting);
      if (HasFailure()) throw std::runtime_error("an expectation has failed");
    });
    EXPECT_EQ(host.wait(), 0);
  }

  void play_both_hosts(const std::function<void()>& faults, const std::function<void()>& before_connecting) {
    const auto connect = [&](Scope& scope, Net& net, const Channel& channel) {
      Link link = link_over(scope, net, channel);
      link.send.memory = link.receive.memory = memory_;
      return link;
    };
    Child peer([&](const Channel& channel) {
      move_to_other_host();
      with_net([&](Scope& scope, Net& net) {
        channel.meet();
        Stream stream(scope, connect(scope, net, channel));
        await("the peer's stream", [&] { return stream.step(), stream.has_peer_ended(); });
        stream.end();
        drive("the peer's stream", stream);
        channel.meet();
      });
    });
    with_net([&](Scope& scope, Net& net) {
      peer.channel.meet();
      before_connecting();
      stream_.emplace(scope, connect(scope, net, peer.channel));
      carry_on();
      stream_->take_longest_stall();
      faults();
      carry_on();
      std::printf("longest stall: %.0f ms\n",
                  std::chrono::duration<double, std::milli>(stream_->take_longest_stall()).count());
      stream_->end();
      drive("the stream", *stream_);
      peer.channel.meet();
    });
    EXPECT_EQ(peer.wait(), 0);
  }

  // For enough messages to use every rail and buffer.
  void carry_on() {
    const std::size_t until = stream_->received() + 50;
    await("traffic", [&] { return stream_->step(), stream_->received() >= until; });
  }

  void carry_on_for(Stream::Clock::duration time) {
    const auto until = Stream::Clock::now() + time;
    await("traffic", [&] { return stream_->step(), Stream::Clock::now() >= until; });
  }

  // The lines of the log that name the rail and end in `what`.
  std::size_t lines(unsigned rail, const std::string& what) {
    log_ += take_log();
    return std::ranges::count_if(split(log_, '\n'), [&](const std::string& line) {
      return occurrences(line, fmt::format("on rail {},", rail)) * occurrences(line, what) > 0;
    });
  }
  std::size_t warnings(unsigned rail) { return lines(rail, "The other rails carry its traffic"); }
  std::size_t returns(unsigned rail) { return lines(rail, "is back in use"); }

  void until_given_up(unsigned rail) {
    await("the warning", [&] { return carry_on_for(10ms), warnings(rail) > returns(rail); });
    carry_on();
  }
  void until_back(unsigned rail) {
    await("the rail's return", [&] { return carry_on_for(10ms), warnings(rail) == returns(rail); });
    carry_on();
  }

  void fail_and_restore(void (*fail)(unsigned), unsigned rail) {
    fail(rail);
    until_given_up(rail);
    restore(rail);
    until_back(rail);
    EXPECT_EQ(std::pair(warnings(rail), returns(rail)), std::pair(1UL, 1UL)) << log_;
  }

  Memory memory_ = Memory::host;
  std::string log_;

 private:
  Variable on_{"OFI_NCCL_FAILOVER", "1"};
  Variable rails_{"OFI_NCCL_DEVICES",
                  is_on_efa() ? "rdmap67s0+rdmap68s0+rdmap69s0+rdmap70s0" : "rail0+rail1+rail2+rail3"};
  std::optional<Stream> stream_;
};

TEST_F(Failover, TheFirstRailIsCutAndReturns) {
  under_traffic([&] { fail_and_restore(cut, 0); });
}

TEST_F(Failover, ARailIsSilencedAndReturns) {
  under_traffic([&] { fail_and_restore(silence, 2); });
}

TEST_F(Failover, RailsAreCutDownToTheLast) {
  under_traffic([&] {
    cut(0);
    carry_on_for(15ms);
    cut(3);  // In the middle of the recovery.
    until_given_up(0);
    until_given_up(3);
    cut(1);
    until_given_up(1);
  });
}

TEST_F(Failover, AConnectionFormsThoughTheFirstRailsAreDown) {
  under_traffic([&] { until_given_up(0), until_given_up(1); }, [] { silence(0), silence(1); });
}

class TcpFailover : public Failover {};

// Breaks this process's connections on the rail, and returns how many there were.
int break_connections(unsigned rail) {
  constexpr int kMostDescriptors = 1024;
  int count = 0;
  for (int descriptor = 0; descriptor < kMostDescriptors; ++descriptor) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0 && peer.sin_family == AF_INET &&
        (ntohl(peer.sin_addr.s_addr) >> 8 & 0xff) == rail && shutdown(descriptor, SHUT_RDWR) == 0) {
      ++count;
    }
  }
  return count;
}

// As a firewall may do it.
TEST_F(TcpFailover, ConnectionsThatBreakAreMadeAgain) {
  under_traffic([&] {
    for (const auto& rails : {std::vector{0U}, std::vector{1U}, std::vector{0U, 1U, 2U, 3U}}) {
      for (const unsigned rail : rails) EXPECT_GT(break_connections(rail), 0);
      carry_on_for(300ms);
    }
  });
}

class EfaFailover : public Failover {};

TEST_F(EfaFailover, ThePeersNicDiesAndReturns) {
  under_traffic([&] {
    softefa::inject("dead:1/1");
    until_given_up(1);
    softefa::inject("heal:all");
    until_back(1);
  });
}

TEST_F(EfaFailover, ANicIsDeadFromTheStart) {
  cut(0);
  under_traffic([&] { until_given_up(0); });
}

TEST_F(EfaFailover, WritesThatFailAndLandLateOrLandTwiceSpoilNothing) {
  under_traffic([&] {
    softefa::inject("twice:all");
    for (const char* fault : {"late-write:0", "late-write:1/2", "late-write:all"}) {
      softefa::inject(fault);
      carry_on_for(400ms);
    }
  });
}

TEST_F(EfaFailover, APeerThatNoRailReachesIsAnErrorAfterTheTimeout) {
  const Variable timeout("OFI_NCCL_PEER_TIMEOUT", "1");
  with_link([](Scope&, Net&, const Link& link) {
    exchange(link, short_script());
    softefa::inject("drop-all");
    EXPECT_THAT(failure_of([&] { exchange(link, short_script()); }),
                AllOf(HasSubstr(returned(Result::remote_error)), HasSubstr("stopped answering for 1 s")));
  });
  EXPECT_THAT(failure_of([] { with_link([](Scope&, Net&, const Link&) {}); }),
              AllOf(HasSubstr(returned(Result::remote_error)), HasSubstr("never answered in 1 s"),
                    HasSubstr("security group")));
}

TEST_F(EfaFailover, SwitchedOffMakesADeadNicAnError) {
  const Variable off("OFI_NCCL_FAILOVER", "0");
  with_link([](Scope&, Net&, const Link& link) {
    exchange(link, short_script());
    cut(2);
    EXPECT_THAT(failure_of([&] { exchange(link, Script().add({{1 << 20}})); }),
                AllOf(HasSubstr("on rail 2, rdmap"), HasSubstr("this host's NIC rejected the request")));
  });
}

TEST_F(EfaFailover, IsRefusedOnTheEfaFabric) {
  const Variable fabric("OFI_NCCL_EFA_FABRIC", "efa");
  testing::internal::CaptureStderr();
  EXPECT_NE(failure_of([] { with_net([](Scope&, Net&) {}); }), "no failure");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("OFI_NCCL_FAILOVER needs tcp or the efa-direct fabric"));
}

class GpuFailover : public Failover {};

TEST_F(GpuFailover, DeliveriesAndFlushesLeaveARailThatFails) {
  memory_ = Memory::gpu;
  under_traffic([&] {
    fail_and_restore(cut, 0);
    silence(1);
    until_given_up(1);
  });
}

}  // namespace
}  // namespace railyard::test
