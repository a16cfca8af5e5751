// The calls of NCCL's progress thread. Each takes its engine's lock once, and allocates nothing in steady state.
#include <cstdio>

#include "gpu/cuda.hpp"
#include "gpu/nvtx.hpp"
#include "plugin/net_calls.hpp"

namespace railyard::plugin {
namespace {

// An empty buffer's address and handle may be anything.
bool is_registered(const Comm& comm, const proto::Buffer& buffer) {
  const auto* region = static_cast<const ofi::Region*>(buffer.memory);
  return buffer.size == 0 ||
         (region != nullptr && comm.engine->owns(*region) && region->contains(buffer.data, buffer.size));
}

proto::Buffer make_buffer(void* data, std::size_t size, int tag, void* memory) {
  return {static_cast<std::byte*>(data), size, static_cast<std::uint32_t>(tag),
          size == 0 ? nullptr : static_cast<const ofi::Region*>(memory)};
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_unregistered(const char* call, const Comm& comm, void* data,
                                                              std::size_t size, const proto::Memory* memory) {
  const auto* region = static_cast<const ofi::Region*>(memory);
  const std::string why =
      region == nullptr ? "have no memory handle"
      : !comm.engine->owns(*region)
          ? "have the memory handle of another communicator or device"
          : fmt::format("are outside their handle's {} bytes at {}", region->size, std::bit_cast<void*>(region->begin));
  return report(call, make_error(Fault::argument, "{} bytes at {} {}. Register them on this comm with regMr",
                                 static_cast<std::ptrdiff_t>(size), data, why));
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_size(std::size_t size) {
  return report("isend",
                make_error(Fault::argument, "a message of {} bytes is not between 0 and the limit of {}. Split it",
                           static_cast<std::ptrdiff_t>(size), wire::kMaxMessageBytes));
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_group(int count) {
  return report("irecv",
                make_error(Fault::argument, "a group of {} buffers is not between 1 and {}", count, proto::kMaxGroup));
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_null_request() noexcept try {
  return report("test", {Fault::argument, "the request is null. Repeat an isend or irecv that returned none"});
} catch (...) {
  return report_exception("test");
}

[[gnu::cold, gnu::noinline]] void begin_range(proto::Request& request, const char* what, std::size_t bytes) {
  const proto::Connection& connection = *request.connection;
  std::array<char, 256> text;
  std::snprintf(text.data(), text.size(), "%s %s on %s", what, connection.peer->name.c_str(),
                static_cast<LockedEngine*>(connection.user)->traced_as());
  request.mark = nvtx::begin(text.data(), bytes);
  request.is_marked = 1;
}

proto::Request* traced(const LockedEngine::Access& engine, proto::Request* request, const char* what,
                       std::size_t bytes) {
  if (engine.owner().traced_as() != nullptr && request != nullptr) [[unlikely]] {
    begin_range(*request, what, bytes);
  }
  return request;
}

void end_range(proto::Request& request) {
  if (std::exchange(request.is_marked, 0) != 0) nvtx::end(request.mark);
}

[[gnu::cold, gnu::noinline]] nccl::Result report_failure(proto::Request& request) {
  end_range(request);
  return report("test", *request.connection->error);
}

nccl::Result send(Comm& comm, const proto::Buffer& message, void** request) {
  auto& connection = static_cast<proto::SendConnection&>(*comm.connection);
  const auto engine = comm.engine->access();
  proto::Request* const sent = traced(engine, engine->send(connection, message), "send to", message.size);
  if (sent == nullptr && connection.error) [[unlikely]] {
    return report("isend", *connection.error);
  }
  *request = sent;
  return nccl::Result::success;
}

[[gnu::noinline]] nccl::Result send_nothing(Comm& comm, int tag, void** request) {
  return send(comm, make_buffer(nullptr, 0, tag, nullptr), request);
}

[[gnu::noinline]] nccl::Result receive_group(Comm& comm, int count, void** data, const std::size_t* sizes,
                                             const int* tags, void** memories, void** request) {
  if (count < 1 || count > static_cast<int>(proto::kMaxGroup)) [[unlikely]] {
    return refuse_group(count);
  }
  std::array<proto::Buffer, proto::kMaxGroup> group;
  for (int i = 0; i < count; ++i) {
    group[i] = make_buffer(data[i], sizes[i], tags[i], memories == nullptr ? nullptr : memories[i]);
    if (!is_registered(comm, group[i])) [[unlikely]] {
      return refuse_unregistered("irecv", comm, group[i].data, group[i].size, group[i].memory);
    }
  }
  auto& connection = static_cast<proto::ReceiveConnection&>(*comm.connection);
  const auto engine = comm.engine->access();
  *request = traced(engine, engine->receive(connection, std::span(group).first(count)), "receive from", sizes[0]);
  return nccl::Result::success;
}

bool is_plain(const proto::Request& request) { return request.count == 1 && request.is_marked == 0; }

nccl::Result finish(Engine& engine, proto::Request& request, int* done, int* sizes) {
  if (!is_plain(request)) [[unlikely]] {
    if (sizes != nullptr) std::copy_n(request.sizes.begin(), request.count, sizes);
    end_range(request);
  } else if (sizes != nullptr) {
    sizes[0] = request.sizes[0];
  }
  engine.finish(request);
  *done = 1;
  return nccl::Result::success;
}

[[gnu::noinline, gnu::flatten]] nccl::Result poll_and_test(proto::Request& awaited, int* done, int* sizes,
                                                           LockedEngine& owner) noexcept try {
  const LockedEngine::Access engine(owner, std::adopt_lock);
  if (awaited.pending != 0) {
    engine->poll_for(*awaited.connection);
    if (awaited.has_failed()) [[unlikely]] {
      return report_failure(awaited);
    }
    if (awaited.pending != 0) return nccl::Result::success;
  }
  return finish(*engine, awaited, done, sizes);
} catch (...) {
  return report_exception("test");
}

[[gnu::cold, gnu::noinline]] nccl::Result wait_and_test(proto::Request& awaited, int* done, int* sizes,
                                                        LockedEngine& owner) noexcept {
  owner.lock().lock();
  return poll_and_test(awaited, done, sizes, owner);
}

}  // namespace

[[gnu::flatten]] nccl::Result isend(void* comm, void* data, std::size_t size, int tag, void* memory,
                                    void** request) noexcept try {
  *request = nullptr;
  Comm* sender = as_comm(comm, Comm::Kind::send);
  if (sender == nullptr) [[unlikely]] {
    return report_wrong_comm("isend", Comm::Kind::send);
  }
  if (size == 0 || size > wire::kMaxMessageBytes) [[unlikely]] {
    return size == 0 ? send_nothing(*sender, tag, request) : refuse_size(size);
  }
  const proto::Buffer message = make_buffer(data, size, tag, memory);
  if (!is_registered(*sender, message)) [[unlikely]] {
    return refuse_unregistered("isend", *sender, data, size, message.memory);
  }
  return send(*sender, message, request);
} catch (...) {
  return report_exception("isend");
}

// NCCL's hint that completion is optional, a 1 in `*request`, is ignored: the GPU polls the data itself and gains
// nothing, while a receive that ended early would let a late write land in a buffer that is in use again.
[[gnu::flatten]] nccl::Result irecv(void* comm, int count, void** data, const std::size_t* sizes, const int* tags,
                                    void** memories, void** request) noexcept try {
  *request = nullptr;
  Comm* receiver = as_comm(comm, Comm::Kind::receive);
  if (receiver == nullptr) [[unlikely]] {
    return report_wrong_comm("irecv", Comm::Kind::receive);
  }
  // Nearly every receive has one buffer, and gets code with no loops.
  if (count == 1 && memories != nullptr) [[likely]] {
    const proto::Buffer buffer{static_cast<std::byte*>(data[0]), sizes[0], static_cast<std::uint32_t>(tags[0]),
                               static_cast<const ofi::Region*>(memories[0])};
    if (buffer.size > 0 && is_registered(*receiver, buffer)) [[likely]] {
      auto& connection = static_cast<proto::ReceiveConnection&>(*receiver->connection);
      const auto engine = receiver->engine->access();
      *request = traced(engine, engine->receive(connection, buffer), "receive from", buffer.size);
      return nccl::Result::success;
    }
  }
  return receive_group(*receiver, count, data, sizes, tags, memories, request);
} catch (...) {
  return report_exception("irecv");
}

// A null request says that there is nothing to wait for. All buffers of a receive are on one GPU, so any will do.
nccl::Result iflush(void* comm, int count, void** data, int* sizes, void** memories, void** request) noexcept try {
  *request = nullptr;
  Comm* receiver = as_comm(comm, Comm::Kind::receive);
  if (receiver == nullptr) [[unlikely]] {
    return report_wrong_comm("iflush", Comm::Kind::receive);
  }
  const Settings& settings = receiver->runtime->host().settings;
  for (int i = 0; i < count && !settings.flush_disable; ++i) {
    const auto* region = static_cast<const ofi::Region*>(memories[i]);
    if (sizes[i] <= 0 || region == nullptr || !region->on_gpu) continue;
    if (settings.cuda_flush && gpu::flush()) break;
    // For a user's buffer, NCCL's address here is not always that of the receive.
    void* const place = region->contains(data[i], 1) ? data[i] : std::bit_cast<void*>(region->begin);
    const proto::Buffer buffer = make_buffer(place, 1, 0, memories[i]);
    if (!is_registered(*receiver, buffer)) [[unlikely]] {
      return refuse_unregistered("iflush", *receiver, data[i], sizes[i], region);
    }
    auto& connection = static_cast<proto::ReceiveConnection&>(*receiver->connection);
    const auto engine = receiver->engine->access();
    *request = traced(engine, engine->flush(connection, buffer), "flush after", sizes[i]);
    break;
  }
  return nccl::Result::success;
} catch (...) {
  return report_exception("iflush");
}

// A request that is complete already needs no call, and so no frame.
[[gnu::flatten]] nccl::Result test(void* request, int* done, int* sizes) noexcept {
  *done = 0;
  if (request == nullptr) [[unlikely]] {
    return refuse_null_request();
  }
  auto& awaited = *static_cast<proto::Request*>(request);
  auto& owner = *static_cast<LockedEngine*>(awaited.connection->user);
  if (!owner.lock().try_lock()) [[unlikely]] {
    return wait_and_test(awaited, done, sizes, owner);
  }
  if (awaited.pending != 0 || !is_plain(awaited) || owner.has_signals())
    return poll_and_test(awaited, done, sizes, owner);
  const std::lock_guard lock(owner.lock(), std::adopt_lock);
  return finish(owner.under_lock(), awaited, done, sizes);
}

}  // namespace railyard::plugin
