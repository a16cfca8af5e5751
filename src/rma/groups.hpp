// Making groups, registering their windows, and closing both.
#pragma once

#include "rma/initiator.hpp"
#include "rma/target.hpp"

namespace railyard::rma {

template <Fabric F>
class Groups final : public transport::Owner {
 public:
  explicit Groups(transport::Progress<F>& progress) : initiator(progress), target(progress), progress_(progress) {}

  Initiator<F> initiator;
  Target<F> target;

  // Every rank of the group connects to the handle. `user` becomes that of all its connections.
  Result<Group*> listen(wire::Handle& handle, bool needs_flushes, std::shared_ptr<Claims> claims, void* user) {
    if (progress_.teardown.why_shut_down) return *progress_.teardown.why_shut_down;
    auto fresh = std::make_unique<Group>(*this);
    Group& group = *fresh;
    group.needs_flushes = needs_flushes;
    group.claims = std::move(claims);
    group.user = user;
    if (const Status listening = progress_.handshake.listen(std::move(fresh), handle); !listening)
      return listening.error();
    return &group;
  }

  // `connect` must follow for each rank in turn. Operations wait until their connection is made.
  Status join(Group& group, std::uint32_t rank, std::uint32_t ranks) {
    if (ranks > wire::kMaxRmaConnections) return too_many_ranks();
    group.allowance = progress_.credits.reserve(ranks, wire::kMaxRmaCredits);
    if (group.allowance == 0) {
      return make_error(
          Fault::system,
          "the completion queues have no room for the puts of {} more ranks. Unset OFI_NCCL_CQ_SIZE, raise "
          "OFI_NCCL_ENGINES_PER_DEVICE, or use smaller communicators",
          ranks);
    }
    group.rank = rank;
    group.ranks = ranks;
    for (const auto& [from, connection] : group.incoming) target.on_accept(*connection);
    return {};
  }

  Status connect(Group& group, const wire::Handle& handle) {
    if (group.error) return *group.error;
    auto fresh = std::make_unique<Outgoing>(initiator, group, group.outgoing.size());
    Outgoing& connection = *fresh;
    // A kernel may be waiting for the rank's signal, which nothing here would show.
    connection.watches_peer = true;
    if (Status started = progress_.handshake.connect(std::move(fresh), handle, group.rank, group.ranks); !started)
      return started;
    group.outgoing.push_back(&connection);
    ++group.members;
    return {};
  }

  // A window may be added again, and is then removed once for all.
  Status add_window(Group& group, Window& window) {
    if (group.registrations + 1 == wire::SignalWord::kMaxWindows ||
        window.memory->size > wire::SignalWord::kMaxWindowBytes) {
      return make_error(Fault::argument, "a comm can register {} windows in its life, of at most {} each",
                        wire::SignalWord::kMaxWindows - 2, size_text(wire::SignalWord::kMaxWindowBytes));
    }
    window.group = &group;
    window.number = ++group.registrations;
    window.history = (window.history * 0x01000193 + window.number) | 1U << 31;
    window.remotes.clear();
    group.windows[window.number] = {&window, window.history};
    if (group.gpu_window == nullptr && window.memory->on_gpu) group.gpu_window = &window;
    for (const auto& [from, connection] : group.incoming) target.describe_window(*connection);
    return {};
  }

  // It takes no new signal, and flushes use another if there is one. `withdraw` must follow, best once it `is_idle`.
  static void remove_window(Group& group, const Window& window) {
    std::erase_if(group.windows, [&](const auto& entry) { return entry.second.window == &window; });
    group.last_found = nullptr;
    for (const auto& [number, other] : group.windows) {
      if (other.window->memory->on_gpu) group.gpu_window = other.window;
    }
  }

  static bool is_idle(const Group& group, const Window& window) {
    return window.memory->uses == 0 && !has_signals_for(group, window) &&
           std::ranges::none_of(group.outgoing, [&](const Outgoing* one) { return has_queued(*one, window); });
  }

  // Fails all that still uses a window which has been removed. Closing its registration then stops the NICs.
  void withdraw(Group& group, const Window& window) {
    const Error why{Fault::usage, "a window was deregistered while an operation was using it"};
    for (Outgoing* connection : group.outgoing) {
      if (has_queued(*connection, window)) progress_.transport.fail(*connection, why);
    }
    if (group.gpu_window == &window) group.gpu_window = nullptr;
    if (has_signals_for(group, window)) progress_.transport.fail(group, why);
    progress_.teardown.withdraw(*window.memory);
  }

  void hang_up(Group& group) {
    progress_.teardown.hang_up(group);
    for_each_member(group, [&](Connection& connection) { progress_.teardown.hang_up(connection); });
  }

  // Whether all that was reported done has arrived, or no longer can.
  static bool is_delivered(const Group& group) {
    return std::ranges::all_of(group.outgoing, [](const Outgoing* one) { return one->is_delivered(); });
  }

  // All its windows have been withdrawn and closed. It is freed after the last of its connections.
  void release(Group& group) {
    progress_.teardown.hang_up(group);
    for_each_member(group, [&](Connection& connection) { progress_.teardown.release(connection); });
    group.outgoing.clear();
    group.incoming.clear();
    progress_.teardown.release(group);
  }

  // A repeated hello finds the connection that the first one made.
  Connection* listener_for(Connection& listener, const wire::Greeting& hello) override {
    auto& group = static_cast<Group&>(listener);
    if (const auto known = group.incoming.find(hello.rank); known != group.incoming.end()) return known->second;
    if (group.error || hello.rank >= std::min(hello.ranks, wire::kMaxRmaConnections)) return nullptr;
    auto fresh = std::make_unique<Incoming>(target, group, hello.rank);
    Incoming& connection = *fresh;
    connection.ranks = hello.ranks;
    if (!progress_.handshake.add(std::move(fresh))) return nullptr;
    ++group.members;
    return group.incoming[hello.rank] = &connection;
  }

  void on_failure(Connection& connection) override {
    auto& group = static_cast<Group&>(connection);
    if (!group.failure && group.bye_reason != wire::Reason::closed) group.failure = group.error;
  }

  void on_destroy(Connection& connection) override {
    auto& group = static_cast<Group&>(connection);
    target.signals.forget(group);
    progress_.credits.unreserve(std::size_t{group.allowance} * group.ranks);
  }

 private:
  static bool has_queued(const Outgoing& connection, const Window& window) {
    return connection.queue.any([&](const QueuedOperation& rest) { return rest.operation.uses(window); });
  }

  static bool has_signals_for(const Group& group, const Window& window) {
    const auto is_for = [&](const Addition& addition) { return addition.place.window == &window; };
    return !group.error && (std::ranges::any_of(group.due, is_for) || std::ranges::any_of(group.batch, is_for));
  }

  template <class Visitor>
  static void for_each_member(Group& group, Visitor visit) {
    for (Outgoing* connection : group.outgoing) visit(*connection);
    for (const auto& [from, connection] : group.incoming) visit(*connection);
  }

  transport::Progress<F>& progress_;
};

}  // namespace railyard::rma
