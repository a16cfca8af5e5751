// The end that makes puts, gets and flushes. They start in order, as the target's credits and windows allow.
#pragma once

#include "rma/group.hpp"
#include "transport/progress.hpp"

namespace railyard::rma {

template <Fabric F>
class Initiator final : public transport::Owner {
 public:
  explicit Initiator(transport::Progress<F>& progress)
      : transport_(progress.transport), rails_(transport_.rails), writer_(progress.writer) {}

  Pool<QueuedOperation> queued;

  // It uses `operation` up. Null if it is refused, and then it has had no effect. One that the target's window proves
  // too small for only later fails the connection, so that no later signal can vouch for it. So unless it
  // `may_go_unchecked`, one that would not fit this rank's own windows is refused until `knows_target` holds.
  Request* submit(Outgoing& connection, Operation& operation, bool may_go_unchecked = false) {
    if (connection.error || !fits_here(connection.group, operation)) [[unlikely]] {
      return nullptr;
    }
    const bool is_checked = fits_there(connection, operation);
    if (!is_checked && (knows_target(connection, operation) || !(may_go_unchecked || fits_own(operation))))
        [[unlikely]] {
      return nullptr;
    }
    Request& request = transport_.open_request(connection, 0, 0);
    if (!is_checked || !connection.queue.empty() || !start(connection, operation, request)) [[unlikely]] {
      enqueue(connection, operation, request);
    }
    return &request;
  }

  [[gnu::cold, gnu::noinline]] static Error refusal(const Outgoing& connection, const Operation& operation) {
    if (connection.error) return *connection.error;
    const auto& [kind, local, remote, size, signal, value] = operation;
    const Group& group = connection.group;
    if ((size > 0 && !(is_of(group, local.window) && is_of(group, remote.window))) ||
        (signal.window != nullptr && signal.window->group != &group))
      return {Fault::argument, "a window is null, or is not registered on this comm. Register it with regMrSym"};
    if (signal.window != nullptr && signal.offset % 8 != 0)
      return make_error(Fault::argument, "the signal's offset {} is not a multiple of 8", signal.offset);
    const auto outside = [](const char* what, std::size_t length, const Place& place, std::size_t room, unsigned rank) {
      return make_error(Fault::argument,
                        "the {} {} bytes at offset {} are outside window {}, which has {} bytes on rank {}. Check the "
                        "offset, and that all ranks register the same windows in the same order",
                        what, length, place.offset, place.window->number, room, rank);
    };
    if (size > 0 && !fits(local.offset, size, local.window->memory->size))
      return outside("local", size, local, local.window->memory->size, group.rank);
    const unsigned rank = connection.rank;
    return fits_there(connection, remote, size)
               ? outside("signal's", 8, signal, signal.window->remotes[rank].size, rank)
               : outside("remote", size, remote, remote.window->remotes[rank].size, rank);
  }

  // Whether the target has nothing more to say of the operation's windows. Otherwise it is asked to describe them.
  [[gnu::noinline]] bool knows_target(Outgoing& connection, const Operation& operation) {
    if (!fits_here(connection.group, operation)) return true;
    return knows(connection, operation.remote.window) && knows(connection, operation.signal.window);
  }

  void on_packet(Connection& base, const wire::Header& header, Bytes body) override {
    auto& connection = static_cast<Outgoing&>(base);
    if (header.type == wire::Type::rma_credit) {
      const auto credit = wire::get<wire::RmaCredit>(body.data());
      if (!connection.is_established || credit.limit - connection.next > wire::kMaxRmaCredits ||
          credit.index >= wire::kMaxRmaConnections)
        return transport_.reject(connection, "a credit is out of bounds");
      connection.limit = credit.limit;
      connection.index = credit.index;
    } else if (header.type == wire::Type::rma_window) {
      on_window(connection, wire::get<wire::RmaWindow>(body.data()));
    } else {
      return transport_.reject(connection, "its type is not one that a target uses");
    }
    start_queued(connection);
  }

  void on_completion(transport::Transfer& transfer, bool /*succeeded*/) override {
    if (transfer.kind == transport::Operation::Kind::write) return transport_.finish(transfer);
    finish_read(static_cast<Outgoing&>(*transfer.connection), transfer);
  }

  void on_failure(Connection& base) override {
    auto& connection = static_cast<Outgoing&>(base);
    for (QueuedOperation& rest : connection.queue) {
      rest.request->fail();
      dequeue(rest);
    }
    connection.report_end();
  }

  void on_destroy(Connection& base) override { --static_cast<Outgoing&>(base).group.members; }

 private:
  using Kind = Operation::Kind;

  static bool fits(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
    return length <= size && offset <= size - length;
  }
  static bool is_of(const Group& group, const Window* window) { return window != nullptr && window->group == &group; }

  static bool fits_here(const Group& group, const Operation& operation) {
    const auto& [kind, local, remote, size, signal, value] = operation;
    return (size == 0 || (is_of(group, local.window) && is_of(group, remote.window) &&
                          fits(local.offset, size, local.window->memory->size))) &&
           (signal.window == nullptr || (signal.window->group == &group && signal.offset % 8 == 0));
  }

  static bool fits_there(const Outgoing& connection, const Place& place, std::size_t size) {
    return place.window == nullptr ||
           (!place.window->remotes.empty() && fits(place.offset, size, place.window->remotes[connection.rank].size));
  }
  static bool fits_there(const Outgoing& connection, const Operation& operation) {
    return fits_there(connection, operation.remote, operation.size) && fits_there(connection, operation.signal, 8);
  }

  static bool fits_own(const Operation& operation) {
    const auto holds = [](const Place& place, std::size_t size) {
      return place.window == nullptr || fits(place.offset, size, place.window->memory->size);
    };
    return holds(operation.remote, operation.size) && holds(operation.signal, 8);
  }

  bool knows(Outgoing& connection, const Window* window) {
    if (window == nullptr || (!window->remotes.empty() && window->remotes[connection.rank].is_known)) return true;
    // The first credit shows that the connection is made.
    if (connection.index && !connection.awaited_window && !connection.error) {
      connection.awaited_window = window->number;
      transport_.send_body(connection, wire::Type::rma_query, window->number);
    }
    return false;
  }

  void on_window(Outgoing& connection, const wire::RmaWindow& theirs) {
    if (std::exchange(connection.awaited_window, std::nullopt) != theirs.number ||
        theirs.size > wire::SignalWord::kMaxWindowBytes)
      return transport_.reject(connection, "a window was not asked for, or is out of bounds");
    // It may have been deregistered, or registered again, since.
    Window* const window = connection.group.find(theirs.number);
    if (window == nullptr || window->number != theirs.number) return;
    if (theirs.history != window->history) {
      return transport_.fail(
          connection,
          make_error(Fault::usage,
                     "rank {} {} window {}. All ranks must register and deregister the same windows "
                     "in the same order",
                     connection.rank,
                     theirs.history == 0 ? "has deregistered" : "does not repeat the same earlier registrations in",
                     theirs.number),
          wire::Reason::misused);
    }
    window->remotes.resize(connection.group.ranks);
    window->remotes[connection.rank] = {theirs.address, theirs.size, theirs.keys, true};
  }

  [[gnu::noinline]] void start_queued(Outgoing& connection) {
    while (!connection.queue.empty()) {
      QueuedOperation& rest = connection.queue.front();
      if (!fits_there(connection, rest.operation)) {
        if (!knows_target(connection, rest.operation)) return;
        return transport_.fail(connection, refusal(connection, rest.operation), wire::Reason::misused);
      }
      if (!start(connection, rest.operation, *rest.request)) return;
      dequeue(rest);
    }
  }

  [[gnu::noinline]] void enqueue(Outgoing& connection, const Operation& operation, Request& request) {
    QueuedOperation& rest = queued.acquire();
    rest.operation = operation;
    rest.request = &request;
    ++request.pending;
    connection.queue.push_back(rest);
  }

  void dequeue(QueuedOperation& rest) {
    --rest.request->pending;
    List<QueuedOperation>::remove(rest);
    queued.release(rest);
  }

  // Takes what it starts out of `operation`. False if something is left.
  bool start(Outgoing& connection, Operation& operation, Request& request) {
    if (operation.kind == Kind::put) return put(connection, operation, request);
    if (operation.kind == Kind::get) {
      get(connection, operation, request);
    } else if (connection.open_gets == 0) {
      flush(connection.group, request, connection.group.get_rails);
    }
    return operation.kind == Kind::get || connection.open_gets == 0;
  }

  // The next bytes, as far as one transfer takes them.
  Buffer take_part(const Outgoing& connection, Operation& operation, transport::Remote& remote) const {
    const std::size_t size = std::min(operation.size, rails_.traits.largest_transfer);
    const Window::Remote& window = operation.remote.window->remotes[connection.rank];
    remote = {window.address + operation.remote.offset, &window.keys};
    const Buffer part{operation.local.window->at(operation.local.offset), size, 0, operation.local.window->memory};
    operation.local.offset += size;
    operation.remote.offset += size;
    operation.size -= size;
    return part;
  }

  bool put(Outgoing& connection, Operation& operation, Request& request) {
    while (operation.size > 0) {
      if (connection.next == connection.limit) return false;
      transport::Remote target;
      const Buffer part = take_part(connection, operation, target);
      const unsigned code = operation.size == 0 ? take_code(connection, operation) : 0;
      writer_.spread(request, part, target, connection.limit - connection.next, [&](unsigned stripe, unsigned stripes) {
        return wire::RmaImmediate::of(*connection.index, connection.next++, stripe + 1 == stripes ? code : 0);
      });
    }
    if (operation.signal.window != nullptr) {
      if (connection.next == connection.limit) return false;
      send_signal(connection, operation);
    }
    if (operation.remote.window != nullptr) ++connection.counts->puts;
    // NCCL waits for a put to itself to know that the GPU sees all that has landed.
    if (Group& group = connection.group; connection.rank == group.rank && !group.needs_flushes) [[unlikely]] {
      flush(group, request, group.put_rails);
    }
    return true;
  }

  static wire::SignalWord word_of(const Operation& operation) {
    return wire::SignalWord::of(operation.signal.window->number, operation.signal.offset);
  }

  // The count of codes is a prime, so that the signals of a peer's contexts get different ones however far apart they
  // are.
  static unsigned position_of(const Outgoing& connection, wire::SignalWord word) {
    return static_cast<std::uint32_t>(word.bits + word.window()) % static_cast<std::uint32_t>(connection.codes.size());
  }

  // The code that the put's last write can carry in place of its signal, or 0.
  static unsigned take_code(Outgoing& connection, Operation& operation) {
    if (operation.signal.window == nullptr || operation.value != 1 || connection.codes.empty()) return 0;
    const wire::SignalWord word = word_of(operation);
    const unsigned position = position_of(connection, word);
    if (connection.codes[position].bits != word.bits) return 0;
    operation.signal.window = nullptr;
    ++connection.counts->signals_sent;
    return 1 + position;
  }

  // In a large job most connections need few codes, so they get all only once two words have met.
  static unsigned give_code(Outgoing& connection, wire::SignalWord word) {
    constexpr std::size_t kFewCodes = 7;
    std::vector<wire::SignalWord>& codes = connection.codes;
    if (codes.empty()) codes.resize(kFewCodes);
    if (codes.size() == kFewCodes && codes[position_of(connection, word)].bits != 0)
      codes.assign(wire::kSignalCodes, {});
    const unsigned position = position_of(connection, word);
    codes[position] = word;
    return 1 + position;
  }

  // One that comes with no put could never use a code.
  [[gnu::noinline]] void send_signal(Outgoing& connection, const Operation& operation) {
    const wire::SignalWord word = word_of(operation);
    const bool takes_code = operation.value == 1 && operation.remote.window != nullptr;
    const wire::RmaSignal signal{word.bits, operation.value, takes_code ? give_code(connection, word) : 0};
    transport_.send(
        connection, wire::Type::rma_signal, [&](std::byte* at) { return wire::put(at, signal); },
        static_cast<std::uint8_t>(connection.next++));
    ++connection.counts->signals_sent;
  }

  [[gnu::noinline]] void get(Outgoing& connection, Operation& operation, Request& request) {
    ++connection.counts->gets;
    while (operation.size > 0) {
      transport::Remote source;
      const Buffer part = take_part(connection, operation, source);
      connection.open_gets += writer_.read(request, part, source);
    }
  }

  // It also reads through the rails that earlier flushes have in hand, as its caller need not wait for those.
  [[gnu::noinline]] void flush(Group& group, Request& request, std::uint8_t& unflushed_rails) {
    if (group.gpu_window == nullptr) return;
    group.flushing_rails |= std::exchange(unflushed_rails, 0);
    for (unsigned rails = group.flushing_rails; rails != 0; rails &= rails - 1) {
      ++group.flush_reads;
      writer_.flush(request, *this, std::countr_zero(rails), group.gpu_byte());
    }
  }

  [[gnu::noinline]] void finish_read(Outgoing& connection, transport::Transfer& read) {
    Group& group = connection.group;
    const bool is_get = !connection.is_local(read);
    if (is_get) {
      group.get_rails |= 1U << read.rail;
      read.path->counts->bytes_received += read.length;
      --connection.open_gets;
    } else if (--group.flush_reads == 0 && !read.request->has_failed()) {
      group.flushing_rails = 0;
    }
    transport_.finish(read);
    if (is_get && !connection.error) start_queued(connection);
  }

  transport::Transport<F>& transport_;
  transport::Rails<F>& rails_;
  transport::Writer<F>& writer_;
};

}  // namespace railyard::rma
