// Connections, and messages over them in which every byte and size is checked.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "support/gpu.hpp"
#include "support/net.hpp"
#include "support/scope.hpp"

namespace railyard::test {

// Calls `is_done` until it holds. Throws if that takes so long that it must be a hang.
void await(const char* what, const std::function<bool()>& is_done);
// The same without a copy on the heap.
template <class Done>
void await(const char* what, const Done& is_done) {
  await(what, std::function<bool()>(std::cref(is_done)));
}

// Calls `test` until the request is done, and returns its first size.
int await_request(Net& net, void* request);

// One end of a connection.
struct Comm {
  Net* net = nullptr;
  void* pointer = nullptr;
  Memory memory = Memory::host;  // Of the buffers that are made for it.
};

// Opens a context of the plugin, which the scope finalizes.
Net& open_net(Scope& scope, int abi = 0);

// A comm that is being made. The scope closes it.
class Accepting {
 public:
  Accepting(Scope& scope, Net& net, int device);
  bool step();

  Handle handle{};
  Comm comm;

 private:
  Scope& scope_;
  std::shared_ptr<void*> listener_;
};

struct Connecting {
  bool step();

  Scope& scope;
  int device;
  Handle handle;
  Comm comm;
};

// Steps all of its arguments until each is done.
template <class... Steppers>
void drive(const char* what, Steppers&... steppers) {
  await(what, [&] { return (static_cast<int>(steppers.step()) & ...) != 0; });
}

struct Link {
  Comm send;
  Comm receive;
};

// A connection whose two ends are both in this process.
Link link_locally(Scope& scope, Net& from, Net& to, int from_device, int to_device);
inline Link link_locally(Scope& scope, Net& from, Net& to, int device = 0) {
  return link_locally(scope, from, to, device, device);
}

// Registers the bytes in the comm's way, and returns the handle. The scope deregisters them.
void* register_bytes(Scope& scope, Comm comm, std::span<std::byte> bytes);

// Waits until a finished receive is visible to the GPU.
void flush(Comm comm, std::span<const Slot> group);

// Registered memory. The scope deregisters and frees it.
struct Region {
  Region(Scope& scope, Comm comm, std::size_t size);
  Slot slot(std::size_t offset, std::size_t size, int tag = 0) const {
    return {bytes.data() + offset, size, tag, memory};
  }

  std::span<std::byte> bytes;
  void* memory = nullptr;
};

struct Message {
  std::size_t size;
  std::size_t room = size;  // The size of its receive.
  int tag = 0;
};

struct Script {
  // The messages of one receive. They are sent last first, so their tags must differ.
  std::vector<std::vector<Message>> groups;
  std::uint64_t seed = 0;  // Of the payloads.
  std::size_t depth = 8;   // Receives in flight.

  Script& add(const std::vector<Message>& group, std::size_t times = 1) {
    groups.insert(groups.end(), times, group);
    return *this;
  }
};

// What `fill_pattern` takes for one message.
std::uint64_t pattern_of(const Script& script, std::size_t group, std::size_t position);

// Every shape of traffic, at sizes around each default threshold.
Script varied_script(std::uint64_t seed);

class Sending {
 public:
  Sending(Scope& scope, Comm comm, const Script& script);
  bool step();

 private:
  Comm comm_;
  std::size_t depth_;
  std::deque<Slot> unsent_;
  std::deque<std::pair<void*, Slot>> in_flight_;
};

class Receiving {
 public:
  Receiving(Scope& scope, Comm comm, Script script);
  bool step();

 private:
  void verify(std::size_t group, std::span<const int> sizes) const;

  Comm comm_;
  Script script_;
  std::vector<std::vector<Slot>> slots_;
  std::deque<void*> in_flight_;
  std::size_t done_ = 0;
};

// Plays the script from `link.send` while `link.receive` checks `expected`, and releases the memory of both.
void exchange(const Link& link, const Script& script, const Script& expected);
inline void exchange(const Link& link, const Script& script) { exchange(link, script, script); }

}  // namespace railyard::test
