#include "plugin/rma_calls.hpp"

#include "plugin/rma_comm.hpp"

namespace railyard::plugin::rma_calls {
namespace {

using Kind = rma::Operation::Kind;

template <class Body>
nccl::Result with_comm(const char* call, void* comm, Body body) noexcept {
  return guarded(call, [&]() -> Status {
    if (comm == nullptr) return missing("comm");
    auto& known = *static_cast<RmaComm*>(comm);
    return known.engine->is_inherited() ? inherited() : body(known);
  });
}

// NCCL closes the listener and the comm in either order.
nccl::Result close_as(const char* call, void* pointer, bool RmaComm::*is_open) noexcept {
  return guarded(call, [&]() -> Status {
    auto* const comm = static_cast<RmaComm*>(pointer);
    if (comm == nullptr || comm->engine->is_inherited()) return {};
    comm->*is_open = false;
    Status status = comm->is_connected ? Status{} : comm->close();
    if (!comm->is_connected && !comm->is_listening) delete comm;
    return status;
  });
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_rank(const char* call, const RmaComm* comm, std::uint32_t rank) {
  if (comm == nullptr || !comm->is_connected) return report(call, {Fault::argument, "the comm is null or closed"});
  return report(call, make_error(Fault::argument, "there is no rank {}: they are numbered from 0 to {}",
                                 static_cast<std::int32_t>(rank), comm->group->ranks - 1));
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_signal(const Signal& signal) noexcept {
  return guarded("iputSignal", [&]() -> Status {
    if (signal.place.window == nullptr) return missing("signal's window");
    return make_error(Fault::argument, "the operation {} is neither 1 (increment) nor 2 (add)", signal.operation);
  });
}

bool exceeds_own(const rma::Place& place, std::size_t size) {
  return place.window != nullptr && !rma::fits(place.offset, size, place.window->memory->size);
}

// The target's window may be larger than ours. Waiting to hear of that lets the call itself refuse a bad offset.
[[gnu::cold, gnu::noinline]] void await_target(RmaComm& comm, rma::Outgoing& connection,
                                               const rma::Operation& operation) {
  for (const rma::Window* window : {operation.remote.window, operation.signal.window}) {
    if (window != nullptr && window->group != comm.group) return;
  }
  comm.engine->poll_until(ofi::OfiFabric::now() + LockedEngine::kCloseWait, [&](Engine& engine) {
    return connection.error || engine.groups().initiator.knows_target(connection, operation);
  });
}

nccl::Result submit(const char* call, void* pointer, std::uint32_t rank, const rma::Operation& operation,
                    void** request) noexcept try {
  *request = nullptr;
  auto* const comm = static_cast<RmaComm*>(pointer);
  if (comm == nullptr || !comm->is_connected || rank >= comm->group->ranks) [[unlikely]] {
    return refuse_rank(call, comm, rank);
  }
  rma::Outgoing& connection = *comm->group->outgoing[rank];
  if (exceeds_own(operation.remote, operation.size) || exceeds_own(operation.signal, 8)) [[unlikely]] {
    await_target(*comm, connection, operation);
  }
  const auto engine = comm->engine->access();
  *request = engine->groups().initiator.submit(connection, operation);
  if (*request == nullptr) [[unlikely]] {
    return report(call, engine->groups().initiator.refusal(connection, operation));
  }
  return nccl::Result::success;
} catch (...) {
  return report_exception(call);
}

// The windows of no bytes may be anything.
rma::Operation transfer(Kind kind, rma::Place local, rma::Place remote, std::size_t size) {
  return size > 0 ? rma::Operation{kind, local, remote, size} : rma::Operation{kind};
}

}  // namespace

// Declining is no fault: NCCL then runs its collectives without one-sided operations.
nccl::Result init(void** context) noexcept try {
  *context = nullptr;
  const auto runtime = find_runtime();
  if (!runtime) return nccl::Result::invalid_usage;  // The network is another, or has said why it did not start.
  const Status& offered = (*runtime)->host().one_sided;
  if (!offered) {
    log::info("no one-sided operations (GIN): " + offered.error().text);
    return result_code(offered.error().fault);
  }
  log::info("one-sided operations (GIN) are offered. " + describe_signals());
  *context = runtime->get();
  return nccl::Result::success;
} catch (...) {
  return report_exception("init");
}

nccl::Result listen(int device, void* handle, void** listener) noexcept {
  return guarded("listen", [&]() -> Status {
    *listener = nullptr;
    if (handle == nullptr) return missing("handle");
    auto comm = RmaComm::listen(device, static_cast<std::byte*>(handle));
    if (!comm) return comm.error();
    *listener = comm->release();
    return {};
  });
}

nccl::Result connect(void** handles, int ranks, int rank, void* listener, void** comm) noexcept {
  *comm = nullptr;
  return with_comm("connect", listener, [&](RmaComm& known) -> Status {
    if (rank < 0 || rank >= ranks) return make_error(Fault::argument, "{} is not one of {} ranks", rank, ranks);
    if (handles == nullptr || std::count(handles, handles + ranks, nullptr) > 0) return missing("handle of a rank");
    Status connected = known.connect({handles, static_cast<std::size_t>(ranks)}, rank);
    if (connected) *comm = listener;
    return connected;
  });
}

nccl::Result register_window(void* comm, const ofi::Range& range, int type, std::uint64_t flags,
                             void** window) noexcept {
  *window = nullptr;
  return with_comm("regMrSym", comm, [&](RmaComm& known) {
    return hand_out(known.register_window(range, type, (flags & nccl::kSignalsNeverReset) != 0), window);
  });
}

nccl::Result deregister_window(void* comm, void* window) noexcept {
  if (window == nullptr) return nccl::Result::success;
  return with_comm("deregMrSym", comm, [&](RmaComm& known) { return known.deregister_window(window); });
}

nccl::Result close_comm(void* comm) noexcept { return close_as("closeColl", comm, &RmaComm::is_connected); }
nccl::Result close_listen(void* listener) noexcept { return close_as("closeListen", listener, &RmaComm::is_listening); }

[[gnu::flatten]] nccl::Result iput(void* comm, rma::Place from, std::size_t size, rma::Place to, std::uint32_t rank,
                                   const Signal* signal, void** request) noexcept {
  rma::Operation put = transfer(Kind::put, from, to, size);
  if (signal != nullptr) {
    const bool adds = signal->operation == nccl::kSignalAdd;
    if (signal->place.window == nullptr || (!adds && signal->operation != nccl::kSignalIncrement)) [[unlikely]] {
      *request = nullptr;
      return refuse_signal(*signal);
    }
    put.signal = signal->place;
    put.value = adds ? signal->value : 1;
  }
  return submit(signal != nullptr ? "iputSignal" : "iput", comm, rank, put, request);
}

nccl::Result iget(void* comm, rma::Place from, std::size_t size, rma::Place to, std::uint32_t rank,
                  void** request) noexcept {
  return submit("iget", comm, rank, transfer(Kind::get, to, from, size), request);
}

nccl::Result iflush(void* comm, std::uint32_t rank, void** request) noexcept {
  return submit("iflush", comm, rank, {Kind::flush}, request);
}

// NCCL's proxy tests each open request and then calls `progress`, so polling here would repeat that many times. But it
// also spins on a single request.
[[gnu::flatten]] nccl::Result test(void* comm, void* request, int* done) noexcept try {
  constexpr unsigned kTestsPerPoll = 32;
  *done = 0;
  if (comm == nullptr || request == nullptr) [[unlikely]] {
    return report("test", missing(comm == nullptr ? "comm" : "request"));
  }
  auto& known = *static_cast<RmaComm*>(comm);
  auto& awaited = *static_cast<transport::Request*>(request);
  const auto engine = known.engine->access();
  if (awaited.pending != 0 && ++known.tests_in_vain % kTestsPerPoll == 0) engine->poll();
  if (awaited.pending != 0)
    return awaited.has_failed() ? report("test", *awaited.connection->error) : nccl::Result::success;
  engine->finish(awaited);
  *done = 1;
  return nccl::Result::success;
} catch (...) {
  return report_exception("test");
}

// A rank's failure is left to `test` and `query_last_error`, as an error here would end NCCL's thread for all ranks.
nccl::Result progress(void* comm) noexcept try {
  if (comm == nullptr) [[unlikely]] {
    return report("progress", missing("comm"));
  }
  auto& known = *static_cast<RmaComm*>(comm);
  const auto engine = known.engine->access();
  known.tests_in_vain = 0;
  engine->poll();
  return nccl::Result::success;
} catch (...) {
  return report_exception("progress");
}

nccl::Result query_last_error(void* comm, bool* has_error) noexcept {
  *has_error = false;
  return guarded("queryLastError", [&]() -> Status {
    const auto* const known = static_cast<const RmaComm*>(comm);
    if (known == nullptr || !known->is_connected) return missing("comm");
    const auto engine = known->engine->access();
    *has_error = known->group->failure.has_value();
    if (*has_error) report("queryLastError", *known->group->failure);
    return {};
  });
}

}  // namespace railyard::plugin::rma_calls
