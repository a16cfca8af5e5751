// The end that puts land at. Writes and signal packets arrive in any order and are retired in that of their sequence
// numbers, so every signal follows all earlier puts of its connection.
#pragma once

#include "rma/signals.hpp"

namespace railyard::rma {

template <Fabric F>
class Target final : public transport::Owner {
 public:
  explicit Target(transport::Progress<F>& progress) : signals(progress), transport_(progress.transport) {
    progress.take_writes_for(wire::SlotOwner::rma, *this);
  }

  Signals<F> signals;

  bool is_busy() const { return signals.is_busy() || !waiting_.empty(); }

  // After a poll.
  [[gnu::noinline]] void progress() {
    List<Incoming, Group> connections;
    connections.splice(waiting_);
    for (Incoming& connection : connections) {
      connections.exclude(connection);
      connection.index ? retire(connection) : admit(connection);
    }
    signals.progress();
  }

  // Its first credit goes out after its welcome, and once its group has joined.
  void on_accept(Connection& connection) override { waiting_.include(static_cast<Incoming&>(connection)); }

  [[gnu::flatten]] void on_immediate(unsigned rail, wire::Immediate bits, std::size_t length) override {
    const wire::RmaImmediate immediate{bits.bits};
    Incoming* const connection =
        immediate.connection() < by_index_.size() ? by_index_[immediate.connection()] : nullptr;
    if (connection == nullptr) [[unlikely]] {
      return transport_.drop_malformed("a put names no connection");
    }
    if (immediate.code() > wire::kSignalCodes || !arrive(*connection, immediate.sequence(), immediate.code()))
        [[unlikely]] {
      return transport_.reject(*connection, "a put has no credit, or a wrong signal");
    }
    connection->counts->rails[rail].bytes_received += length;
    connection->group.put_rails |= 1U << rail;
    retire(*connection);
    transport_.on_landing(*connection, bits);
  }

  void on_packet(Connection& base, const wire::Header& header, Bytes body) override {
    auto& connection = static_cast<Incoming&>(base);
    if (header.type == wire::Type::rma_query) {
      connection.awaited_window = wire::get<std::uint32_t>(body.data());
      return describe_window(connection);
    }
    if (header.type != wire::Type::rma_signal || wire::get<wire::RmaSignal>(body.data()).code > wire::kSignalCodes ||
        !arrive(connection, header.value, Incoming::kPacket))
      return transport_.reject(connection, "it is not an initiator's, or has a wrong code or no credit");
    transport_.rails.store(connection.signals, 0, body);
    retire(connection);
  }

  // Answers the connection's query, unless this rank has yet to register that window.
  void describe_window(Incoming& connection) {
    const Group& group = connection.group;
    if (!connection.awaited_window || *connection.awaited_window > group.registrations || connection.error) return;
    wire::RmaWindow answer{*std::exchange(connection.awaited_window, std::nullopt)};
    if (const auto entry = group.windows.find(answer.number); entry != group.windows.end()) {
      const Memory& memory = *entry->second.window->memory;
      answer = {answer.number, entry->second.history, memory.remote_begin, memory.size, memory.keys};
    }
    transport_.send_body(connection, wire::Type::rma_window, answer);
  }

  void on_failure(Connection& connection) override { static_cast<Incoming&>(connection).report_end(); }

  void on_drained(Connection& base) override {
    auto& connection = static_cast<Incoming&>(base);
    if (!std::exchange(connection.takes_writes, false)) return;
    by_index_[*connection.index] = nullptr;
    free_indices_.push_back(*connection.index);
  }

  void on_destroy(Connection& base) override {
    auto& connection = static_cast<Incoming&>(base);
    on_drained(connection);
    for (transport::Copy& packet : connection.signals) transport_.rails.discard(packet);
    waiting_.exclude(connection);
    --connection.group.members;
  }

 private:
  void admit(Incoming& connection) {
    const std::uint32_t ranks = connection.group.ranks;
    if (ranks == 0 || connection.error) return;
    if (connection.ranks != ranks) {
      return transport_.fail(connection,
                             make_error(Fault::usage, "rank {} was told of {} ranks and rank {} of {}", connection.rank,
                                        connection.ranks, connection.group.rank, ranks),
                             wire::Reason::misused);
    }
    if (free_indices_.empty() && by_index_.size() == wire::kMaxRmaConnections)
      return transport_.fail(connection, too_many_ranks());
    if (free_indices_.empty()) {
      free_indices_.push_back(by_index_.size());
      by_index_.emplace_back();
    }
    by_index_[connection.index.emplace(free_indices_.back())] = &connection;
    free_indices_.pop_back();
    connection.takes_writes = true;
    give_credit(connection);
  }

  static bool arrive(Incoming& connection, std::uint8_t sequence, std::uint8_t what) {
    const bool has_credit = static_cast<std::uint8_t>(sequence - connection.next) < connection.limit - connection.next;
    if (!has_credit || connection.arrived[sequence] != Incoming::kNothing) return false;
    connection.arrived[sequence] = what;
    return true;
  }

  // It goes on after the connection has ended, as the initiator may have closed with its last signals still due here.
  void retire(Incoming& connection) {
    for (;; ++connection.next) {
      std::uint8_t& what = connection.arrived[static_cast<std::uint8_t>(connection.next)];
      if (what == Incoming::kNothing) break;
      if (what != 0 && !(what == Incoming::kPacket ? retire_packet(connection) : retire_code(connection, what)))
          [[unlikely]] {
        return waiting_.include(connection);
      }
      what = Incoming::kNothing;
    }
    if (2 * (connection.limit - connection.next) <= connection.group.allowance) give_credit(connection);
  }

  bool retire_code(Incoming& connection, unsigned code) {
    return signal(connection, code <= connection.codes.size() ? connection.codes[code - 1] : wire::SignalWord{}, 1);
  }

  [[gnu::noinline]] bool retire_packet(Incoming& connection) {
    const auto packet = wire::get<wire::RmaSignal>(connection.signals.front().bytes.data());
    const wire::SignalWord word{packet.word};
    if (!signal(connection, word, packet.value)) return false;
    transport_.rails.discard(connection.signals.front());
    if (packet.code > connection.codes.size()) connection.codes.resize(packet.code);
    if (packet.code != 0) connection.codes[packet.code - 1] = word;
    return true;
  }

  // False if it must be tried again.
  bool signal(Incoming& connection, wire::SignalWord word, std::uint64_t value) {
    Window* const window = connection.group.find(word.window());
    if (window == nullptr || word.offset() + 8 > window->memory->size || window->memory->begin % 8 != 0) [[unlikely]] {
      drop_signal(connection, word, window);
      return true;
    }
    if (!signals.add(connection.group, {window, word.offset()}, value)) return false;
    ++connection.counts->signals_received;
    return true;
  }

  // A window that has been deregistered here has nobody who waits for it.
  [[gnu::cold, gnu::noinline]] void drop_signal(Incoming& connection, wire::SignalWord word, const Window* window) {
    if (window == nullptr && word.window() != 0 && word.window() <= connection.group.registrations) return;
    transport_.fail(
        connection,
        make_error(Fault::usage,
                   "rank {} signals offset {} of window {}, which is no aligned word of a window on rank {}",
                   connection.rank, word.offset(), word.window(), connection.group.rank),
        wire::Reason::misused);
  }

  [[gnu::noinline]] void give_credit(Incoming& connection) {
    if (connection.error) return;
    connection.limit = connection.next + connection.group.allowance;
    transport_.send_body(connection, wire::Type::rma_credit, wire::RmaCredit{connection.limit, *connection.index});
  }

  transport::Transport<F>& transport_;
  std::vector<Incoming*> by_index_;
  std::vector<std::uint32_t> free_indices_;
  List<Incoming, Group> waiting_;  // For their first credit, or for room among the signals that are due.
};

}  // namespace railyard::rma
