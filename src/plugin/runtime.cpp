#include "plugin/runtime.hpp"

#include "base/environment.hpp"
#include "gpu/cuda.hpp"
#include "plugin/declining.hpp"
#include "plugin/nccl_settings.hpp"
#include "wire/handle.hpp"

namespace railyard::plugin {

Runtime::Runtime(Host host) try : host_(std::move(host)), engines_(host_) {
} catch (const std::system_error& error) {
  refuse_to_start(no_thread(error), load_settings(environment::entries()).values);
}

Status Runtime::check_device(int device) const {
  if (device >= 0 && static_cast<std::size_t>(device) < host_.devices.size()) return {};
  return make_error(Fault::argument, "there is no device {}: they are numbered from 0 to {}", device,
                    host_.devices.size() - 1);
}

template <class Start>
Result<Comm*> Runtime::open_comm(Comm::Kind kind, ContextId context, int device, Start start) {
  if (Status known = check_device(device); !known) return known.error();
  const auto engine = engines_.join(context, device);
  if (!engine) return engine.error();
  Comm& comm = keep({kind, *engine, nullptr, this, context});
  const auto connection = start(*comm.engine);
  if (!connection) return abandon(comm, connection.error());
  comm.connection = *connection;
  comm.connection->user = comm.engine.get();
  return &comm;
}

Comm& Runtime::keep(Comm comm) {
  auto kept = std::make_unique<Comm>(std::move(comm));
  Comm& reference = *kept;
  const std::lock_guard lock(mutex_);
  comms_.emplace(&reference, std::move(kept));
  return reference;
}

Error Runtime::abandon(Comm& comm, const Error& why) {
  Status status = why;
  status.also(close(comm));
  return status.error();
}

Result<Comm*> Runtime::listen(ContextId context, int device, std::byte* handle) {
  wire::Handle contents;
  auto comm = open_comm(Comm::Kind::listen, context, device, [&](LockedEngine& engine) {
    return engine.access()->listen(contents, host_.nccl->requirements(context));
  });
  if (!comm) return comm;
  const Status encoded = wire::encode_handle(contents, handle);
  return encoded ? comm : abandon(**comm, encoded.error());
}

Result<Comm*> Runtime::connect(ContextId context, int device, const std::byte* handle) {
  const Result<wire::Handle> contents = wire::decode_handle(handle);
  if (!contents) return contents.error();
  const Attempt attempt(context, contents->listener);

  std::unique_lock lock(mutex_);
  auto pending = connecting_.extract(attempt);
  lock.unlock();
  auto opened =
      pending ? Result<Comm*>(pending.mapped())
              : open_comm(Comm::Kind::send, context, device, [&](LockedEngine& engine) {
                  const auto requirements = host_.nccl->requirements(context);
                  std::optional<Result<p2p::SendConnection*>> made;
                  engine.reach(*contents, [&](Engine& locked) { made = locked.connect(*contents, requirements); });
                  return std::move(*made);
                });
  if (!opened) return opened;

  Comm& comm = **opened;
  auto& connection = static_cast<p2p::SendConnection&>(*comm.connection);
  bool ready = false;
  std::optional<Error> error;
  {
    const auto engine = comm.engine->access();
    engine->poll();
    ready = connection.is_ready();
    error = connection.error;
  }
  if (ready) {
    comm.engine->note_connection();
    return &comm;
  }
  if (error) return abandon(comm, *error);
  lock.lock();
  connecting_.emplace(attempt, &comm);
  return static_cast<Comm*>(nullptr);
}

Result<Comm*> Runtime::accept(Comm& listener) {
  if (listener.connection == nullptr) {
    return make_error(Fault::usage, "this listener has had its one connection. Call listen again for another");
  }
  auto& connection = static_cast<p2p::ReceiveConnection&>(*listener.connection);
  if (listener.engine->access()->handshake().has_waiting_hello()) listener.engine->tend_addresses();
  {
    const auto engine = listener.engine->access();
    engine->poll();
    if (!connection.is_ready() && connection.error) return *connection.error;
    if (!connection.is_ready()) return static_cast<Comm*>(nullptr);
  }
  Comm& comm = keep(listener);
  comm.kind = Comm::Kind::receive;
  listener.connection = nullptr;
  engines_.rejoin(comm.engine);
  comm.engine->note_connection();
  return &comm;
}

Result<ofi::RegionCache::Allocations> Runtime::locate(ofi::Range& range, int type) const {
  const bool is_cudas = type == nccl::kPointerCuda;
  const int kind = is_cudas && range.dmabuf ? nccl::kPointerDmabuf : type;
  if ((type != nccl::kPointerHost && !is_cudas) || (host_.pointer_kinds & kind) == 0) {
    return make_error(Fault::argument,
                      "pointer type {}{} is not offered on this host. NCCL_DEBUG=INFO shows why, at start-up", type,
                      is_cudas && range.dmabuf ? " by dmabuf" : "");
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(range.data);
  if ((begin == 0 && range.size > 0) || range.size > static_cast<std::size_t>(PTRDIFF_MAX) ||
      begin + range.size < begin) {
    return make_error(Fault::argument, "{} bytes at {} are not a range of memory",
                      static_cast<std::ptrdiff_t>(range.size), range.data);
  }
  Result<gpu::Placement> placement =
      is_cudas && range.size > 0 ? gpu::locate(range.data, range.size) : gpu::Placement{};
  if (!placement) return placement.error();
  range.gpu = placement->device;
  if (!range.gpu) range.dmabuf.reset();
  return std::move(placement->allocations);
}

Result<ofi::Region*> Runtime::register_memory(Comm& comm, ofi::Range range, int type) {
  auto allocations = locate(range, type);
  if (!allocations) return allocations.error();
  auto region = comm.engine->acquire_region(range, std::move(*allocations), {comm.context, comm.thread});
  const std::lock_guard lock(mutex_);
  if (region) ++comm.regions[*region];
  return region;
}

Status Runtime::deregister_memory(Comm& comm, ofi::Region* region) {
  bool was_last = false;
  {
    const std::lock_guard lock(mutex_);
    const auto held = comm.regions.find(region);
    if (held == comm.regions.end()) {
      return make_error(
          Fault::argument,
          "the memory handle {} is not registered on this comm. Release each handle once, on the comm that made it",
          static_cast<void*>(region));
    }
    was_last = --held->second == 0;
    if (was_last) comm.regions.erase(held);
  }
  return comm.engine->release_region(*region, was_last ? comm.connection : nullptr);
}

Status Runtime::close(Comm& comm) {
  std::unique_lock lock(mutex_);
  const auto owner = comms_.extract(&comm);
  lock.unlock();

  Status status;
  if (comm.connection != nullptr) status = comm.engine->end_connection(*comm.connection);
  for (const auto& [region, count] : comm.regions) {
    for (std::size_t left = count; left > 0; --left)
      status.also(comm.engine->release_region(*region, left == 1 ? comm.connection : nullptr));
  }
  if (comm.connection != nullptr) status.also(comm.engine->release_connection(*comm.connection));
  status.also(engines_.leave(comm.engine));
  return status;
}

// NCCL leaves half-made connections and their listeners for this to find.
Status Runtime::close_context(ContextId context) {
  std::vector<Comm*> left_open;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(connecting_, [&](const auto& attempt) { return attempt.first.first == context; });
    for (const auto& [key, comm] : comms_) {
      if (comm->context == context) left_open.push_back(comm.get());
    }
  }
  Status status = engines_.stop_context(context);
  for (Comm* comm : left_open) status.also(close(*comm));
  status.also(engines_.close_context(context));
  return status;
}

}  // namespace railyard::plugin
