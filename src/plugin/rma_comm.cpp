#include "plugin/rma_comm.hpp"

#include "platform/nccl_variables.hpp"

namespace railyard::plugin {
namespace {

Error closed() { return {Fault::usage, "the comm is not connected, or has been closed"}; }

}  // namespace

Result<std::unique_ptr<RmaComm>> RmaComm::listen(int device, std::byte* handle) {
  auto comm = std::make_unique<RmaComm>();
  const Result<ContextId> context = open_further_context();
  if (!context) return context.error();
  comm->context_ = *context;
  comm->runtime_ = *find_runtime(*context);
  const auto start = [&]() -> Status {
    const Host& host = comm->runtime_->host();
    if (!host.one_sided) return host.one_sided;
    if (Status known = comm->runtime_->check_device(device); !known) return known;
    const auto engine = comm->runtime_->engines().join(*context, device);
    if (!engine) return engine.error();
    comm->engine = *engine;
    const bool needs_flushes =
        !host.settings.flush_disable &&
        platform::nccl_number(platform::nccl_variables()("NCCL_NET_FORCE_FLUSH")).value_or(0) != 0;
    wire::Handle contents;
    const auto group =
        comm->engine->access()->groups().listen(contents, needs_flushes, comm->runtime_->claims, comm->engine.get());
    if (!group) return group.error();
    comm->group = *group;
    return wire::encode_handle(contents, handle);
  };
  Status status = start();
  if (status) return comm;
  status.also(comm->close());
  return status.error();
}

Status RmaComm::connect(std::span<void* const> handles, std::uint32_t rank) {
  if (group == nullptr || is_connected) return make_error(Fault::usage, "a listener can be connected only once");
  Status status = connect_to_all(handles, rank);
  is_connected = static_cast<bool>(status);
  if (!status) status.also(close());
  return status;
}

Status RmaComm::connect_to_all(std::span<void* const> handles, std::uint32_t rank) {
  if (Status joined = engine->access()->groups().join(*group, rank, handles.size()); !joined) return joined;
  for (const void* handle : handles) {
    const Result<wire::Handle> contents = wire::decode_handle(static_cast<const std::byte*>(handle));
    if (!contents) return contents.error();
    Status status;
    engine->reach(*contents, [&](Engine& locked) { status = locked.groups().connect(*group, *contents); });
    if (!status) return status;
  }
  while (engine->access()->handshake().has_waiting_hello()) engine->tend_addresses();
  engine->note_connection();
  // NCCL cannot abort this call. So a rank that is stopped is not waited for without end: operations wait for it.
  const std::chrono::duration<double> timeout(runtime_->host().settings.peer_timeout);
  std::optional<Error> failure;
  std::size_t ready = 0;
  engine->poll_until(ofi::OfiFabric::now() + std::chrono::duration_cast<transport::Time>(timeout), [&](Engine&) {
    failure = group->failure;
    while (ready < handles.size() && group->outgoing[ready]->is_ready()) ++ready;
    return failure || ready == handles.size();
  });
  return failure ? Status(*failure) : Status{};
}

// A range that starts where a window does and fits in it is that window again, as in aws-ofi-nccl.
Result<rma::Window*> RmaComm::register_window(ofi::Range range, int type, bool is_never_reset) {
  if (!is_connected) return closed();
  Result<ofi::RegionCache::Allocations> allocations = runtime_->locate(range, type);
  if (!allocations) return allocations.error();
  const std::lock_guard lock(mutex_);
  auto window = std::ranges::find_if(windows_, [&](const Window& one) {
    return one.at(0) == range.data && range.size > 0 && range.size <= one.memory->size &&
           one.is_never_reset == is_never_reset && one.memory->on_gpu == range.gpu.has_value() &&
           std::ranges::mismatch(*allocations, one.allocations).in1 == allocations->end();
  });
  if (window == windows_.end()) {
    auto region = engine->domains().register_range(range, FI_WRITE | FI_READ | FI_REMOTE_WRITE | FI_REMOTE_READ);
    if (!region) return region.error();
    window = windows_.emplace(windows_.end());
    window->region = std::move(*region);
    window->memory = window->region.get();
    window->allocations = std::move(*allocations);
    window->is_never_reset = is_never_reset;
    if (range.gpu && gpu::start_gdrcopy())
      window->map_page = [&mappings = window->mappings](std::uintptr_t page) {
        return mappings.add(page, rma::kGpuPageBytes);
      };
  }
  const Status added = engine->access()->groups().add_window(*group, *window);
  if (!added && window->references == 0) windows_.erase(window);
  if (!added) return added.error();
  ++window->references;
  return &*window;
}

Status RmaComm::deregister_window(const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto window = std::ranges::find_if(windows_, [&](const rma::Window& one) { return &one == handle; });
  if (window == windows_.end()) {
    return make_error(Fault::argument,
                      "the window {} is not registered on this comm. Release each once, on the comm that made it",
                      handle);
  }
  if (--window->references > 0) return {};
  Status status = release(*window);
  windows_.erase(window);
  return status;
}

// A kernel can see a signal, and its host end the window, before the store's completion has been polled.
Status RmaComm::release(Window& window) {
  engine->access()->groups().remove_window(*group, window);
  engine->wait_for_peers([&](Engine& locked) { return locked.groups().is_idle(*group, window); });
  engine->access()->groups().withdraw(*group, window);
  return engine->domains().close(*window.region);
}

Status RmaComm::close() {
  is_connected = false;
  Status status;
  for (const std::lock_guard lock(mutex_); !windows_.empty(); windows_.pop_back())
    status.also(release(windows_.back()));
  if (group != nullptr) {
    engine->access()->groups().hang_up(*group);
    engine->wait_for_peers([&](Engine& locked) { return locked.groups().is_delivered(*group); });
    engine->access()->groups().release(*std::exchange(group, nullptr));
  }
  if (context_ == 0) return status;
  if (engine) status.also(runtime_->engines().leave(engine));
  status.also(close_context(std::exchange(context_, 0)));
  return status;
}

}  // namespace railyard::plugin
