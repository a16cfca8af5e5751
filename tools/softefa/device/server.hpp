// The device's thread: it answers calls, moves data, and sleeps when there is neither.
#pragma once

#include <poll.h>

#include <filesystem>

#include "softefa/device/crew.hpp"
#include "softefa/device/faults.hpp"

namespace softefa {

class Server {
 public:
  // Makes `socket` and `arena` in the folder. With a crew it only answers calls.
  Server(const std::filesystem::path& folder, const std::vector<std::string>& nic_names, Behaviour behaviour,
         unsigned crew);

  Board& board() { return objects_.board; }
  const Counters& counters() const { return wire_.counters; }
  bool has_overrun() { return wire_.counters.overruns + crew_.overruns() > 0; }
  void add_fault(const std::string& text);

  // Returns when `descriptor` can be read.
  void run_until(int descriptor);

 private:
  void serve_sockets();
  bool serve(int socket, pid_t process);
  timespec time_to_sleep() const;

  Objects objects_;
  Wire wire_;
  Crew crew_;
  const bool stays_awake_;
  Clock::time_point awake_until_;
  std::vector<pollfd> sockets_;  // The caller's descriptor, the listener, and then the processes.
  std::map<int, pid_t> processes_;
  std::vector<pid_t> users_;  // Those that have made something, in order. 0 once one has gone.
  std::multimap<Clock::time_point, std::function<void()>> faults_;
};

}  // namespace softefa
