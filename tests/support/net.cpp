#include "support/net.hpp"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace railyard::test {
namespace {

using nccl::Result;

struct Log {
  std::mutex mutex;
  std::string text;
  std::string last_warning;
  bool prints = environment::get("NCCL_DEBUG").has_value();
};

// Never destroyed, as a plugin's thread may log during exit.
Log& the_log() {
  static Log& log = *new Log;
  return log;
}

// A group as NCCL passes it.
template <class Size>
auto columns_of(std::span<const Slot> group) {
  constexpr std::size_t kMost = 16;
  struct {
    int count;
    std::array<void*, kMost> data;
    std::array<Size, kMost> sizes;
    std::array<int, kMost> tags;
    std::array<void*, kMost> memories;
  } columns{};
  for (const Slot& slot : group) {
    columns.data.at(columns.count) = slot.data;
    columns.sizes[columns.count] = static_cast<Size>(slot.size);
    columns.tags[columns.count] = slot.tag;
    columns.memories[columns.count++] = slot.memory;
  }
  return columns;
}

template <int V>
class VersionedNet final : public Net {
 public:
  VersionedNet(Library library, void* table) : library_(std::move(library)), net_(*static_cast<nccl::Net<V>*>(table)) {}

  int abi() const override { return V; }
  std::string name() const override { return net_.name; }

  Result init() override {
    if constexpr (V >= 11) return net_.init(&context_, 1, &config_, record_log, nullptr);
    if constexpr (V == 10) return net_.init(record_log, nullptr);
    if constexpr (V < 10) return net_.init(record_log);
  }
  Result finalize() override {
    if constexpr (V >= 11) return net_.finalize(context_);
    return Result::success;
  }
  Result devices(int& count) override { return net_.devices(&count); }

  Result properties(int device, Properties& out) override {
    nccl::NetProperties<V> in;
    std::memset(static_cast<void*>(&in), 0xa5, sizeof in);  // NCCL does not initialise it.
    const Result result = net_.get_properties(device, &in);
    out = {};
    out.name = in.name;
    out.pci_path = in.pci_path;
    out.guid = in.guid;
    out.pointer_support = in.pointer_support;
    out.speed_mbps = in.speed_mbps;
    out.latency_us = in.latency_us;
    out.max_receives = in.max_receives;
    if constexpr (V >= 7) out.device_type = in.device_type;
    if constexpr (V >= 9) out.max_p2p_bytes = in.max_p2p_bytes;
    if constexpr (V >= 12) out = in;
    return result;
  }

  Result listen(int device, Handle& handle, void*& comm) override {
    if constexpr (V >= 11) return net_.listen(context_, device, handle.data(), &comm);
    if constexpr (V < 11) return net_.listen(device, handle.data(), &comm);
  }
  Result connect(int device, Handle& handle, void*& comm) override {
    [[maybe_unused]] nccl::DeviceHandle* none = nullptr;
    if constexpr (V >= 11) return net_.connect(context_, device, handle.data(), &comm, &none);
    if constexpr (V == 10) return net_.connect(device, &config_, handle.data(), &comm, &none);
    if constexpr (V >= 7 && V < 10) return net_.connect(device, handle.data(), &comm, &none);
    if constexpr (V == 6) return net_.connect(device, handle.data(), &comm);
  }
  Result accept(void* listener, void*& comm) override {
    [[maybe_unused]] nccl::DeviceHandle* none = nullptr;
    if constexpr (V >= 7) return net_.accept(listener, &comm, &none);
    if constexpr (V == 6) return net_.accept(listener, &comm);
  }

  Result register_memory(void* comm, void* data, std::size_t size, void*& memory, int type) override {
    return net_.register_memory(comm, data, static_cast<typename nccl::Net<V>::RegionSize>(size), type, &memory);
  }
  Result register_dmabuf(void* comm, void* data, std::size_t size, std::uint64_t offset, int descriptor,
                         void*& memory) override {
    return net_.register_dmabuf(comm, data, size, nccl::kPointerCuda, offset, descriptor, &memory);
  }
  Result deregister_memory(void* comm, void* memory) override { return net_.deregister_memory(comm, memory); }

  Result isend(void* comm, const Slot& message, void*& request) override {
    const auto size = static_cast<Size>(message.size);
    if constexpr (V >= 10) return net_.isend(comm, message.data, size, message.tag, message.memory, nullptr, &request);
    if constexpr (V < 10) return net_.isend(comm, message.data, size, message.tag, message.memory, &request);
  }
  Result irecv(void* comm, std::span<const Slot> group, void*& request) override {
    auto [count, data, sizes, tags, memories] = columns_of<Size>(group);
    if constexpr (V >= 10) {
      return net_.irecv(comm, count, data.data(), sizes.data(), tags.data(), memories.data(), nullptr, &request);
    } else {
      return net_.irecv(comm, count, data.data(), sizes.data(), tags.data(), memories.data(), &request);
    }
  }
  Result iflush(void* comm, std::span<const Slot> group, void*& request) override {
    auto [count, data, sizes, tags, memories] = columns_of<int>(group);
    return net_.iflush(comm, count, data.data(), sizes.data(), memories.data(), &request);
  }
  Result test(void* request, bool& done, int* sizes) override {
    int flag = 0;
    const Result result = net_.test(request, &flag, sizes);
    done = flag != 0;
    completed_requests += done ? 1 : 0;
    return result;
  }

  Result close_send(void* comm) override { return net_.close_send(comm); }
  Result close_receive(void* comm) override { return net_.close_receive(comm); }
  Result close_listen(void* comm) override { return net_.close_listen(comm); }

 private:
  using Size = typename nccl::Net<V>::MessageSize;

  Library library_;
  const nccl::Net<V>& net_;
  nccl::CommConfig config_{-1};
  void* context_ = nullptr;
};

template <int V>
std::unique_ptr<Net> find_table(Library library, int wanted) {
  void* table =
      wanted == 0 || wanted == V ? dlsym(library.get(), fmt::format("ncclNetPlugin_v{}", V).c_str()) : nullptr;
  if (table != nullptr) return std::make_unique<VersionedNet<V>>(std::move(library), table);
  if constexpr (V > kOldestAbi) return find_table<V - 1>(std::move(library), wanted);
  throw std::runtime_error(
      fmt::format("the plugin has no ncclNetPlugin table{}", wanted == 0 ? "" : fmt::format(" v{}", wanted)));
}

}  // namespace

Library open_plugin(std::string plugin) {
  if (plugin.empty()) plugin = environment::get("NCCL_NET_PLUGIN").value_or("libnccl-net.so");
  Library library(dlopen(plugin.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
  if (!library && plugin.find('/') == std::string::npos && !plugin.ends_with(".so")) {
    library.reset(dlopen(fmt::format("libnccl-net-{}.so", plugin).c_str(), RTLD_NOW | RTLD_LOCAL));
  }
  if (!library) throw std::runtime_error(fmt::format("{}. Set NCCL_NET_PLUGIN to the plugin's path", dlerror()));
  return library;
}

std::unique_ptr<Net> Net::load(int abi, std::string plugin) {
  return find_table<kNewestAbi>(open_plugin(std::move(plugin)), abi);
}

void record_log(nccl::LogLevel level, unsigned long subsystems, const char* /*file*/, int /*line*/, const char* format,
                ...) {
  std::array<char, 2048> text{};
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);  // NOLINT(clang-analyzer-valist.Uninitialized)
  va_end(arguments);

  Log& log = the_log();
  const std::lock_guard lock(log.mutex);
  const std::string line = fmt::format("{}{}\n",
                                       level == nccl::LogLevel::warn          ? "WARN "
                                       : level == nccl::LogLevel::trace       ? "TRACE "
                                       : subsystems == nccl::kLogRegistration ? "REG "
                                                                              : "INFO ",
                                       text.data());
  log.text += line;
  if (level == nccl::LogLevel::warn) log.last_warning = text.data();
  if (log.prints) std::fputs(line.c_str(), stderr);
}

void check(Result result, const char* call) {
  if (result == Result::success) return;
  const std::lock_guard lock(the_log().mutex);
  const std::string warning = std::exchange(the_log().last_warning, "");
  throw std::runtime_error(fmt::format("{} returned {}{}", call, static_cast<int>(result),
                                       warning.empty() ? "" : fmt::format(" ({})", warning)));
}

std::string take_log() {
  const std::lock_guard lock(the_log().mutex);
  return std::exchange(the_log().text, "");
}

}  // namespace railyard::test
