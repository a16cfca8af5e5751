// Communicators that are made, destroyed and aborted while others carry traffic. As under NCCL, each rank of each has a
// context and a thread of its own.
#include <atomic>
#include <future>
#include <list>
#include <random>
#include <thread>

#include "softefa/cuda.hpp"
#include "stream.hpp"
#include "support/seeds.hpp"

namespace railyard::test {
namespace {

// A ring that streams, in GPU memory if the plugin offers that.
class Communicator {
 public:
  enum class Fate : std::uint8_t { lives, destroyed, aborted };

  explicit Communicator(std::size_t size) : ranks_(size) {
    for (std::size_t number = 0; number < size; ++number) {
      ranks_[number].failure = std::async(std::launch::async, [this, number, size] {
        return failure_of([&] { run(ranks_[number], ranks_[(number + 1) % size]); });
      });
    }
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { end(Fate::aborted); }

  // Until each rank has had a message of every size.
  void await_traffic() {
    for (Rank& rank : ranks_) rank.wanted = rank.received + Stream::kSizes.size();
    for (Rank& rank : ranks_) {
      await("the traffic", [&] {
        if (rank.failure.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready)
          throw std::runtime_error("a rank has stopped: " + rank.failure.get());
        return rank.received >= rank.wanted;
      });
    }
  }

  void end(Fate fate) {
    fate_ = fate;
    for (Rank& rank : ranks_) {
      if (!rank.failure.valid()) continue;
      const std::string failure = rank.failure.get();
      if (fate == Fate::aborted && failure.find(returned(Result::remote_error)) != std::string::npos) continue;
      EXPECT_EQ(failure, "no failure");
    }
  }

 private:
  struct Rank {
    Handle handle{};
    std::atomic<bool> listens{false};
    std::atomic<std::size_t> received{0};
    std::atomic<std::size_t> wanted{0};
    std::future<std::string> failure;
  };

  void run(Rank& rank, const Rank& next) {
    with_net([&](Scope& scope, Net& net) {
      Properties properties{};
      check(net.properties(0, properties), "getProperties");
      const Memory memory = (properties.pointer_support & nccl::kPointerCuda) != 0 ? Memory::gpu : Memory::host;
      if (memory == Memory::gpu) softefa::cuda::attach();

      Accepting accepting(scope, net, 0);
      rank.handle = accepting.handle;
      rank.listens = true;
      await("the next rank", [&] { return next.listens.load(); });
      Connecting connecting{scope, 0, next.handle, {&net}};
      drive("connecting", connecting, accepting);
      connecting.comm.memory = accepting.comm.memory = memory;

      Stream stream(scope, {connecting.comm, accepting.comm});
      while (fate_ == Fate::lives) {
        const std::size_t before = rank.received;
        await("a message", [&] { return stream.step(), stream.received() > before || fate_ != Fate::lives; });
        rank.received = stream.received();
        if (stream.has_peer_ended()) break;
        // At full speed the streams would starve the ranks that start and end.
        if (rank.received >= rank.wanted) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
      if (fate_ == Fate::aborted) return;
      stream.end();
      drive("the last messages", stream);
      // A stream leaves receives posted, so to its sender an early close is an abort.
      ++finished_;
      await("the other ranks", [&] { return finished_ == ranks_.size(); });
    });
  }

  std::atomic<Fate> fate_{Fate::lives};
  std::atomic<std::size_t> finished_{0};
  std::vector<Rank> ranks_;
};

void restart_beside_a_lasting_one(std::uint64_t seed) {
  constexpr std::size_t kMostOthers = 2;
  std::mt19937_64 random(seed);
  Communicator lasting(3);
  std::list<Communicator> others;
  bool aborts = random() % 2 == 0;
  for (int step = 0; step < 7; ++step) {
    if (others.empty() || (others.size() < kMostOthers && random() % 3 != 0)) {
      others.emplace_back(2 + random() % 2);
    } else {
      const auto chosen = std::next(others.begin(), static_cast<std::ptrdiff_t>(random() % others.size()));
      chosen->end(aborts ? Communicator::Fate::aborted : Communicator::Fate::destroyed);
      aborts = !aborts;
      others.erase(chosen);
    }
    lasting.await_traffic();
    for (Communicator& other : others) other.await_traffic();
  }
  lasting.end(Communicator::Fate::destroyed);
}

TEST(Restarts, LeaveEveryOtherCommunicatorWorking) { for_each_seed(1, restart_beside_a_lasting_one); }

}  // namespace
}  // namespace railyard::test
