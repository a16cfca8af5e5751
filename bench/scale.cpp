#include "scale.hpp"

#include <cstdio>
#include <ctime>
#include <thread>

#include "support/scale.hpp"
#include "support/timing.hpp"

namespace railyard::bench {
namespace {

using namespace std::chrono_literals;

double seconds_for(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void time_link(test::TimedLink& link, std::size_t count, bool prints) {
  const double round_trip = test::seconds_each(count, [&](std::size_t some) { link.round_trips(some); });
  const double message = test::seconds_each(8 * count, [&](std::size_t some) { link.stream(some); });
  if (prints) std::printf("%.9g %.9g ", round_trip, message);
}

}  // namespace

void measure_connections(test::Scope& scope, std::size_t count) {
  test::Net& from = start_net(scope);
  test::Net& to = start_net(scope);
  test::ManyLinks links(scope, from, to, count);
  test::exchange(test::link_locally(scope, from, to), test::Script().add({{8}}, 1000));
  const double heap = heap_bytes();
  const double resident = resident_bytes();
  const std::size_t fifth = count / 5;
  const double first = seconds_for([&] { links.connect(fifth); });
  links.connect(count - 2 * fifth);
  const double last = seconds_for([&] { links.connect(fifth); });
  links.carry();
  const auto some = static_cast<double>(fifth);
  const auto all = static_cast<double>(count);
  std::printf("%.9g %.9g %.9g %.9g ", first / some, last / some, (heap_bytes() - heap) / all,
              (resident_bytes() - resident) / all);
  std::this_thread::sleep_for(500ms);
  const std::clock_t start = std::clock();
  const double idle = seconds_for([] { std::this_thread::sleep_for(4s); });
  std::printf("%.9g\n", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / idle);
  links.close();
}

void measure_beside_stopped(Load load, std::size_t peers) {
  test::StoppedPeers stopped(peers);
  test::Child healthy([&](const test::Channel& channel) {
    test::Scope::run([&](test::Scope& scope) {
      test::TimedLink link(scope, test::link_over(scope, start_net(scope), channel), false, load.size);
      for (int run = 0; run < 2; ++run) {
        channel.meet();
        time_link(link, load.count, false);
      }
      channel.meet();
    });
  });
  test::Scope::run([&](test::Scope& scope) {
    test::Net& net = start_net(scope);
    stopped.connect(scope, net);
    test::TimedLink link(scope, test::link_over(scope, net, healthy.channel), true, load.size);
    // The baseline is with the same peers running. Once they have ended, the device has fewer queues to poll.
    for (const bool stops : {false, true}) {
      if (stops) stopped.stop_and_send();
      std::this_thread::sleep_for(1s);  // For the NIC to finish what it can.
      healthy.channel.meet();
      time_link(link, load.count, true);
    }
    stopped.finish();
    healthy.channel.meet();
  });
  std::puts("");
  if (healthy.wait() != 0) throw std::runtime_error("the healthy peer has failed");
}

void measure_aborts(test::Scope& scope, std::size_t count) {
  constexpr std::size_t kAtOnce = 250;
  test::Net& net = start_net(scope);
  test::link_locally(scope, net, net);
  const std::size_t rounds = (count + kAtOnce - 1) / kAtOnce;
  const auto abort = [](std::size_t times) {
    for (std::size_t round = 0; round < times; ++round)
      test::abort_communicators(kAtOnce, static_cast<test::AbortsPeer>(round % 3), [] { test::take_log(); });
  };
  const auto settled_heap = [] { return std::this_thread::sleep_for(5s), heap_bytes(); };
  abort(6);
  const double before = settled_heap();
  const double seconds = seconds_for([&] { abort(rounds); });
  const auto all = static_cast<double>(rounds * kAtOnce);
  std::printf("%.9g %.9g\n", seconds / all, (settled_heap() - before) / all);
}

}  // namespace railyard::bench
