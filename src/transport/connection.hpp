// One end of a connection, and the two interfaces that the transport calls: its clients', and failover's.
#pragma once

#include <functional>

#include "transport/config.hpp"
#include "transport/peer.hpp"
#include "wire/immediate.hpp"

namespace railyard::transport {

// Buffers in one request, and the requests that one connection may have open. NCCL counts on 32 receives, and on a
// send for each of their buffers.
inline constexpr unsigned kMaxGroup = 8;
inline constexpr unsigned kMaxRequests = 256;

// Bytes of the user's. `memory` may be null if `size` is 0.
struct Buffer {
  std::byte* data;
  std::size_t size;
  std::uint32_t tag;
  const Memory* memory;
};

// What the engine's user waits for.
struct Request : Link<> {
  // Stays in `pending` for good. The connection's error says why, and the request is freed with the connection.
  static constexpr unsigned kFailed = 1U << 31;

  Connection* connection = nullptr;
  unsigned pending = 0;  // Transfers and buffers. 0 once it is complete.
  unsigned count = 0;    // Of sizes.
  std::array<int, kMaxGroup> sizes{};
  std::optional<std::uint64_t> mark;  // For the engine's user.
  Request* successor = nullptr;       // For its owner.
  Request* next_free = nullptr;

  bool has_failed() const { return (pending & kFailed) != 0; }
  void fail() { pending |= kFailed; }
};

// docs/protocol.md draws these.
enum class State : std::uint8_t {
  listening,
  connecting,  // Its hello is sent.
  open,
  ending,   // It has an error, and its bye waits for its writes to complete.
  closing,  // Its bye is sent. It waits for the peer's, and for the writes that that one counts.
  closed,
};

struct Released;
struct Unacknowledged;

// A client derives its own from this.
struct Connection : Link<Unacknowledged>, Link<CreditAccount>, Link<Released> {
  using UseVisitor = std::function<void(const Memory*&)>;

  explicit Connection(Owner& owner) : owner(owner) {}
  virtual ~Connection() = default;

  // Whether the fabric or the peer may yet touch the user's memory.
  virtual bool holds_memory() const {
    return transfers.any([&](const Transfer& one) { return one.state == Transfer::State::posted || is_local(one); });
  }
  // It sees uses that have been withdrawn too, as null.
  virtual void for_each_use(const UseVisitor& visit) {
    for (Transfer& transfer : transfers) visit(transfer.memory);
  }
  // What its user is waiting for, besides the handshake and its transfers. It is asked once in each sample.
  virtual counters::Wait wait() = 0;
  // The words for that, which the peer's name follows.
  virtual std::string describe_wait() const = 0;

  bool is_ready() const {
    const auto is_reached = [&] { return std::ranges::all_of(peer->sinks(), &Path::is_reached); };
    // A peer that accepted and has closed since is no reason to fail: the first send will say so, if there is one.
    return is_established &&
           (!is_initiator || !peer->needs_every_rail || (peers_writes && !peer->lost) || is_reached());
  }
  // Whether the peer has said bye, and all its writes have landed.
  bool is_drained() const { return peers_writes == writes_landed; }
  bool peer_has_ended() const { return peers_writes || state == State::closed; }
  // Whether all that was sent has arrived, or no longer can.
  bool is_delivered() const {
    return peer_has_ended() || (!wire::is_after(must_arrive, acknowledged) && writes_acknowledged == writes_started);
  }
  // As of its last sample.
  bool awaits_peer() const {
    return samples.wait != counters::Wait::nothing || state != State::open || !is_delivered();
  }
  // A peer that has been given up may be alive and waiting, and reachable on another rail or later.
  bool owes_reset() const {
    return peer != nullptr && peer->lost && error && !peer->gone_at && !peers_writes && !is_reset;
  }
  bool is_local(const Transfer& transfer) const { return transfer.path->peer != peer; }

  Owner& owner;
  State state = State::listening;
  bool is_initiator = false;     // It connected, and is the end that writes.
  bool is_established = false;   // The greetings fitted together. That stays so after an error.
  bool is_aborted = false;       // Its user ended it with requests in flight.
  bool is_reset = false;         // Its peer was given up, and has since been told over a rail that works.
  bool watches_peer = false;     // Its peer is probed even while nothing here waits for it.
  bool needs_bye = false;        // It is not freed before the peer's, however long that takes.
  bool has_peer_failed = false;  // As its bye says.
  std::uint8_t ack_rail = 0;
  unsigned open_requests = 0;
  std::uint64_t id = 0;
  std::uint64_t remote_id = 0;
  std::uint64_t listener_id = 0;
  Peer* peer = nullptr;                    // Null while it listens.
  Path* home = nullptr;                    // Carries its packets.
  counters::PeerCounts* counts = nullptr;  // Its peer's.
  void* user = nullptr;

  std::uint32_t next_sequence = wire::kFirstSerial;
  std::uint32_t must_arrive = wire::kFirstSerial;  // The packets before this one.
  std::uint32_t acknowledged = wire::kFirstSerial;
  std::uint32_t expected_sequence = wire::kFirstSerial;
  std::uint32_t writes_started = wire::kFirstSerial;  // Less those that were dropped and cannot land.
  std::uint32_t writes_acknowledged = wire::kFirstSerial;
  std::uint32_t writes_landed = wire::kFirstSerial;
  std::optional<std::uint32_t> peers_writes;  // From its bye.
  unsigned credits_requested = 0;
  unsigned credits_granted = 0;
  List<Request> requests;
  List<Transfer, Connection> transfers;
  List<Copy> early;  // Packets that came before their turn.

  std::optional<Error> error;  // Why it carries no new messages, be that an orderly close.
  wire::Reason bye_reason = wire::Reason::closed;
  std::uint32_t surveyed_progress = 0;
  ConnectionSamples samples;
  Time logged_wait{};
  std::optional<Time> released_for;                  // Its user has closed it, and it stays only while it is needed.
  std::shared_ptr<const Requirements> requirements;  // Null for none.
};

// A client of the transport. It gets the packets of its connections, the completions of its transfers, and the writes
// whose immediate data names it.
class Owner {
 public:
  // The connection that is to take a hello which names `listener`, or null to reject it.
  virtual Connection* listener_for(Connection& listener, const wire::Greeting& hello) {
    return hello.ranks == 0 ? &listener : nullptr;
  }
  virtual void on_accept(Connection& /*connection*/) {}
  virtual void on_packet(Connection& /*connection*/, const wire::Header& /*header*/, Bytes /*body*/) {}
  virtual void on_immediate(unsigned /*rail*/, wire::Immediate /*immediate*/, std::size_t /*length*/) {}
  // The transfer stays the connection's until the owner retires it.
  virtual void on_completion(Transfer& /*transfer*/, bool /*succeeded*/) {}
  // The requests that wait for the peer are to fail.
  virtual void on_failure(Connection& /*connection*/) {}
  // No more writes land for the connection.
  virtual void on_drained(Connection& /*connection*/) {}
  virtual void on_destroy(Connection& /*connection*/) {}

 protected:
  ~Owner() = default;
};

// What the transport tells failover, if there is one. Without it, an error on any rail ends the peer's connections.
class Recovery {
 public:
  virtual void on_send(Connection& connection, Bytes packet) = 0;
  // A sequenced packet has come, perhaps not for the first time.
  virtual void on_arrival(Connection& connection, unsigned rail) = 0;
  virtual void on_ack(Connection& connection, unsigned rail) = 0;
  virtual void on_packet(Connection& connection, wire::Type type, Bytes body) = 0;
  virtual void on_probe(Peer& peer, wire::Type type, unsigned rail) = 0;
  // These two take over what the transport would do next.
  virtual void start(Transfer& transfer, const wire::Keys& keys) = 0;
  virtual void on_completion(Transfer& transfer, const CompletionError* error) = 0;
  virtual void on_landing(Connection& connection, wire::Immediate immediate) = 0;
  virtual void on_path_error(Path& path, const std::string& error) = 0;
  virtual void on_rail_failure(unsigned rail, const std::string& cause) = 0;
  // The peer will say no more of the connection's writes.
  virtual void abandon(Connection& connection) = 0;
  virtual void forget(Connection& connection) = 0;
  virtual void forget(Peer& peer) = 0;
  // Somebody is waiting for the peer.
  virtual void check(Peer& peer) = 0;
  virtual void after_poll() = 0;
  virtual void tick(Time elapsed) = 0;
  virtual void survey() = 0;

 protected:
  ~Recovery() = default;
};

}  // namespace railyard::transport
