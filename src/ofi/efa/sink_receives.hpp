// The receives of a sink that shares its rail's queue. Nobody reads them: they take the pings that test a path, and
// where the NIC lacks unsolicited write receive, each write's immediate data uses one up.
#pragma once

#include "ofi/rail.hpp"

namespace railyard::ofi::efa {

struct SinkReceives {
  bool owns(const void* context) const {
    return reinterpret_cast<std::uintptr_t>(context) - reinterpret_cast<std::uintptr_t>(contexts.data()) <
           contexts.size() * sizeof(fi_context2);
  }

  // A sink that is closed needs none.
  ssize_t post(fid_ep* sink, void* context, bool more) const {
    return sink == nullptr ? 0 : post_receive(sink, bytes, descriptor, context, more);
  }

  ssize_t post_all(fid_ep* sink) {
    for (fi_context2& context : contexts) {
      if (const ssize_t code = post(sink, &context, &context != &contexts.back()); code != 0) return code;
    }
    return 0;
  }

  std::vector<fi_context2> contexts;
  std::span<std::byte> bytes;  // All of them share these, which are registered and hold a ping.
  void* descriptor = nullptr;
};

}  // namespace railyard::ofi::efa
