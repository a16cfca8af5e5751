// What NCCL holds as a listen, send or receive comm.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <thread>

#include "plugin/engine_set.hpp"

namespace railyard::plugin {

class Runtime;

struct Comm {
  enum class Kind : std::uint8_t { listen, send, receive };

  Kind kind;
  std::shared_ptr<LockedEngine> engine;
  transport::Connection* connection;  // A listener's passes to the receive comm.
  Runtime* runtime;
  ContextId context;
  // Without contexts, only the thread that makes its connections tells one communicator from another.
  std::thread::id thread = context == kNoContext ? std::this_thread::get_id() : std::thread::id();
  std::map<ofi::Region*, std::size_t> regions{};  // With the number of times that each is registered through this comm.
};

}  // namespace railyard::plugin
