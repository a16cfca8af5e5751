// The calls of NCCL's progress thread. Each takes its engine's lock once, and allocates nothing in steady state.
#include <cstdio>

#include "gpu/cuda.hpp"
#include "gpu/nvtx.hpp"
#include "plugin/net_calls.hpp"

namespace railyard::plugin {
namespace {

// An empty buffer's address and handle may be anything.
bool is_registered(const Comm& comm, const transport::Buffer& buffer) {
  const auto* region = static_cast<const ofi::Region*>(buffer.memory);
  return buffer.size == 0 ||
         (region != nullptr && comm.engine->owns(*region) && region->contains(buffer.data, buffer.size));
}

transport::Buffer make_buffer(void* data, std::size_t size, int tag, void* memory) {
  return {static_cast<std::byte*>(data), size, static_cast<std::uint32_t>(tag),
          size == 0 ? nullptr : static_cast<const ofi::Region*>(memory)};
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_unregistered(const char* call, const Comm& comm, void* data,
                                                              std::size_t size, const transport::Memory* memory) {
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
  return report("irecv", make_error(Fault::argument, "a group of {} buffers is not between 1 and {}", count,
                                    transport::kMaxGroup));
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_null_request() {
  return report("test", {Fault::argument, "the request is null. Repeat an isend or irecv that returned none"});
}

[[gnu::cold, gnu::noinline]] void begin_range(transport::Request& request, const char* what, std::size_t bytes) {
  const transport::Connection& connection = *request.connection;
  std::array<char, 256> text;
  std::snprintf(text.data(), text.size(), "%s %s on %s", what, connection.peer->name.c_str(),
                static_cast<LockedEngine*>(connection.user)->traced_as());
  request.mark = nvtx::begin(text.data(), bytes);
}

transport::Request* traced(const LockedEngine::Access& engine, transport::Request* request, const char* what,
                           std::size_t bytes) {
  if (engine.owner().traced_as() != nullptr && request != nullptr) [[unlikely]] {
    begin_range(*request, what, bytes);
  }
  return request;
}

void end_range(transport::Request& request) {
  if (request.mark) [[unlikely]] {
    nvtx::end(*std::exchange(request.mark, std::nullopt));
  }
}

[[gnu::cold, gnu::noinline]] nccl::Result report_failure(transport::Request& request) {
  end_range(request);
  return report("test", *request.connection->error);
}

}  // namespace

[[gnu::flatten]] nccl::Result isend(void* comm, void* data, std::size_t size, int tag, void* memory,
                                    void** request) noexcept try {
  *request = nullptr;
  Comm* sender = as_comm(comm, Comm::Kind::send);
  if (sender == nullptr) [[unlikely]] {
    return report_wrong_comm("isend", Comm::Kind::send);
  }
  if (size > wire::kMaxMessageBytes) [[unlikely]] {
    return refuse_size(size);
  }
  const transport::Buffer message = make_buffer(data, size, tag, memory);
  if (!is_registered(*sender, message)) [[unlikely]] {
    return refuse_unregistered("isend", *sender, data, size, message.memory);
  }
  auto& connection = static_cast<p2p::SendConnection&>(*sender->connection);
  const auto engine = sender->engine->access();
  *request = traced(engine, engine->send(connection, message), "send to", size);
  if (*request == nullptr && connection.error) [[unlikely]] {
    return report("isend", *connection.error);
  }
  return nccl::Result::success;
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
  if (count < 1 || count > static_cast<int>(transport::kMaxGroup)) [[unlikely]] {
    return refuse_group(count);
  }
  std::array<transport::Buffer, transport::kMaxGroup> group;
  for (int i = 0; i < count; ++i) {
    group[i] = make_buffer(data[i], sizes[i], tags[i], memories == nullptr ? nullptr : memories[i]);
    if (!is_registered(*receiver, group[i])) [[unlikely]] {
      return refuse_unregistered("irecv", *receiver, group[i].data, group[i].size, group[i].memory);
    }
  }
  auto& connection = static_cast<p2p::ReceiveConnection&>(*receiver->connection);
  const auto engine = receiver->engine->access();
  *request = traced(engine, engine->receive(connection, std::span(group).first(count)), "receive from", sizes[0]);
  return nccl::Result::success;
} catch (...) {
  return report_exception("irecv");
}

// A null request says that there is nothing to wait for. All buffers of a receive are on one GPU, so any will do.
[[gnu::flatten]] nccl::Result iflush(void* comm, int count, void** data, int* sizes, void** memories,
                                     void** request) noexcept try {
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
    const transport::Buffer buffer = make_buffer(place, 1, 0, memories[i]);
    if (!is_registered(*receiver, buffer)) [[unlikely]] {
      return refuse_unregistered("iflush", *receiver, data[i], sizes[i], region);
    }
    auto& connection = static_cast<p2p::ReceiveConnection&>(*receiver->connection);
    const auto engine = receiver->engine->access();
    *request = traced(engine, engine->flush(connection, buffer), "flush after", sizes[i]);
    break;
  }
  return nccl::Result::success;
} catch (...) {
  return report_exception("iflush");
}

[[gnu::flatten]] nccl::Result test(void* request, int* done, int* sizes) noexcept try {
  *done = 0;
  if (request == nullptr) [[unlikely]] {
    return refuse_null_request();
  }
  auto& awaited = *static_cast<transport::Request*>(request);
  const auto engine = static_cast<LockedEngine*>(awaited.connection->user)->access();
  if (awaited.pending != 0) engine->poll(awaited.connection);
  if (awaited.pending != 0) return awaited.has_failed() ? report_failure(awaited) : nccl::Result::success;
  for (unsigned i = 0; sizes != nullptr && i < awaited.count; ++i) sizes[i] = awaited.sizes[i];
  end_range(awaited);
  engine->finish(awaited);
  *done = 1;
  return nccl::Result::success;
} catch (...) {
  return report_exception("test");
}

}  // namespace railyard::plugin
