// Making connections: a handle from the listener, a hello from the caller, a welcome in return.
#pragma once

#include <deque>

#include "transport/transport.hpp"
#include "wire/handle.hpp"

namespace railyard::transport {

template <Fabric F>
class Handshake {
 public:
  explicit Handshake(Transport<F>& transport)
      : transport_(transport), rails_(transport.rails), peers_(transport.peers), config_(rails_.config) {}

  Status add(std::unique_ptr<Connection> connection) {
    if (transport_.connections.size() == kMaxConnections) {
      return make_error(Fault::system,
                        "an engine has the {} connections that it can have. Use PXN, or split the ranks "
                        "among communicators",
                        kMaxConnections);
    }
    transport_.connections.add(std::move(connection), transport_.random());
    return {};
  }

  Status listen(std::unique_ptr<Connection> fresh, wire::Handle& handle) {
    Connection& connection = *fresh;
    if (Status added = add(std::move(fresh)); !added) return added;
    // The handle may reach a second caller by mistake, so its id is good for a hello and nothing else.
    connection.listener_id = transport_.random() << ConnectionTable::kPositionBits | connection.id % kMaxConnections;
    handle = {.rails = static_cast<std::uint8_t>(rails_.traits.rails),
              .fabric = rails_.traits.id,
              .engine = peers_.engine,
              .listener = connection.listener_id,
              .host = config_.host};
    for (unsigned rail = 0; rail < handle.rails; ++rail) handle.addresses[rail] = rails_.fabric.address(rail);
    return {};
  }

  Status connect(std::unique_ptr<Connection> fresh, const wire::Handle& handle, std::uint32_t rank = 0,
                 std::uint32_t ranks = 0) {
    if (Status fits = check_fabric(handle); !fits) return fits;
    const Result<Peer*> peer = peers_.find_or_add(handle.engine, std::span(handle.addresses).first(handle.rails));
    if (!peer)
      return make_error(Fault::remote, "{} cannot reach peer {}: {}", config_.host, handle.host, peer.error().text);
    if (!(*peer)->has_greeted) (*peer)->call(handle.host);
    Connection& connection = *fresh;
    if (Status added = add(std::move(fresh)); !added) return added;
    attach(connection, **peer, connects_++);
    connection.state = State::connecting;
    connection.is_initiator = true;
    connection.peer->needs_every_rail = rails_.recovery == nullptr;

    std::byte* const start = rails_.next_packet(*connection.home);
    std::byte* const body = wire::put(start, wire::HelloHeader{.listener = handle.listener});
    wire::Greeting greeting = greeting_of(connection);
    greeting.rank = rank;
    greeting.ranks = ranks;
    transport_.send_packet(connection, wire::Type::hello, {start, wire::put(body, greeting)});
    if (handle.version != wire::kVersion)
      transport_.close_at_once(connection, version_mismatch(connection.peer->name, handle.version));
    return {};
  }

  void on_hello(Bytes packet, unsigned rail) {
    if (packet.size() < sizeof(wire::HelloHeader)) return transport_.drop_malformed("it is shorter than a header");
    const auto header = wire::get<wire::HelloHeader>(packet.data());
    Connection* const listener = find_listener(header.listener);
    if (header.version != wire::kVersion && listener != nullptr && listener->state == State::listening)
      return transport_.fail(*listener, version_mismatch("that is connecting", header.version));
    const Bytes body = packet.subspan(sizeof header);
    if (header.version != wire::kVersion || !wire::is_greeting(body))
      return transport_.drop_malformed("a hello has a wrong size, version or field");
    const Hello hello{header.listener, wire::get<wire::Greeting>(body.data()), rail};
    const bool is_slow = rails_.traits.inserts_slowly && peers_.find(hello.greeting.engine) == nullptr;
    is_slow&& hellos_.size() < kMostWaitingHellos ? hellos_.push_back(hello) : answer(hello);
  }

  void on_welcome(Connection& connection, Bytes body) {
    if (connection.remote_id != 0) return transport_.reject(connection, "a second welcome");
    const auto welcome = wire::get<wire::Greeting>(body.data());
    connection.remote_id = welcome.connection;
    if (connection.state == State::closed) return;
    if (!establish(connection, welcome)) return transport_.advance(connection);
    // On tcp a ping also makes the connection that the first post would wait for.
    for (Path& path : connection.peer->paths) {
      if (path.peer != nullptr && !path.is_reached) rails_.ping(path);
    }
  }

  // Where `inserts_slowly`, the hello of a new peer waits, so that the engine's user can prepare for its addresses.
  // These are of the oldest such hello, and empty if there is none.
  std::vector<wire::Address> awaited_addresses() const {
    return has_waiting_hello() ? peers_.controls_of(hellos_.front().greeting) : std::vector<wire::Address>();
  }
  bool has_waiting_hello() const { return !hellos_.empty() && rails_.is_open(); }
  void admit_hello() {
    if (!has_waiting_hello()) return;
    answer(hellos_.front());
    hellos_.pop_front();
  }

 private:
  struct Hello {
    std::uint64_t listener;
    wire::Greeting greeting;
    unsigned rail;
  };
  static constexpr std::size_t kMostWaitingHellos = 16 << 10;
  static constexpr std::size_t kMaxConnections = ConnectionTable::kMaxConnections;

  void attach(Connection& connection, Peer& peer, unsigned rail) const {
    connection.peer = &peer;
    connection.home = &peer.control(rail % peer.rails);
    connection.ack_rail = connection.home->rail;
    connection.counts = &peer.row->counts;
    ++peer.connections;
    peers_.publish(peer);
  }

  Connection* find_listener(std::uint64_t id) const {
    Connection* const connection = transport_.connections.occupant(id);
    return connection != nullptr && connection->listener_id == id ? connection : nullptr;
  }

  // The caller's addresses go in before any write can come, as EFA requires.
  void answer(const Hello& hello) {
    Connection* listener = find_listener(hello.listener);
    if (listener != nullptr) listener = listener->owner.listener_for(*listener, hello.greeting);
    const bool listens = listener != nullptr && listener->state == State::listening;
    const bool is_repeat =
        listener != nullptr && listener->peer != nullptr && listener->remote_id == hello.greeting.connection;
    if (!is_repeat) {
      const Result<Peer*> peer = peers_.find_or_add(hello.greeting.engine, peers_.controls_of(hello.greeting));
      if (!peer) return listens ? transport_.fail(*listener, peer.error()) : void();
      if (!listens) {
        return transport_.send_reset((*peer)->control(hello.rail % (*peer)->rails), hello.greeting.connection,
                                     {wire::Reason::rejected, wire::kFirstSerial},
                                     "the listener of this handle is closed or has had its one connection");
      }
      accept(*listener, **peer, hello);
    }
    if (rails_.recovery != nullptr) rails_.recovery->on_arrival(*listener, hello.rail);
  }

  // The welcome goes out even if the greetings do not fit, so that each end finds that out for itself.
  void accept(Connection& connection, Peer& peer, const Hello& hello) {
    // With failover the hello may have been sent again on another rail, and came from another endpoint than we answer.
    attach(connection, peer, rails_.recovery != nullptr ? hello.rail : hello.greeting.home_rail);
    connection.home->is_reached |= rails_.recovery == nullptr;
    connection.state = State::connecting;
    connection.remote_id = hello.greeting.connection;
    ++connection.expected_sequence;
    const bool is_open = establish(connection, hello.greeting);
    // What the owner sends first is there when the caller is ready. But until the welcome the caller cannot
    // acknowledge.
    if (is_open && rails_.recovery == nullptr) connection.owner.on_accept(connection);
    transport_.send_body(connection, wire::Type::welcome, greeting_of(connection));
    if (is_open && rails_.recovery != nullptr) connection.owner.on_accept(connection);
    transport_.advance(connection);
  }

  // Opens a connection that is connecting. False if it has an error.
  bool establish(Connection& connection, const wire::Greeting& theirs) {
    const Status met = peers_.meet(*connection.peer, theirs);
    if (const std::optional<Error> objection = objection_to(connection, theirs)) {
      transport_.fail(connection, *objection, wire::Reason::misused);
    } else if (!met) {
      transport_.fail(connection, met.error());
    }
    connection.state = State::open;
    return connection.is_established = !connection.error;
  }

  wire::Greeting greeting_of(const Connection& connection) const {
    wire::Greeting greeting{};
    peers_.introduce(greeting);
    greeting.connection = connection.id;
    greeting.tuning = config_.tuning;
    greeting.home_rail = connection.home->rail;
    choices_of(connection).copy(greeting.choices.data(), greeting.choices.size());
    return greeting;
  }

  // Ends that differ only in the order of bytes can greet each other, and both then fail.
  Status check_fabric(const wire::Handle& handle) const {
    const std::uint32_t difference = handle.fabric ^ rails_.traits.id;
    if (difference == wire::kFailover) {
      return make_error(Fault::usage,
                        "{} has failover {} and peer {} does not. Give all hosts the same OFI_NCCL_FAILOVER",
                        config_.host, rails_.recovery != nullptr ? "on" : "off", handle.host);
    }
    if ((difference & ~wire::kOrdered) == 0) return {};
    return make_error(Fault::usage,
                      "{} uses {}, and peer {} uses {}. Give all hosts the same FI_PROVIDER, OFI_NCCL_EFA_FABRIC and "
                      "release of libfabric; where their NICs differ, set FI_EFA_USE_UNSOLICITED_WRITE_RECV=0",
                      config_.host, wire::describe_fabric(rails_.traits.id), handle.host,
                      difference % 256 == 0 ? "another kind of it" : wire::describe_fabric(handle.fabric));
  }

  std::optional<Error> objection_to(const Connection& connection, const wire::Greeting& theirs) const {
    if (connection.requirements && connection.requirements->refusal) return connection.requirements->refusal;
    if (theirs.tuning != config_.tuning) {
      return make_error(Fault::usage,
                        "{} has the tuner profile {} and {} has {}, so NCCL would choose differently on them and hang. "
                        "Give all hosts the same OFI_NCCL_FORCE_PRODUCT_NAME, OFI_NCCL_TUNER_PROFILE and "
                        "OFI_NCCL_TUNER_TYPE",
                        config_.host, hash_text(config_.tuning), connection.peer->name, hash_text(theirs.tuning));
    }
    const std::string own = choices_of(connection);
    const std::string_view others = counters::text_in(theirs.choices);
    if (own == others) return std::nullopt;
    return make_error(Fault::usage,
                      "{} has {} and {} has {}, so NCCL would choose differently on them and hang. Give all ranks the "
                      "same values, and hosts of different types the same OFI_NCCL_FORCE_PRODUCT_NAME",
                      config_.host, only_in(own, others), connection.peer->name, only_in(others, own));
  }

  // If they do not fit a greeting, a checksum stands for their end.
  static std::string choices_of(const Connection& connection) {
    std::string choices = connection.requirements ? connection.requirements->choices : "";
    if (choices.size() <= wire::kMaxChoicesText) return choices;
    const std::string end =
        fmt::format("\nfurther settings with the checksum {}", wire::checksum(std::as_bytes(std::span(choices))));
    return choices.substr(0, wire::kMaxChoicesText - end.size()) + end;
  }

  static std::string only_in(std::string_view lines, std::string_view others) {
    std::vector<std::string> left = split(lines, '\n');
    for (const std::string& line : split(others, '\n')) std::erase(left, line);
    std::erase(left, "");
    return left.empty() ? "no such setting" : printable(join(left, ", "));
  }

  static Error version_mismatch(const std::string& peer, unsigned version) {
    return make_error(Fault::usage,
                      "this rank speaks version {} of Railyard's wire protocol and the peer {} speaks version {}. "
                      "Install one release on all hosts",
                      wire::kVersion, peer, version);
  }

  Transport<F>& transport_;
  Rails<F>& rails_;
  PeerTable<F>& peers_;
  const Config& config_;
  unsigned connects_ = 0;
  std::deque<Hello> hellos_;
};

}  // namespace railyard::transport
