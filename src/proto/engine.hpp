// The protocol for one set of endpoints: the calls that its user makes, the poll loop, and the passing of time.
// It has no thread, lock or clock of its own. Its user serialises all calls, and calls `tick` about every 10 ms.
#pragma once

#include <vector>

#include "proto/rota.hpp"
#include "proto/router.hpp"
#include "proto/stalls.hpp"

namespace railyard::proto {

// What an engine has in use.
struct Census {
  std::size_t connections;
  std::size_t peers;
  std::size_t stored_packets;
  std::size_t pooled_objects;
  std::uint64_t dropped_packets;
};

template <Fabric F>
class Engine {
 public:
  Engine(F& fabric, Config config)
      : config_(std::move(config)),
        streams_(fabric, config_),
        peers_(port(), config_),
        writer_(streams_, config_),
        sender_(streams_, writer_),
        loopback_(streams_, config_),
        receiver_(streams_, loopback_),
        handshake_(streams_, peers_, connections_, config_),
        recovery_(streams_, peers_, connections_, writer_, loopback_, config_, handshake_.engine_id()),
        router_(streams_, peers_, connections_, handshake_, sender_, receiver_, recovery_),
        stalls_(port(), config_.peer_timeout),
        rota_(port().traits()),
        polls_sinks_(port().traits().has_separate_sinks),
        last_tick_(fabric.now()) {}

  // A new connection is usable once it `is_ready`, which takes polling, unless it has an `error` by then.
  Result<ReceiveConnection*> listen(wire::Handle& handle, std::shared_ptr<const Requirements> requirements = {}) {
    if (shut_down_) return *shut_down_;
    if (connections_.receiving.size() >= receiver_.max_connections()) {
      return make_error(Fault::system,
                        "the completion queues have room for {} receiving connections, and all are taken. Unset "
                        "OFI_NCCL_CQ_SIZE if it is set; otherwise use PXN, or split the ranks among communicators",
                        receiver_.max_connections());
    }
    return &handshake_.listen(handle, std::move(requirements));
  }

  Result<SendConnection*> connect(const wire::Handle& handle, std::shared_ptr<const Requirements> requirements = {}) {
    if (shut_down_) return *shut_down_;
    return handshake_.connect(handle, std::move(requirements));
  }

  // Null means not yet, unless the connection has an error.
  Request* send(SendConnection& connection, const Buffer& message) {
    Request* request = sender_.continue_run(connection, message);
    return request != nullptr ? request
                              : choose_and_send(connection, message.data, message.size, message.tag, message.memory);
  }

  // Null means not yet.
  Request* receive(ReceiveConnection& connection, const Buffer& buffer) {
    Request* request = receiver_.try_plain_receive(connection, buffer);
    return request != nullptr ? request : receive_one(connection, buffer.data, buffer.size, buffer.tag, buffer.memory);
  }

  [[gnu::noinline, gnu::flatten]] Request* receive(ReceiveConnection& connection, std::span<const Buffer> buffers) {
    Request* request = receiver_.try_receive(connection, buffers);
    if (request == nullptr) [[unlikely]] {
      poll();
    }
    return request;
  }

  // Makes all that the connection has received visible to the GPU that `buffer` is on. Null if it is so already.
  Request* flush(ReceiveConnection& connection, const Buffer& buffer) { return loopback_.flush(connection, buffer); }

  // Frees a request that has completed.
  void finish(Request& request) { streams_.close_request(request); }

  // One pass over the rails. Returns the number of completions.
  std::size_t poll() { return poll_rails(rota_.all()); }

  // The poll of a caller that will soon call again. While nothing comes it reads fewer rails.
  std::size_t poll_for(const Connection& connection) {
    if (!rota_.is_quiet()) return poll();
    const unsigned home = connection.home->rail;
    return rota_.home_will_do() && streams_.due().empty() ? poll_home(home) : poll_rails(rota_.with_another(home));
  }

  [[gnu::noinline]] void tick() {
    if (shut_down_) return;
    // Time in which this process did not run counts against no peer.
    const Time now = port().fabric().now();
    const Time elapsed = std::min<Time>(now - std::exchange(last_tick_, now), kLongestTick);
    if ((since_survey_ += elapsed) >= kSurveyPeriod) survey();
    port().tick(elapsed, config_.peer_timeout, [&](unsigned rail) {
      return loopback_.in_flight() + peers_.sum([&](const Peer& peer) { return peer.in_flight_on(rail); });
    });
    if (polls_sinks_) poll_sinks(true);
    receiver_.tick();
    if (streams_.recovers()) recovery_.tick(elapsed, [this](unsigned rail) { drain(rail); });
    if (port().take_lost_a_peer()) fail_connections_of_lost_peers();
    if (const auto cause = port().fabric().breakdown()) port().break_down(*cause);
    if (!port().breakdown().empty()) {
      const Status closed = shut_down(make_error(Fault::system, "the fabric has failed: {}", port().breakdown()));
      if (!closed) log::warn(closed.error().text);
    }
    serve_due();
  }

  // Ends a connection and tells the peer. It can be examined until it is released.
  void hang_up(Connection& connection) { abort(connection, {Fault::usage, "the connection is closed"}, true); }

  void hang_up_all(const Error& why) {
    connections_.for_each([&](Connection& connection) { abort(connection, why, true); });
  }

  // The engine frees the connection and its requests when neither the peer nor the fabric can refer to them.
  void release(Connection& connection) {
    hang_up(connection);
    connection.released = true;
    serve_due();
  }

  // Fails the connections that have unfinished requests in `memory`, or `only` that one, and returns their ids. The
  // fabric may go on using it for as long as one of them `holds_memory`.
  std::vector<std::uint64_t> withdraw(const Memory& memory, const Connection* only = nullptr) {
    std::vector<std::uint64_t> ids;
    for_each_use(only, [&](const Memory*& used, Connection& connection) {
      if (used != &memory) return;
      used = nullptr;
      abort(connection, {Fault::usage, "memory was deregistered while a request was using it"}, false);
      if (std::ranges::find(ids, connection.id) == ids.end()) ids.push_back(connection.id);
    });
    return ids;
  }

  // Any that the connection has an unfinished request in, and that has not been withdrawn.
  const Memory* memory_in_use(const Connection& connection) {
    const Memory* found = nullptr;
    for_each_use(&connection, [&](const Memory* used, Connection&) { found = used; });
    return found;
  }

  // Where `inserts_slowly`, the hello of a new peer waits, so that the engine's user can prepare for its addresses.
  // These are of the oldest such hello, and empty if there is none.
  std::vector<RailAddress> awaited_addresses() const {
    return shut_down_ ? std::vector<RailAddress>() : router_.awaited_addresses();
  }
  bool has_waiting_hello() const { return !shut_down_ && router_.has_waiting_hello(); }
  void admit_hello() {
    if (!has_waiting_hello()) return;
    router_.admit_hello();
    serve_due();
  }

  bool holds_memory(std::uint64_t id) const { return connections_.holds_memory(id); }
  bool owes_delivery() const { return !shut_down_ && connections_.owes_delivery(); }

  // Whether a peer that still has its end open is waiting for a packet that has not left.
  bool owes_packets() {
    const auto is_open = [](const Connection& connection) { return !connection.bye_received; };
    const auto is_sent_to = [](const Peer& peer) { return peer.has_posts_in_flight(); };
    return !shut_down_ && (peers_.sum(is_sent_to) > 0 || streams_.due().find(is_open) != nullptr);
  }

  // Closes the endpoints for good, which fails every connection and frees all memory from the fabric's use.
  Status shut_down(const Error& why) {
    if (shut_down_) return {};
    shut_down_ = why;
    rota_.close();
    polls_sinks_ = false;
    port().stop();
    Status closed = port().fabric().close_endpoints();
    connections_.for_each([&](Connection& connection) {
      streams_.fail(connection, why);
      connection.bye_sent = connection.bye_received = true;
    });
    loopback_.shut_down(why);
    recovery_.shut_down();
    connections_.sending.for_each([&](SendConnection& connection) { writer_.abandon_writes(connection); });
    connections_.receiving.for_each([&](ReceiveConnection& connection) { receiver_.close_slots(connection); });
    serve_due();
    peers_.for_each([](Peer& peer) { peer.row->state = {.rails = peer.row->state.rails, .is_lost = !!peer.lost}; });
    return closed;
  }
  bool is_shut_down() const { return shut_down_.has_value(); }

  Census census() const {
    return {connections_.sending.size() + connections_.receiving.size(), peers_.size(), streams_.stored_in_use(),
            streams_.objects_in_use() + writer_.objects_in_use() + sender_.objects_in_use() +
                receiver_.objects_in_use() + loopback_.objects_in_use(),
            streams_.dropped()};
  }

  // The fabric calls these from inside `poll`.
  void on_completion(Operation& operation, std::size_t received_bytes, bool more) {
    if (operation.kind == Operation::Kind::send) return port().on_sent(static_cast<Packet&>(operation));
    if (operation.kind == Operation::Kind::receive) {
      auto& packet = static_cast<Packet&>(operation);
      router_.on_packet({packet.bytes, received_bytes}, packet.rail);
      return port().post_receive(packet, more);
    }
    if (operation.kind != Operation::Kind::write) return on_gpu_completion(operation);
    auto& piece = static_cast<Piece&>(operation);
    piece.is_posted ? recovery_.replayer().on_written(piece) : writer_.on_written(piece);
  }

  void on_immediate(unsigned rail, std::uint32_t immediate, std::size_t written_bytes) {
    receiver_.on_immediate(rail, {immediate}, written_bytes);
  }

  [[gnu::cold, gnu::noinline]] void on_error(Operation& operation, const Mishap& mishap) {
    if (operation.kind == Operation::Kind::write) {
      auto& piece = static_cast<Piece&>(operation);
      port().count_error(*piece.path);
      return piece.is_posted ? recovery_.replayer().on_error(piece, mishap) : writer_.on_error(piece, mishap.text);
    }
    if (operation.kind == Operation::Kind::errand) return loopback_.on_error(static_cast<Errand&>(operation), mishap);
    auto& packet = static_cast<Packet&>(operation);
    if (operation.kind != Operation::Kind::receive) port().count_error(*packet.path);
    if (operation.kind == Operation::Kind::gather) {
      sender_.on_gather_error(static_cast<Piece&>(port().retire_gather(packet)), mishap.text);
    } else if (operation.kind == Operation::Kind::send) {
      port().on_send_error(packet, mishap);
    } else {
      streams_.drop("it was too long or was cut short");
      port().post_receive(packet);
    }
  }

  void on_breakdown(const std::string& cause) { port().break_down(cause); }

 private:
  static constexpr Time kLongestTick = std::chrono::milliseconds(100);
  static constexpr Time kSurveyPeriod = std::chrono::seconds(1);

  Port<F>& port() { return streams_.port(); }

  // Visits the memory of each piece, slot and errand of the connection, or with null of all connections.
  template <class Visitor>
  void for_each_use(const Connection* only, Visitor visit) {
    if (only != nullptr && only->open_requests == 0) return;
    const auto see = [&](const Memory*& used, const Request* request) {
      if (used != nullptr && (only == nullptr || request->connection == only)) visit(used, *request->connection);
    };
    writer_.for_each_piece([&](Piece& piece) { see(piece.memory, piece.request); });
    receiver_.for_each_slot([&](Slot& slot) { see(slot.buffer.memory, slot.request); });
    loopback_.for_each_errand([&](Errand& errand) { see(errand.memory, errand.request); });
  }

  // For these two the buffer comes in registers, so that their callers need not keep it in memory.
  [[gnu::noinline]] Request* receive_one(ReceiveConnection& connection, std::byte* data, std::size_t size,
                                         std::uint32_t tag, const Memory* memory) {
    const Buffer buffer{data, size, tag, memory};
    return receive(connection, {&buffer, 1});
  }

  [[gnu::noinline, gnu::flatten]] Request* choose_and_send(SendConnection& connection, std::byte* data,
                                                           std::size_t size, std::uint32_t tag, const Memory* memory) {
    const Buffer message{data, size, tag, memory};
    if (!sender_.may_send(connection, message)) {
      poll_for(connection);
      // Ranks that both send and receive keep in step, so the peer advertises at about the time that we do.
      if (connection.into_gpu && receiver_.has_adverts_out() && sender_.waits_for_advert(connection, message))
        return nullptr;
    }
    Request* request = sender_.try_send(connection, message);
    return request != nullptr ? request : send_again(connection, {data, size, tag, memory});
  }

  // `rails` has a bit for each that is to be read.
  [[gnu::noinline, gnu::flatten]] std::size_t poll_rails(unsigned rails) {
    port().begin_round();
    if (!streams_.due().empty()) serve_due();
    std::size_t completions = 0;
    for (; rails != 0; rails &= rails - 1) completions += port().fabric().poll(std::countr_zero(rails), *this);
    if (polls_sinks_) completions += poll_sinks(false);
    return end_pass(completions);
  }

  std::size_t poll_home(unsigned rail) {
    port().begin_round();
    return end_pass(port().fabric().poll_quiet(rail, *this));
  }

  std::size_t end_pass(std::size_t completions) {
    if (completions == 0) {
      rota_.note_empty_pass();
    } else {
      rota_.note_completions();
      if (!streams_.due().empty()) serve_due();
    }
    return completions;
  }

  // A send that has nothing to go on with has only just polled.
  [[gnu::noinline]] Request* send_again(SendConnection& connection, Buffer message) {
    connection.declined = true;
    return sender_.may_send(connection, message) && poll_for(connection) > 0 ? sender_.try_send(connection, message)
                                                                             : nullptr;
  }

  // A look at them is a system call, and a new peer's ping is in no hurry.
  [[gnu::noinline]] std::size_t poll_sinks(bool always) {
    constexpr unsigned kRoundsPerLook = 32;
    const bool may_be_pinged = router_.has_had_hello() && port().round() % kRoundsPerLook == 0;
    return port().fabric().poll_sinks(*this, always || may_be_pinged || receiver_.expects_writes());
  }

  [[gnu::cold, gnu::noinline]] void drain(unsigned rail) {
    while (port().fabric().poll(rail, *this) > 0) continue;
  }

  [[gnu::noinline]] void on_gpu_completion(Operation& operation) {
    if (operation.kind == Operation::Kind::errand) return loopback_.on_completion(static_cast<Errand&>(operation));
    writer_.on_written(static_cast<Piece&>(port().retire_gather(static_cast<Packet&>(operation))));
  }

  [[gnu::noinline, gnu::flatten]] void serve_due() {
    for (Connection& connection : streams_.due()) {
      if (connection.role == Connection::Role::sender) {
        serve(static_cast<SendConnection&>(connection));
      } else {
        serve(static_cast<ReceiveConnection&>(connection));
      }
    }
  }

  [[gnu::noinline]] void serve(SendConnection& connection) {
    const bool served = (connection.ready || handshake_.advance(connection)) && sender_.serve(connection);
    if (streams_.recovers()) {
      if (connection.error && connection.has_parted()) recovery_.replayer().forsake(connection);
      if (!streams_.resender().transmit(connection)) return;
    }
    if (!served) return;
    streams_.due().exclude(connection);
    if (!is_over(connection)) return;
    sender_.dismantle(connection);
    streams_.dismantle(connection);
    connections_.sending.erase(connection);
  }

  void serve(ReceiveConnection& connection) {
    if (!(streams_.recovers() ? serve_with_failover(connection) : greet_and_serve(connection))) return;
    streams_.due().exclude(connection);
    if (is_over(connection)) dismantle(connection);
  }

  bool greet_and_serve(ReceiveConnection& connection) {
    return (connection.greeted || connection.has_parted() || handshake_.say_welcome(connection)) &&
           receiver_.serve(connection);
  }

  [[gnu::noinline]] bool serve_with_failover(ReceiveConnection& connection) {
    recovery_.tell_landings(connection);
    const bool served = greet_and_serve(connection);
    return streams_.resender().transmit(connection) && served;
  }

  [[gnu::cold, gnu::noinline]] void dismantle(ReceiveConnection& connection) {
    receiver_.dismantle(connection);
    handshake_.dismantle(connection);
    streams_.dismantle(connection);
    connections_.receiving.erase(connection);
  }

  static bool is_over(const auto& connection) {
    return connection.released && connection.has_parted() && !connection.holds_memory() &&
           connection.backlog.is_clear();
  }

  void abort(Connection& connection, const Error& why, bool orderly) {
    if (streams_.fail(connection, why, orderly ? wire::Reason::closed : wire::Reason::failed))
      connection.aborted = true;
    loopback_.abort(connection);
  }

  // Only the side that posts learns that a peer has gone, so a side that merely waits must post something too.
  [[gnu::noinline, gnu::flatten]] void survey() {
    since_survey_ = {};
    router_.forget_hellos();
    const auto probe_if = [&](bool waiting, Connection& connection) {
      if (!(waiting || connection.error) || connection.has_parted()) return;
      streams_.recovers() ? port().alarms().worry(*connection.peer) : port().probe(*connection.home);
    };
    connections_.sending.for_each([&](SendConnection& one) {
      stalls_.survey(one, kSurveyPeriod);
      probe_if(std::exchange(one.declined, false) || !one.ready, one);
    });
    connections_.receiving.for_each([&](ReceiveConnection& one) {
      stalls_.survey(one, kSurveyPeriod);
      probe_if(!one.slots.empty(), one);
    });
    if (streams_.recovers()) recovery_.survey();
    peers_.survey();
  }

  // What the peer sent before it went is taken in first.
  void fail_connections_of_lost_peers() {
    constexpr int kMostPolls = 1024;
    for (int polls = 0; polls < kMostPolls && poll() > 0;) ++polls;
    connections_.for_each([&](Connection& connection) {
      if (connection.peer != nullptr && connection.peer->lost) streams_.fail(connection, *connection.peer->lost);
    });
  }

  const Config config_;
  Streams<F> streams_;
  PeerTable<F> peers_;
  Connections connections_;
  Writer<F> writer_;
  Sender<F> sender_;
  Loopback<F> loopback_;
  Receiver<F> receiver_;
  Handshake<F> handshake_;
  Recovery<F> recovery_;
  Router<F> router_;
  Stalls<F> stalls_;
  Rota rota_;
  bool polls_sinks_;
  Time last_tick_;
  Time since_survey_{};
  std::optional<Error> shut_down_;
};

}  // namespace railyard::proto
