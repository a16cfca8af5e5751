// The receives of a sink that shares its rail's queue. Nobody reads them: they take the pings that test a path, and
// where the NIC lacks unsolicited write receive, each write's immediate data uses one up.
#pragma once

#include <vector>

#include "ofi/endpoint.hpp"

namespace railyard::ofi {

class SinkReceives {
 public:
  // All of them share `bytes`, which is registered and holds a ping.
  void prepare(std::size_t count, std::span<std::byte> bytes, void* descriptor) {
    bytes_ = bytes;
    descriptor_ = descriptor;
    contexts_.resize(count);
  }

  // The endpoint is about to close.
  void stop() { endpoint_ = nullptr; }

  int post_all(fid_ep* endpoint) {
    endpoint_ = endpoint;
    const std::size_t count = contexts_.size();
    int code = 0;
    for (std::size_t number = 0; number < count && code == 0; ++number)
      code = post(&contexts_[number], number + 1 < count);
    return code;
  }

  bool owns(const void* context) const {
    return reinterpret_cast<std::uintptr_t>(context) - reinterpret_cast<std::uintptr_t>(contexts_.data()) <
           contexts_.size() * sizeof(fi_context2);
  }

  int post(void* context, bool more) {
    return endpoint_ == nullptr ? 0 : static_cast<int>(post_receive(endpoint_, bytes_, descriptor_, context, more));
  }

 private:
  fid_ep* endpoint_ = nullptr;
  std::span<std::byte> bytes_;
  void* descriptor_ = nullptr;
  std::vector<fi_context2> contexts_;
};

}  // namespace railyard::ofi
