// Two processes with a connection, for monitor.sh to watch. It prints the ids of the sender and the receiver, and then
// "done" for each line of input:
//   send COUNT SIZE    The one sends these messages to the other.
//   offer COUNT SIZE   The same without a word to the other, which may be dead.
//   put COUNT SIZE     The one makes these puts to the other, each with a signal, after one get.
//   starve             The receiver posts a receive that nothing is sent for, and then only waits, even past the
//                      sender's end.
#include <sys/prctl.h>
#include <unistd.h>

#include <iostream>
#include <sstream>

#include "support/child.hpp"
#include "support/rma_rank.hpp"
#include "support/traffic.hpp"

namespace {

using namespace railyard::test;

struct Order {
  std::size_t count = 0;  // 0 to starve.
  std::size_t size = 0;
  bool is_one_sided = false;
};

template <class T>
void put(const Channel& channel, const T& value) {
  channel.put(std::as_bytes(std::span(&value, 1)));
}

template <class T>
T get(const Channel& channel) {
  T value{};
  channel.get(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

template <class End>
void play(Comm comm, const Order& order) {
  Scope scope;
  End end(scope, comm, Script().add({{order.size}}, order.count));
  drive("the messages", end);
}

// Rank 0 is the sender. The ranks last as long as `scope`.
void play_one_sided(Scope& scope, const Channel& other, int number, const Order& order) {
  RmaRank rank(scope, 0);
  put(other, rank.handle);
  std::array handles{rank.handle, rank.handle};
  handles[1 - number] = get<Handle>(other);
  check(rank.rma->connect(handles, number), "connect");
  const RmaWindow data = rank.add_window(order.size, Memory::host);
  const RmaWindow signals = rank.add_window(8, Memory::host);
  const Signal signal{signals.at(0)};
  if (number == 0) {
    rank.get(data.at(0), order.size, data.at(0), 1);
    await("the get", [&] { return rank.step(); });
    for (std::size_t count = 0; count < order.count; ++count) rank.put(data.at(0), order.size, data.at(0), 1, signal);
  }
  await("the puts", [&] { return rank.step() && (number == 0 || signals.word(0) == order.count); });
}

void receive(const Channel& sender) {
  Scope scope;
  Accepting accepting(scope, open_net(scope), 0);
  put(sender, getpid());
  put(sender, accepting.handle);
  drive("a connection", accepting);
  for (Order order; (order = get<Order>(sender)).count > 0; sender.meet())
    order.is_one_sided ? play_one_sided(scope, sender, 1, order) : play<Receiving>(accepting.comm, order);

  const Slot slot = Region(scope, accepting.comm, 8).slot(0, 8);
  void* request = nullptr;
  await("a receive to be taken", [&] {
    check(accepting.comm.net->irecv(accepting.comm.pointer, {&slot, 1}, request), "irecv");
    return request != nullptr;
  });
  prctl(PR_SET_PDEATHSIG, 0);
  sender.meet();
  sleep(60);
}

}  // namespace

int main() try {
  const Child receiver(receive);
  Scope scope;
  const auto receiver_id = get<pid_t>(receiver.channel);
  Connecting connecting{scope, 0, get<Handle>(receiver.channel), {&open_net(scope)}};
  drive("a connection", connecting);
  std::cout << getpid() << ' ' << receiver_id << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    Order order;
    std::string verb;
    std::istringstream(line) >> verb >> order.count >> order.size;
    order.is_one_sided = verb == "put";
    if (verb != "offer") put(receiver.channel, order);
    if (order.is_one_sided) play_one_sided(scope, receiver.channel, 0, order);
    if (verb == "send" || verb == "offer") play<Sending>(connecting.comm, order);
    receiver.channel.meet();
    std::cout << "done\n" << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "talker: " << error.what() << '\n';
  return 1;
}
