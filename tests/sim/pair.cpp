#include "sim/pair.hpp"

#include "support/pattern.hpp"

namespace railyard::sim {
namespace {

transport::Config config_of(const Pair::Setup& setup, std::uint64_t seed, std::uint64_t tuning) {
  transport::Config config = small_config(seed, tuning);
  config.eager_limit = setup.eager_limit;
  config.counters = setup.table;
  return config;
}

}  // namespace

Pair::Pair(const Setup& setup)
    : network(setup.seed, setup.weather),
      sender(network, setup.sender, config_of(setup, 2 * setup.seed, setup.senders_tuning)),
      receiver(network, setup.receiver, config_of(setup, 2 * setup.seed + 1, 0)),
      source(kArena),
      target(kArena),
      source_memory_(sender.fabric.register_memory(source)),
      target_memory_(receiver.fabric.register_memory(target, setup.receiver.reaches_gpu)) {
  test::fill_pattern(source, setup.seed);
  receiving = *receiver.engine.listen(handle);
}

void Pair::start_connecting() { sending = *sender.engine.connect(handle); }

void Pair::connect() {
  start_connecting();
  settle();
  require(sending->is_ready() && receiving->is_ready(), "no connection: {}", error_of(sending));
}

void Pair::settle() {
  constexpr int kQuietRounds = 8;
  for (int quiet = 0; quiet < kQuietRounds; ++quiet) {
    for (int steps = 0; steps < 256 && network.step();) ++steps;
    for (Node* node : {&sender, &receiver}) {
      if (node->is_running() && node->engine.poll() > 0) quiet = 0;
    }
  }
}

void Pair::pass_time(transport::Time time) {
  for (const transport::Time until = network.now + time; network.now < until; settle()) {
    network.now += kTickPeriod;
    network.stir();
    for (Node* node : {&sender, &receiver}) {
      if (node->is_running()) node->attend();
    }
  }
}

transport::Request* Pair::flush() { return receiver.engine.flush(*receiving, {target.data(), 1, 0, &target_memory_}); }

transport::Request* Pair::send(std::size_t size, std::uint32_t tag) {
  const transport::Buffer message{source.data(), size, tag, &source_memory_};
  if (transport::Request* request = sender.engine.send(*sending, message)) return request;
  settle();
  return sender.engine.send(*sending, message);
}

transport::Request& Pair::receive(std::size_t room, std::uint32_t tag, std::size_t offset) {
  const transport::Buffer buffer{&target.at(offset), room, tag, &target_memory_};
  transport::Request* request = receiver.receive(*receiving, buffer);
  if (request == nullptr) throw std::logic_error("a receive was declined");
  return *request;
}

std::vector<Bytes> Pair::intercept(const std::function<void()>& action) {
  std::vector<Bytes> packets;
  auto before = std::exchange(network.on_packet, [&](const SimFabric&, const Bytes& packet) {
    if (wire::type_of(packet) == wire::Type::ping) return true;
    packets.push_back(packet);
    return false;
  });
  action();
  settle();
  network.on_packet = std::move(before);
  return packets;
}

void Pair::inject(const Node& to, const Bytes& packet) {
  network.inject(to.fabric, 0, packet);
  settle();
}

}  // namespace railyard::sim
