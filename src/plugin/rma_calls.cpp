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

const char* call_of(const rma::Operation& operation) {
  if (operation.kind != Kind::put) return operation.kind == Kind::get ? "iget" : "iflush";
  return operation.signal.window != nullptr ? "iputSignal" : "iput";
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_rank(const char* call, const RmaComm* comm, std::uint32_t rank) {
  if (comm == nullptr || !comm->is_connected) return report(call, {Fault::argument, "the comm is null or closed"});
  return report(call, make_error(Fault::argument, "there is no rank {}: they are numbered from 0 to {}",
                                 static_cast<std::int32_t>(rank), comm->group->ranks - 1));
}

// The target's window may be larger than ours. Waiting to hear of that lets the call itself refuse a bad offset.
[[gnu::cold, gnu::noinline]] nccl::Result submit_again(RmaComm& comm, rma::Outgoing& connection,
                                                       rma::Operation& operation, void** request) {
  comm.engine->poll_until(ofi::OfiFabric::now() + LockedEngine::kCloseWait, [&](Engine& engine) {
    return connection.error || engine.groups().initiator.knows_target(connection, operation);
  });
  const auto engine = comm.engine->access();
  *request = engine->groups().initiator.submit(connection, operation, true);
  if (*request != nullptr) return nccl::Result::success;
  return report(call_of(operation), engine->groups().initiator.refusal(connection, operation));
}

[[gnu::cold, gnu::noinline]] nccl::Result report_failed_request(const transport::Request& request) {
  return report("test", *request.connection->error);
}

[[gnu::cold, gnu::noinline]] nccl::Result refuse_null(const char* call, const char* what) {
  return report(call, missing(what));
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

[[gnu::flatten]] nccl::Result submit(void* comm, std::uint32_t rank, rma::Operation& operation, void** request) noexcept
    try {
  *request = nullptr;
  auto* const known = static_cast<RmaComm*>(comm);
  if (known == nullptr || !known->is_connected || rank >= known->group->ranks) [[unlikely]] {
    return refuse_rank(call_of(operation), known, rank);
  }
  rma::Outgoing& connection = *known->group->outgoing[rank];
  // The windows of no bytes may be anything.
  if (operation.size == 0) operation.local = operation.remote = {};
  *request = known->engine->access()->groups().initiator.submit(connection, operation);
  return *request != nullptr ? nccl::Result::success : submit_again(*known, connection, operation, request);
} catch (...) {
  return report_exception(call_of(operation));
}

nccl::Result refuse_signal(const void* window, std::uint32_t operation, void** request) noexcept {
  *request = nullptr;
  return guarded("iputSignal", [&]() -> Status {
    if (window == nullptr) return missing("signal's window");
    return make_error(Fault::argument, "the operation {} is neither 1 (increment) nor 2 (add)", operation);
  });
}

// NCCL's proxy tests each open request and then calls `progress`, so polling here would repeat that many times. But it
// also spins on a single request.
[[gnu::flatten]] nccl::Result test(void* comm, void* request, int* done) noexcept try {
  constexpr unsigned kTestsPerPoll = 32;
  *done = 0;
  if (comm == nullptr || request == nullptr) [[unlikely]] {
    return refuse_null("test", comm == nullptr ? "comm" : "request");
  }
  auto& known = *static_cast<RmaComm*>(comm);
  auto& awaited = *static_cast<transport::Request*>(request);
  const auto engine = known.engine->access();
  if (awaited.pending != 0 && ++known.tests_in_vain % kTestsPerPoll == 0) engine->poll();
  if (awaited.pending != 0) return awaited.has_failed() ? report_failed_request(awaited) : nccl::Result::success;
  engine->finish(awaited);
  *done = 1;
  return nccl::Result::success;
} catch (...) {
  return report_exception("test");
}

// A rank's failure is left to `test` and `query_last_error`, as an error here would end NCCL's thread for all ranks.
nccl::Result progress(void* comm) noexcept try {
  if (comm == nullptr) [[unlikely]] {
    return refuse_null("progress", "comm");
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
