#include "one_sided.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <list>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "proxy.hpp"
#include "softefa/cuda.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/rma_rank.hpp"

namespace railyard::bench {
namespace {

using Clock = std::chrono::steady_clock;
using test::check;
using test::Memory;

constexpr std::size_t kTokens = 128;
constexpr std::size_t kTokenBytes = 7 << 10;
constexpr std::size_t kContexts = kTokens + 1;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

double total(const softefa::Operations& all) { return static_cast<double>(all.sends + all.writes + all.reads); }

void await_idle_device() {
  while (total(await_device()) != total(await_device())) continue;  // NOLINT(misc-redundant-expression)
}

// Closing is no part of any measurement, and a plugin may wait there for ranks that the same thread serves.
[[noreturn]] void leave() {
  std::fflush(stdout);
  std::_Exit(0);
}

struct Window : test::RmaWindow {
  Window(Memory kind, std::size_t size) : RmaWindow{kind, {}}, owner(test::allocate(kind, size)) {
    bytes = {owner.get(), size};
  }

  void expect(std::size_t offset, std::size_t size, std::uint64_t seed) const {
    if (!holds(offset, size, seed)) throw std::runtime_error("a put's bytes are wrong");
  }

  std::shared_ptr<std::byte> owner;
};

// As in DeepEP, a context has a signal for each rank, and four more.
class Rank {
 public:
  Rank(std::size_t number, std::size_t ranks, Memory memory, std::size_t data_bytes)
      : data(memory, data_bytes),
        expected(kContexts * (ranks + 4)),
        number_(number),
        signals_(memory, expected.size() * sizeof(std::uint64_t)) {
    test::edit(memory, signals_.bytes, [](auto bytes) { test::fill_with(bytes, std::byte{0}); });
  }

  void listen(int device, test::Handle& handle) {
    check(rma_->init(), "init");
    check(rma_->listen(device, handle), "listen");
  }
  // This and `add` may wait for all other ranks. A plugin may write to the handles.
  void connect(std::vector<test::Handle> handles) {
    check(rma_->connect(handles, static_cast<int>(number_), kContexts), "connect");
    add(signals_, nccl::kSignalsNeverReset);
    add(data);
  }
  void add(Window& window, std::uint64_t flags = 0) {
    const int type = window.memory == Memory::host ? nccl::kPointerHost : nccl::kPointerCuda;
    check(rma_->register_window(window.bytes, type, window.handle, flags), "regMrSym");
  }

  std::size_t signal_of(std::size_t context, std::size_t sender) const {
    return context * (expected.size() / kContexts) + sender;
  }
  void put(std::size_t context, std::size_t from, std::size_t size, std::size_t rank, std::size_t to) {
    const test::Signal signal{signals_.at(signal_of(context, number_) * sizeof(std::uint64_t))};
    check(rma_->iput_signal(static_cast<int>(context), data.at(from), size, data.at(to), static_cast<int>(rank), signal,
                            requests_.emplace_back()),
          "iputSignal");
  }
  // As a pass of NCCL's proxy, it tests every open request, posts what is new and calls progress once.
  void pass(const std::function<void()>& post = [] {}) {
    std::erase_if(requests_, [&](void* request) {
      bool done = false;
      return check(rma_->test(request, done), "test"), done;
    });
    post();
    check(rma_->progress(), "progress");
  }
  std::size_t open_requests() const { return requests_.size(); }

  // Whether all its puts are done, and all its signals have their values.
  bool is_done() const {
    if (!requests_.empty()) return false;
    bool are_equal = false;
    test::inspect(signals_.memory, signals_.bytes, [&](auto bytes) {
      const std::span words(reinterpret_cast<const std::uint64_t*>(bytes.data()), expected.size());
      are_equal = std::ranges::equal(words, expected);
    });
    return are_equal;
  }

  Window data;
  std::vector<std::uint64_t> expected;

 private:
  std::size_t number_;
  Window signals_;
  std::unique_ptr<test::Rma> rma_ = test::Rma::load();
  std::vector<void*> requests_;
};

int device_of(test::Net& net, std::size_t rank) {
  int devices = 0;
  check(net.devices(devices), "devices");
  return static_cast<int>(rank) % devices;
}

// A rank's window has its own tokens, and then those that it receives.
class Dispatch {
 public:
  Dispatch(test::Net& net, std::size_t ranks) : puts_(ranks) {
    const std::size_t slots = route();
    std::vector<test::Handle> handles(ranks);
    ranks_.reserve(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank)
      ranks_.emplace_back(rank, ranks, Memory::gpu, slots * kTokenBytes).listen(device_of(net, rank), handles[rank]);
    std::list<std::jthread> threads;
    for (Rank& rank : ranks_) threads.emplace_back([&] { softefa::cuda::attach(), rank.connect(handles); });
  }

  std::size_t puts() const {
    return std::accumulate(puts_.begin(), puts_.end(), std::size_t{0},
                           [](std::size_t sum, const auto& some) { return sum + some.size(); });
  }

  void fill() {
    first_seed_ += ranks_.size() * kTokens;
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      for (std::size_t token = 0; token < kTokens; ++token)
        ranks_[rank].data.fill(token * kTokenBytes, kTokenBytes, seed_of(rank, token));
    }
  }

  void run(bool is_paced) {
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      ranks_[rank].pass([&] {
        for (const auto& [token, to, slot] : puts_[rank]) {
          ranks_[rank].put(token + 1, token * kTokenBytes, kTokenBytes, to, slot * kTokenBytes);
          ++ranks_[to].expected[ranks_[to].signal_of(token + 1, rank)];
        }
      });
    }
    std::size_t finished = 0;
    test::await("a dispatch", [&] {
      if (is_paced) await_idle_device();
      for (Rank& rank : ranks_) rank.pass();
      while (finished < ranks_.size() && ranks_[finished].is_done()) ++finished;
      return finished == ranks_.size();
    });
  }

  void expect_tokens() const {
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      for (const auto& [token, to, slot] : puts_[rank])
        ranks_[to].data.expect(slot * kTokenBytes, kTokenBytes, seed_of(rank, token));
    }
  }

 private:
  struct Put {
    std::size_t token, rank, slot;
  };

  std::uint64_t seed_of(std::size_t rank, std::size_t token) const { return first_seed_ + rank * kTokens + token; }

  // Returns the slots that a window needs.
  std::size_t route() {
    constexpr std::size_t kExperts = 256;
    constexpr std::size_t kTop = 8;
    std::mt19937 random(puts_.size());
    std::vector<std::size_t> used(puts_.size(), kTokens);
    for (std::size_t rank = 0; rank < puts_.size(); ++rank) {
      for (std::size_t token = 0; token < kTokens; ++token) {
        std::set<std::size_t> experts;
        while (experts.size() < kTop) experts.insert(random() % kExperts);
        std::set<std::size_t> owners;
        for (const std::size_t expert : experts) owners.insert(expert * puts_.size() / kExperts);
        owners.erase(rank);
        for (const std::size_t owner : owners) puts_[rank].push_back({token, owner, used[owner]++});
      }
    }
    return std::ranges::max(used);
  }

  std::vector<std::vector<Put>> puts_;
  std::vector<Rank> ranks_;
  std::uint64_t first_seed_ = 0;
};

[[gnu::noinline]] void counted_puts(Dispatch& dispatch, std::size_t rounds, bool is_paced) {
  for (; rounds > 0; --rounds) dispatch.run(is_paced);
  std::atomic_signal_fence(std::memory_order_seq_cst);  // Or that would be a jump, with no return for a profiler.
}

struct Cost {
  double seconds, resident, heap;
};

// What the processes of a job share.
struct Job {
  static constexpr std::size_t kMostRanks = 1024;

  // `meanwhile` is called until every rank has come this far.
  void meet(
      std::size_t& meetings, const std::function<void()>& meanwhile = [] { usleep(100); }) {
    ++arrivals;
    for (++meetings; arrivals < meetings * ranks;) meanwhile();
  }

  std::size_t ranks;
  std::atomic<std::size_t> arrivals;
  std::array<test::Handle, kMostRanks> handles;
  std::array<Cost, kMostRanks> costs;
};

[[noreturn]] void set_up_rank(test::Scope& scope, Job& job, std::size_t number) {
  constexpr std::size_t kQueue = 32;  // NCCL has a word for each request that a context may have open with a rank.
  const int device = device_of(start_net_on_gpu(scope), number);
  Rank rank(number, job.ranks, Memory::gpu, (job.ranks + 1) * kTokenBytes);
  rank.data.fill(job.ranks * kTokenBytes, kTokenBytes, number);
  std::vector<Window> inlines;
  while (inlines.size() < kContexts) inlines.emplace_back(Memory::host, job.ranks * kQueue * sizeof(std::uint64_t));
  std::size_t meetings = 0;
  job.meet(meetings);

  const Cost before{0, resident_bytes(), heap_bytes()};
  const Clock::time_point start = Clock::now();
  rank.listen(device, job.handles[number]);
  job.meet(meetings);
  rank.connect({job.handles.begin(), job.handles.begin() + static_cast<std::ptrdiff_t>(job.ranks)});
  for (Window& window : inlines) rank.add(window);
  job.meet(meetings);
  for (std::size_t peer = 0; peer < job.ranks; ++peer) {
    rank.put(0, job.ranks * kTokenBytes, kTokenBytes, peer, number * kTokenBytes);
    rank.expected[rank.signal_of(0, peer)] = 1;
  }
  test::await("the first puts", [&] { return rank.pass(), rank.is_done(); });
  job.costs[number] = {seconds_since(start), resident_bytes() - before.resident, heap_bytes() - before.heap};
  for (std::size_t peer = 0; peer < job.ranks; ++peer) rank.data.expect(peer * kTokenBytes, kTokenBytes, peer);
  job.meet(meetings, [&] { rank.pass(), usleep(100); });
  leave();
}

}  // namespace

void dispatch_tokens(test::Scope& scope, std::size_t ranks, std::size_t rounds, bool is_paced) {
  constexpr std::size_t kWarmUp = 2;
  Dispatch dispatch(start_net_on_gpu(scope), ranks);
  if (is_paced) hold_other_threads(scope);
  dispatch.fill();
  for (std::size_t round = 0; round < kWarmUp; ++round) dispatch.run(is_paced);
  dispatch.fill();
  const double before = total(await_device());
  const Clock::time_point start = Clock::now();
  counted_puts(dispatch, rounds, is_paced);
  const double seconds = seconds_since(start);
  const double operations = total(await_device()) - before;
  dispatch.expect_tokens();
  const auto puts = static_cast<double>(dispatch.puts() * rounds);
  std::printf("%.9g %.9g %.9g\n", puts, seconds / puts, operations / puts);
  leave();
}

void set_up_contexts(std::size_t ranks) {
  Job& job = *new (mmap(nullptr, sizeof(Job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
                 Job{ranks, 0, {}, {}};
  std::list<test::Child> children;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    children.emplace_back([&](const test::Channel& /*channel*/) {
      setenv(softefa::kHostVariable, std::to_string(rank / 8 % softefa::kHosts).c_str(), 1);
      test::Scope::run([&](test::Scope& scope) { set_up_rank(scope, job, rank); });
    });
  }
  for (test::Child& child : children) {
    if (child.wait() != 0) throw std::runtime_error("a rank has failed");
  }
  const auto mean = [&](double Cost::*kind) {
    double sum = 0;
    for (const Cost& cost : std::span(job.costs).first(ranks)) sum += cost.*kind;
    return sum / static_cast<double>(ranks);
  };
  std::printf("%.9g %.9g %.9g %.9g\n", mean(&Cost::seconds), total(await_device()) / static_cast<double>(ranks),
              mean(&Cost::resident), mean(&Cost::heap));
}

void stream_puts(test::Scope& scope, const Swap& swap, bool leads, Load load, const std::function<void()>& when_ready) {
  using test::kStreamDepth;
  start_net_on_gpu(scope);
  const std::size_t number = leads ? 0 : 1;
  Rank rank(number, 2, Memory::host, 2 * kStreamDepth * load.size);
  const std::size_t sources = kStreamDepth * load.size;
  rank.data.fill(sources, sources, number);
  std::vector<test::Handle> handles(2);
  rank.listen(0, handles[number]);
  handles[1 - number] = handles[number];
  swap(handles[1 - number]);
  rank.connect(handles);
  std::array<std::byte, 1> token{};
  swap(token);
  when_ready();
  const double seconds = test::seconds_each(load.count, [&](std::size_t count) {
    for (std::size_t put = 0; leads && put < count; ++put) {
      while (rank.open_requests() == kStreamDepth) rank.pass();
      const std::size_t offset = put % kStreamDepth * load.size;
      rank.put(0, sources + offset, load.size, 1, offset);
    }
    rank.expected[rank.signal_of(0, 1 - number)] += leads ? 1 : count;
    test::await("the puts", [&] { return rank.pass(), rank.is_done(); });
    if (leads) return;
    rank.put(0, sources, 1, 0, 0);
    test::await("the answer", [&] { return rank.pass(), rank.is_done(); });
  });
  if (!leads) rank.data.expect(0, std::min(load.count, kStreamDepth) * load.size, 0);
  swap(token);
  if (leads) std::printf("%.9g\n", seconds);
  leave();
}

}  // namespace railyard::bench
