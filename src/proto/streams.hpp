// What both ends of a connection do alike: number and order its packets, keep its requests, and end it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/log.hpp"
#include "base/pool.hpp"
#include "proto/resender.hpp"

namespace railyard::proto {

using Bytes = std::span<const std::byte>;

template <Fabric F>
class Streams {
 public:
  Streams(F& fabric, const Config& config) : port_(fabric, config.host), resender_(port_, due_) { restock(); }

  Port<F>& port() { return port_; }
  const Port<F>& port() const { return port_; }
  Resender<F>& resender() { return resender_; }
  bool recovers() const { return port_.traits().recovers; }

  // Connections with something to post or to clean up. Each pass over the rails serves them.
  List<Connection, Due>& due() { return due_; }

  // Posts the connection's next packet. `fill` writes its body, and may set its header's count. False means later,
  // which with failover it never is.
  template <class Fill>
  bool post(Connection& connection, wire::Type type, Fill fill, Write* payload = nullptr) {
    const auto fill_all = [&connection, type, fill](std::byte* at) {
      auto* header = new (at) wire::Header{wire::kVersion, type, 0, connection.next_sequence, connection.remote_id};
      return fill(at + sizeof *header, header->count);
    };
    if (recovers()) {
      resender_.keep(connection, fill_all);
    } else if (!port_.send(*connection.home, fill_all, payload)) [[unlikely]] {
      return false;
    }
    ++connection.next_sequence;
    return true;
  }

  // The same for a brief packet, which is never made with failover: its number is too short to tell a late repeat.
  template <class Fill>
  bool post_brief(Connection& connection, wire::Type type, unsigned count, Fill fill) {
    const bool posted = port_.send(*connection.home, [&connection, type, count, fill](std::byte* at) {
      new (at) wire::BriefHeader{static_cast<std::uint8_t>(count), type,
                                 static_cast<std::uint16_t>(connection.next_sequence), connection.remote_id};
      return fill(at + sizeof(wire::BriefHeader));
    });
    if (posted) ++connection.next_sequence;
    return posted;
  }

  // A connection's packets are handled once each, in the order in which they were posted. This says whether a packet
  // is the next one. If it is early it is kept for `take_early`.
  bool admit(Connection& connection, std::uint32_t sequence, Bytes packet) {
    if (sequence != connection.expected_sequence) [[unlikely]] {
      hold(connection, sequence, packet);
      return false;
    }
    ++connection.expected_sequence;
    return true;
  }

  // Passes the kept packets whose turn has come to `handle`.
  template <class Handle>
  void take_early(Connection& connection, Handle handle) {
    while (Stored* next = find_early(connection, connection.expected_sequence)) {
      ++connection.expected_sequence;
      handle(Bytes(next->bytes));
      discard(*next);
    }
  }

  // Whether the connection has yet to receive a packet of this number, and could.
  static bool awaits(const Connection& connection, std::uint32_t sequence) {
    return sequence - connection.expected_sequence < kReorderWindow;
  }

  [[gnu::noinline]] void store(List<Stored>& list, std::uint32_t key, Bytes bytes) {
    restock();
    Stored& copy = stored_.acquire();
    copy.key = key;
    copy.bytes.assign(bytes.begin(), bytes.end());
    list.push_back(copy);
  }
  void discard(Stored& copy) {
    List<Stored>::remove(copy);
    stored_.release(copy);
  }

  Request& open_request(Connection& connection, unsigned pending, unsigned count) {
    Request& request = requests_.acquire();
    request.connection = &connection;
    request.pending = pending;
    request.count = static_cast<std::uint16_t>(count);
    request.is_marked = 0;
    ++connection.open_requests;
    return request;
  }
  Request& open_send(Connection& connection, const Buffer& message, unsigned pieces) {
    Request& request = open_request(connection, pieces, 1);
    request.sizes[0] = static_cast<int>(message.size);
    ++connection.counts->messages_sent;
    if (message.size > 0) message.memory->count_sent(message.size);
    return request;
  }
  void close_request(Request& request) {
    --request.connection->open_requests;
    request.connection = nullptr;
    requests_.release(request);
  }

  // Requests are on no list, which would cost every message something. This is for failures.
  template <class Visitor>
  void for_each_request(const Connection& connection, Visitor visit) {
    if (connection.open_requests == 0) return;
    requests_.for_each([&](Request& request) {
      if (request.connection == &connection) visit(request);
    });
  }

  // The connection takes no new messages and says bye. Requests that are under way may still finish.
  [[gnu::cold]] void end(Connection& connection, const Error& why, wire::Reason reason) {
    due_.include(connection);
    if (connection.error) return;
    connection.error = why;
    connection.bye_reason = reason;
  }

  // Ends the connection and every request that still needs the peer. Returns whether there was one.
  [[gnu::cold]] bool fail(Connection& connection, const Error& why, wire::Reason reason = wire::Reason::failed) {
    const bool is_news = !connection.error;
    end(connection, why, reason);
    bool any = false;
    for_each_request(connection, [&](Request& request) {
      if (request.pending == request.errands) return;
      request.fail();
      any = true;
    });
    // An orderly close is a failure only if it cuts a request short.
    if (is_news && connection.peer != nullptr && (any || reason != wire::Reason::closed)) ++connection.counts->failures;
    return any;
  }

  bool say_bye(Connection& connection, std::uint32_t pieces_posted) {
    if (connection.bye_sent) return true;
    const bool plain = connection.bye_reason == wire::Reason::closed;
    const auto text = std::string_view(connection.error->text).substr(0, plain ? 0 : wire::kMaxByeText);
    return connection.bye_sent = post(connection, wire::Type::bye, [&](std::byte* at, std::uint16_t& count) {
             count = static_cast<std::uint16_t>(text.size());
             at = wire::put(at, wire::Bye{connection.bye_reason, pieces_posted});
             return std::ranges::copy(std::as_bytes(std::span(text)), at).out;
           });
  }

  // Notes the peer's bye, and fails the connection unless it is an orderly one.
  [[gnu::cold]] wire::Bye hear_bye(Connection& connection, Bytes body) {
    const auto bye = wire::get<wire::Bye>(body.data());
    connection.bye_received = true;
    due_.include(connection);
    if (bye.reason != wire::Reason::closed) {
      const std::string_view text(reinterpret_cast<const char*>(body.data()) + sizeof bye, body.size() - sizeof bye);
      fail(connection,
           make_error(bye.reason == wire::Reason::misused ? Fault::usage : Fault::remote,
                      "peer {} ended the connection, saying: {}", connection.peer->name, printable(text)),
           wire::Reason::closed);
    }
    return bye;
  }

  // Counts a packet or an immediate that made no sense.
  [[gnu::cold, gnu::noinline]] void drop(const char* what) {
    log::warn(
        fmt::format("dropped a malformed packet: {} ({} so far). Check that only ranks of this job, with one release "
                    "of Railyard, reach this host",
                    what, ++dropped_));
  }

  // Drops a packet that the connection cannot go on without.
  [[gnu::cold, gnu::noinline]] void reject(Connection& connection, const char* what) {
    drop(what);
    fail(connection, make_error(Fault::remote,
                                "peer {} sent a malformed packet: {}. Check that all ranks run one release of Railyard",
                                connection.peer->name, what));
  }

  // Frees what the connection has from the pools here.
  void dismantle(Connection& connection) {
    for_each_request(connection, [&](Request& request) { close_request(request); });
    for (Stored& copy : connection.early) discard(copy);
    due_.exclude(connection);
    resender_.forget(connection);
    if (connection.peer != nullptr) --connection.peer->connections;
  }

  std::uint64_t dropped() const { return dropped_; }
  std::size_t stored_in_use() const { return stored_.count_in_use(); }
  std::size_t objects_in_use() const { return requests_.count_in_use() + resender_.objects_in_use(); }

 private:
  // More than a peer can have under way: every packet stands for an open request, a credit, or a change of demand.
  static constexpr std::uint32_t kReorderWindow = 4 * kMaxOpenBuffers;
  static_assert(kReorderWindow <= INT16_MAX, "a brief header's number must tell early from late");

  void restock() {
    stored_.restock([this](Stored& fresh) { fresh.bytes.reserve(port_.traits().packet_bytes); });
  }

  static Stored* find_early(const Connection& connection, std::uint32_t sequence) {
    return connection.early.find([&](const Stored& copy) { return copy.key == sequence; });
  }

  [[gnu::noinline]] void hold(Connection& connection, std::uint32_t sequence, Bytes packet) {
    if (awaits(connection, sequence)) {
      if (find_early(connection, sequence) == nullptr) store(connection.early, sequence, packet);
    } else if (wire::is_after(sequence, connection.expected_sequence)) {
      drop("its sequence number is far ahead");
    }
  }

  Port<F> port_;
  List<Connection, Due> due_;
  Resender<F> resender_;
  Pool<Request> requests_;
  Pool<Stored> stored_;
  std::uint64_t dropped_ = 0;
};

// What a send that does not fit its receive is told, at whichever end finds out.
[[gnu::cold]] inline Error oversized(std::size_t size, std::size_t room, std::uint32_t tag) {
  return make_error(Fault::usage,
                    "a send of {} bytes (tag {}) is larger than its receive of {} bytes. Check that all ranks make the "
                    "same calls with the same counts and NCCL settings",
                    size, static_cast<std::int32_t>(tag), room);
}

}  // namespace railyard::proto
