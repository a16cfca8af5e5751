// Two processes with a connection, for monitor.sh to watch. It prints the ids of the sender and the receiver, and then
// "done" for each line of input:
//   send COUNT SIZE    The one sends these messages to the other.
//   starve             The receiver posts a receive that nothing is sent for, and then only waits, even past the
//                      sender's end.
#include <sys/prctl.h>
#include <unistd.h>

#include <iostream>
#include <sstream>

#include "support/child.hpp"
#include "support/traffic.hpp"

namespace {

using namespace railyard::test;

struct Order {
  std::size_t count = 0;  // 0 to starve.
  std::size_t size = 0;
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

void receive(const Channel& sender) {
  Scope scope;
  Accepting accepting(scope, open_net(scope), 0);
  put(sender, getpid());
  put(sender, accepting.handle);
  drive("a connection", accepting);
  for (Order order; (order = get<Order>(sender)).count > 0; sender.meet()) play<Receiving>(accepting.comm, order);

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
    put(receiver.channel, order);
    if (verb == "send") play<Sending>(connecting.comm, order);
    receiver.channel.meet();
    std::cout << "done\n" << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "talker: " << error.what() << '\n';
  return 1;
}
