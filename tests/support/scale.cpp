#include "support/scale.hpp"

#include <algorithm>
#include <utility>

#include "base/environment.hpp"
#include "softefa/interface.hpp"
#include "support/pattern.hpp"

namespace railyard::test {
namespace {

constexpr std::size_t kOpenReceives = 32;
constexpr std::size_t kLinksOfEachKind = 12;  // To a peer that stops.

Script eager_script() { return Script{{}, 1, kOpenReceives}.add({{64}}, 4).add({{5000}}, kOpenReceives - 4); }
Script awaited_script() { return Script{{}, 2, kOpenReceives}.add({{9000}}, kOpenReceives); }

// A message whose advert has come is written, however short. On tcp the first link's long ones fill a socket.
Script written_script(std::size_t link) {
  const std::size_t long_ones = link == 0 && !environment::get(softefa::kFolderVariable) ? 16 : 0;
  Script script{{}, 3, kOpenReceives};
  std::vector<Message> group(8, {64});
  for (int tag = 0; Message & message : group) message.tag = tag++;
  return script.add(group, kOpenReceives - long_ones).add({{512 << 10}}, long_ones);
}

template <class Steppers>
bool step_each(Steppers& steppers) {
  return std::ranges::count_if(steppers, [](auto& one) { return one.step(); }) == std::ssize(steppers);
}

bool step_both(std::list<Sending>& senders, std::list<Receiving>& receivers) {
  const bool have_sent = step_each(senders);
  return step_each(receivers) && have_sent;
}

void play_stopped_peer(Scope& scope, const Channel& channel) {
  Net& net = open_net(scope);
  std::list<Sending> senders;
  std::list<Receiving> receivers;
  for (std::size_t number = 0; number < kLinksOfEachKind; ++number) {
    const Link first = link_over(scope, net, channel);
    const Link second = link_over(scope, net, channel);
    receivers.emplace_back(scope, first.receive, written_script(number)).step();
    receivers.emplace_back(scope, second.receive, eager_script());
    senders.emplace_back(scope, first.send, awaited_script());
    // This comes after the adverts.
    exchange(second, Script().add({{20000}}), {});
  }
  channel.meet();
  channel.meet();
  await("the late messages", [&] { return step_both(senders, receivers); });
  channel.meet();
}

void play_aborts_peer(Scope& scope, const Channel& channel, std::size_t count, AbortsPeer peer) {
  Net& net = open_net(scope);
  Scope::run([&](Scope& connections) {
    for (std::size_t number = 0; number < count; ++number) {
      Connecting connecting{connections, 0, {}, {&net}};
      channel.get(connecting.handle);
      drive("connecting", connecting);
    }
    channel.meet();
    if (peer == AbortsPeer::answers) channel.meet();
  });
}

}  // namespace

ManyLinks::ManyLinks(Scope& scope, Net& from, Net& to, std::size_t most)
    : from_(from), to_(to), source_(most * kMessageBytes), target_(most * kMessageBytes) {
  pairs_.reserve(most);
  fill_pattern(source_.bytes, most);
  // Should the test fail, `finalize` finds the connections still open.
  scope.defer("free", [source = source_.owner, target = target_.owner] { return nccl::Result::success; });
}

void ManyLinks::connect(std::size_t more) {
  for (; more > 0; more -= std::min(more, kAtOnce)) connect_some(std::min(more, kAtOnce));
}

void ManyLinks::connect_some(std::size_t count) {
  std::vector<std::pair<Handle, void*>> listeners(count);
  for (auto& [handle, listener] : listeners) check(to_.listen(0, handle, listener), "listen");
  pairs_.resize(pairs_.size() + count);
  const std::span fresh = std::span(pairs_).last(count);
  await("connecting", [&] {
    for (std::size_t number = 0; number < count; ++number) {
      auto& [sender, receiver] = fresh[number];
      if (sender.comm == nullptr) check(from_.connect(0, listeners[number].first, sender.comm), "connect");
      if (receiver.comm == nullptr) check(to_.accept(listeners[number].second, receiver.comm), "accept");
    }
    return std::ranges::all_of(fresh, [](const Pair& pair) { return pair.sender.comm && pair.receiver.comm; });
  });
  for (const auto& [handle, listener] : listeners) check(to_.close_listen(listener), "closeListen");
  for (auto& [sender, receiver] : fresh) {
    check(from_.register_memory(sender.comm, source_.bytes.data(), source_.bytes.size(), sender.memory), "regMr");
    check(to_.register_memory(receiver.comm, target_.bytes.data(), target_.bytes.size(), receiver.memory), "regMr");
  }
}

void ManyLinks::post_receive(std::size_t number) {
  End& end = pairs_[number].receiver;
  const Slot slot{&target_.bytes[number * kMessageBytes], kMessageBytes, 0, end.memory};
  check(to_.irecv(end.comm, {&slot, 1}, end.request), "irecv");
  if (end.request == nullptr) throw std::runtime_error(fmt::format("connection {} cannot open a receive", number));
  check(to_.test(end.request, end.is_done, nullptr), "test");
}

void ManyLinks::post_receives() {
  for (std::size_t number = 0; number < pairs_.size(); ++number) post_receive(number);
}

bool ManyLinks::step(std::size_t number) {
  auto& [sender, receiver] = pairs_[number];
  if (receiver.request == nullptr) post_receive(number);
  const Slot message{&source_.bytes[number * kMessageBytes], kMessageBytes, 0, sender.memory};
  if (sender.request == nullptr) check(from_.isend(sender.comm, message, sender.request), "isend");
  if (sender.request != nullptr && !sender.is_done) check(from_.test(sender.request, sender.is_done, nullptr), "test");
  if (!receiver.is_done) check(to_.test(receiver.request, receiver.is_done, nullptr), "test");
  return sender.is_done && receiver.is_done;
}

void ManyLinks::carry() {
  for (std::size_t end = pairs_.size(), begin = 0; end > 0; end = begin) {
    begin = end - std::min(end, kAtOnce);
    await("a message on each connection", [&] {
      bool are_done = true;
      for (std::size_t number = end; number-- > begin;) are_done &= step(number);
      return are_done;
    });
  }
  const std::size_t size = pairs_.size() * kMessageBytes;
  if (!std::ranges::equal(source_.bytes.first(size), target_.bytes.first(size)))
    throw std::runtime_error("a message is wrong");
  fill_with(target_.bytes, std::byte{0});
  for (auto& [sender, receiver] : pairs_) {
    sender = {sender.comm, sender.memory};
    receiver = {receiver.comm, receiver.memory};
  }
}

void ManyLinks::close() {
  for (const auto& [sender, receiver] : pairs_) {
    check(from_.deregister_memory(sender.comm, sender.memory), "deregMr");
    check(from_.close_send(sender.comm), "closeSend");
    check(to_.deregister_memory(receiver.comm, receiver.memory), "deregMr");
    check(to_.close_receive(receiver.comm), "closeRecv");
  }
  pairs_.clear();
}

StoppedPeers::Peer::Peer()
    : process([](const Channel& channel) { Scope::run([&](Scope& scope) { play_stopped_peer(scope, channel); }); }) {}

bool StoppedPeers::Peer::step() { return step_both(senders, receivers); }

void StoppedPeers::connect(Scope& scope, Net& net) {
  for (auto& [process, senders, receivers] : peers_) {
    for (std::size_t number = 0; number < kLinksOfEachKind; ++number) {
      const Link first = link_over(scope, net, process.channel);
      const Link second = link_over(scope, net, process.channel);
      senders.emplace_back(scope, first.send, written_script(number));
      senders.emplace_back(scope, second.send, eager_script());
      receivers.emplace_back(scope, first.receive, awaited_script());
      exchange(second, {}, Script().add({{20000}}));
    }
    process.channel.meet();
  }
}

void StoppedPeers::stop_and_send() {
  for (const Peer& peer : peers_) peer.process.pause();
  if (step()) throw std::runtime_error("nothing waits for the stopped peers");
}

bool StoppedPeers::step() { return step_each(peers_); }

void StoppedPeers::finish() {
  for (Peer& peer : peers_) {
    peer.process.resume();
    peer.process.channel.meet();
    drive("the late messages", peer);
    peer.process.channel.meet();
    if (peer.process.wait() != 0) throw std::runtime_error("a peer that was stopped has failed");
  }
}

void abort_communicators(std::size_t count, AbortsPeer peer, const std::function<void()>& between) {
  constexpr std::size_t kRoom = 512 << 10;
  struct Communicator {
    std::unique_ptr<Net> net = Net::load();
    void* comm = nullptr;
    void* memory = nullptr;
  };
  Child process([&](const Channel& channel) {
    Scope::run([&](Scope& scope) { play_aborts_peer(scope, channel, count, peer); });
  });
  const HostBytes target(kRoom);
  std::vector<Communicator> communicators(count);
  for (auto& [net, comm, memory] : communicators) {
    Handle handle{};
    void* request = nullptr;
    check(net->init(), "init");
    check(net->listen(0, handle, request), "listen");
    process.channel.put(handle);
    await("accepting", [&, &net = net, &comm = comm] { return check(net->accept(request, comm), "accept"), comm; });
    check(net->close_listen(request), "closeListen");
    check(net->register_memory(comm, target.bytes.data(), kRoom, memory), "regMr");
    const Slot slot{target.bytes.data(), kRoom, 0, memory};
    for (std::size_t open = 0; open < kOpenReceives; ++open) check(net->irecv(comm, {&slot, 1}, request), "irecv");
    bool done = false;
    check(net->test(request, done, nullptr), "test");
  }
  peer == AbortsPeer::has_gone ? process.kill() : process.channel.meet();
  for (const auto& [net, comm, memory] : communicators) {
    check(net->deregister_memory(comm, memory), "deregMr");
    check(net->close_receive(comm), "closeRecv");
    check(net->finalize(), "finalize");
    between();
  }
  if (peer == AbortsPeer::answers) process.channel.meet();
  if (peer != AbortsPeer::has_gone && process.wait() != 0) throw std::runtime_error("the aborts' peer has failed");
}

}  // namespace railyard::test
