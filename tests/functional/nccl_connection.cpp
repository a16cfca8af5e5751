// Makes, uses and closes connections in the orders that NCCL does.
#include <list>
#include <set>

#include "support/rank.hpp"

namespace railyard::test {
namespace {

Script greeting(int from, int number) {
  return Script{{}, static_cast<std::uint64_t>(from) << 16 | number}.add({{24, 4096}}).add({{300000}});
}

void check_properties(const Rank& rank) {
  std::set<std::string> names;
  for (int device = 0; device < rank.devices; ++device) {
    Properties properties{};
    check(rank.net.properties(device, properties), "getProperties");
    if (!names.insert(properties.name).second || (properties.pointer_support & nccl::kPointerHost) == 0 ||
        properties.speed_mbps <= 0 || properties.max_receives < 1 || properties.device_type != nccl::kDeviceTypeHost) {
      throw std::runtime_error(fmt::format("device {} has properties that NCCL cannot use", device));
    }
  }
}

// Several connections with every rank, itself included, all open at once and among listeners that never get a peer.
void connect_all(const Rank& rank, int device) {
  constexpr int kChannels = 4;
  Scope::run([&](Scope& scope) {
    std::vector<Link> links;
    std::list<Accepting> spares;
    const auto from = [&](int number) { return (rank.number + rank.count - number / kChannels) % rank.count; };
    for (int number = 0; number < kChannels * rank.count; ++number) {
      links.push_back(rank.link(scope, device, (rank.number + number / kChannels) % rank.count, from(number)));
      if (spares.emplace_back(scope, rank.net, device).step()) throw std::runtime_error("accept made a comm unasked");
    }
    for (int number = 0; number < kChannels * rank.count; ++number) {
      exchange(links[number], greeting(rank.number, number), greeting(from(number), number));
    }
  });
}

// Ranks do not wait for each other to close, and one connection's end must not reach the next.
void reconnect(const Rank& rank, int device) {
  const int next = (rank.number + 1) % rank.count;
  const int previous = (rank.number + rank.count - 1) % rank.count;
  for (int round = 0; round < 20; ++round) {
    Scope::run([&](Scope& scope) {
      const Link link = rank.link(scope, device, next, previous);
      if (round % 4 != 0) exchange(link, greeting(rank.number, round), greeting(previous, round));
    });
  }
}

void connections(const Rank& rank) {
  check_properties(rank);
  for (int device = 0; device < rank.devices; ++device) {
    connect_all(rank, device);
    reconnect(rank, device);
  }
}

}  // namespace
}  // namespace railyard::test

int main(int argc, char** argv) {
  using namespace railyard::test;
  return run({"nccl_connection", "Checks making and closing connections.", 2, 1, connections}, argc, argv);
}
