// What NCCL holds as a listen, send or receive comm.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "plugin/engine_set.hpp"

namespace railyard::plugin {

class Runtime;

struct Comm {
  enum class Kind : std::uint8_t { listen, send, receive };

  Kind kind;
  std::shared_ptr<LockedEngine> engine;
  proto::Connection* connection;  // A listener's passes to the receive comm.
  Runtime* runtime;
  ContextId context;
  std::map<ofi::Region*, std::size_t> regions{};  // With the number of times that each is registered through this comm.
};

}  // namespace railyard::plugin
