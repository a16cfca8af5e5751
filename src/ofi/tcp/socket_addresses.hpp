// The addresses at which this process's endpoints listen, and those of their peers. libfabric does not tell which
// sockets are an endpoint's, but each has one of these at one end, and no other socket does.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "wire/packet.hpp"

namespace railyard::ofi::tcp {

struct SocketAddresses {
  using Listing = std::shared_ptr<void>;  // The address is listed while it lives.

  // Never destroyed, as endpoints may close at exit.
  static SocketAddresses& of_process() {
    static auto& addresses = *new SocketAddresses;
    return addresses;
  }

  Listing list(const wire::Address& address) {
    std::unique_lock lock(mutex);
    const auto entry = all.insert(address);
    lock.unlock();
    return {nullptr, [this, entry](void* /*null*/) {
              const std::lock_guard again(mutex);
              all.erase(entry);
            }};
  }

  std::mutex mutex;
  std::multiset<wire::Address> all;
};

}  // namespace railyard::ofi::tcp
