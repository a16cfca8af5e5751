// Any NCCL network plugin, loaded as NCCL loads it and called through any of its ABI versions.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "nccl/net.hpp"

namespace railyard::test {

inline constexpr int kOldestAbi = 6;
inline constexpr int kNewestAbi = 12;

using Handle = std::array<std::byte, nccl::kHandleBytes>;

// Those that this thread has seen done. `await` naps while it stands still.
inline thread_local constinit std::size_t completed_requests = 0;

// The newest form of the properties. What an older ABI lacks stays 0.
using Properties = nccl::NetProperties<kNewestAbi>;

struct Slot {
  void* data;
  std::size_t size;
  int tag;
  void* memory;
};

// `plugin` is what NCCL_NET_PLUGIN would be; empty takes that variable.
using Library = std::unique_ptr<void, int (*)(void*)>;
Library open_plugin(std::string plugin = "");

// One context of the plugin. The library stays open for as long as this lives.
class Net {
 public:
  // `abi` 0 takes the newest on offer.
  static std::unique_ptr<Net> load(int abi = 0, std::string plugin = "");

  Net() = default;
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  virtual ~Net() = default;

  virtual int abi() const = 0;
  virtual std::string name() const = 0;
  virtual nccl::Result init() = 0;
  virtual nccl::Result finalize() = 0;  // Succeeds where the ABI has no such call.
  virtual nccl::Result devices(int& count) = 0;
  virtual nccl::Result properties(int device, Properties& out) = 0;
  virtual nccl::Result listen(int device, Handle& handle, void*& comm) = 0;
  virtual nccl::Result connect(int device, Handle& handle, void*& comm) = 0;
  virtual nccl::Result accept(void* listener, void*& comm) = 0;
  virtual nccl::Result register_memory(void* comm, void* data, std::size_t size, void*& memory,
                                       int type = nccl::kPointerHost) = 0;
  virtual nccl::Result register_dmabuf(void* comm, void* data, std::size_t size, std::uint64_t offset, int descriptor,
                                       void*& memory) = 0;
  virtual nccl::Result deregister_memory(void* comm, void* memory) = 0;
  virtual nccl::Result isend(void* comm, const Slot& message, void*& request) = 0;
  virtual nccl::Result irecv(void* comm, std::span<const Slot> group, void*& request) = 0;
  virtual nccl::Result iflush(void* comm, std::span<const Slot> group, void*& request) = 0;
  virtual nccl::Result test(void* request, bool& done, int* sizes) = 0;
  virtual nccl::Result close_send(void* comm) = 0;
  virtual nccl::Result close_receive(void* comm) = 0;
  virtual nccl::Result close_listen(void* comm) = 0;
};

// Throws unless `result` is success. The message has the plugin's last warning.
void check(nccl::Result result, const char* call);

// The logger that plugins are given.
[[gnu::format(printf, 5, 6)]] void record_log(nccl::LogLevel level, unsigned long subsystems, const char* file,
                                              int line, const char* format, ...);

// What plugins have logged since the last call, a line for each message. NCCL_DEBUG also prints it as it comes.
std::string take_log();

}  // namespace railyard::test
