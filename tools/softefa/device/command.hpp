// One uverbs command, as the kernel's RDMA core and EFA's driver see it.
#pragma once

#include <cerrno>

#include "softefa/device/objects.hpp"

namespace softefa {

// Thrown to end a command with an errno. A command changes nothing before its last check.
struct Refusal {
  int error;
};

inline void require(bool holds, int error) {
  if (!holds) throw Refusal{error};
}

struct Command {
  template <class T>
  T input() const {
    require(request.core.size >= sizeof(T), ENOSPC);
    return request.core.as<T>();
  }

  // The driver's part, of which `least` bytes must be there, and nothing that the driver does not know.
  template <class T>
  T driver_input(std::size_t least) const {
    const auto given = request.driver.as<T>();
    require(request.driver.size >= least && request.driver.is_cleared_from(offsetof(T, reserved)) && given.mask == 0,
            EINVAL);
    return given;
  }
  void require_no_driver_input() const { require(request.driver.is_cleared_from(0), EINVAL); }

  template <class T>
  T& find(std::map<Id, T>& all, Id handle) const {
    const auto found = all.find(handle);
    require(found != all.end() && found->second.context == caller.context, EINVAL);
    return found->second;
  }

  Id domain_with(Id handle) const { return handle == 0 ? objects.contexts.at(caller.context).first_domain : handle; }

  Objects& objects;
  Owned caller;
  const Request& request;
  Descriptor attached;
};

// The lowest that is free. The firmware answers a lack of any resource with ENOMEM.
template <class T>
std::uint16_t free_number(const std::map<std::uint16_t, T>& used, std::uint64_t limit) {
  require(used.size() < limit, ENOMEM);
  std::uint16_t number = 0;
  for (auto next = used.begin(); next != used.end() && next->first == number; ++next) ++number;
  return number;
}

// Any request about an open device file.
Reply serve(Command command);

Reply create_completion_queue(Command& command);
Reply destroy_completion_queue(Command& command);
Reply create_queue_pair(Command& command);
Reply modify_queue_pair(Command& command);
Reply query_queue_pair(Command& command);
Reply destroy_queue_pair(Command& command);

}  // namespace softefa
