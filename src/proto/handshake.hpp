// Making connections: a handle from the listener, a hello from the sender, a welcome in return.
#pragma once

#include <random>

#include "proto/connection_table.hpp"
#include "proto/peer_table.hpp"
#include "proto/streams.hpp"
#include "wire/handle.hpp"

namespace railyard::proto {

template <Fabric F>
class Handshake {
 public:
  Handshake(Streams<F>& streams, PeerTable<F>& peers, Connections& connections, const Config& config)
      : streams_(streams),
        peers_(peers),
        connections_(connections),
        config_(config),
        random_(config.seed),
        engine_id_(random_()),
        eager_budget_(config.eager_budget) {}

  // A listener is a receiving connection that has no peer yet.
  ReceiveConnection& listen(wire::Handle& handle, std::shared_ptr<const Requirements> requirements) {
    ReceiveConnection& connection = connections_.receiving.add(random_());
    connection.requirements = std::move(requirements);
    // The handle may reach a second sender by mistake, so its id is good for a hello and nothing else.
    connection.listener_id = ConnectionTable<ReceiveConnection>::rename(connection.id, random_());
    handle = {};
    handle.rails = static_cast<std::uint8_t>(traits().rails);
    handle.fabric = traits().id;
    handle.engine = engine_id_;
    handle.host = config_.host;
    handle.listener = connection.listener_id;
    for (unsigned rail = 0; rail < traits().rails; ++rail) handle.addresses[rail] = fabric().address(rail);
    return connection;
  }

  Result<SendConnection*> connect(const wire::Handle& handle, std::shared_ptr<const Requirements> requirements) {
    if ((handle.fabric ^ traits().id) == wire::kFailover) {
      return make_error(Fault::usage,
                        "{} has failover {} and peer {} does not. Give all hosts the same OFI_NCCL_FAILOVER",
                        config_.host, traits().recovers ? "on" : "off", handle.host);
    }
    // Ends that differ only in the order of bytes can greet each other, and both then fail.
    if (((handle.fabric ^ traits().id) & ~wire::kOrdered) != 0) {
      return make_error(
          Fault::usage,
          "{} uses {}, and peer {} uses {}. Give all hosts the same FI_PROVIDER, OFI_NCCL_EFA_FABRIC and release of "
          "libfabric; where their NICs differ, set FI_EFA_USE_UNSOLICITED_WRITE_RECV=0",
          config_.host, wire::describe_fabric(traits().id), handle.host,
          (handle.fabric ^ traits().id) % 256 == 0 ? "another kind of it" : wire::describe_fabric(handle.fabric));
    }
    const Result<Peer*> peer = peers_.acquire(handle.engine, std::span(handle.addresses).first(handle.rails));
    if (!peer)
      return make_error(Fault::remote, "{} cannot reach peer {}: {}", config_.host, handle.host, peer.error().text);
    if (!(*peer)->has_greeted) (*peer)->call(handle.host);
    SendConnection& connection = connections_.sending.add(random_());
    connection.requirements = std::move(requirements);
    connection.attach(**peer, connects_++);
    connection.remote_id = handle.listener;
    connection.listener_version = handle.version;
    streams_.due().include(connection);
    return &connection;
  }

  // Takes the sender's next step, and says whether it has none left for now. A connection is ready only once it has
  // reached every endpoint of the peer, so that a rail that is cut off fails the connect, not some later message.
  // With failover one rail is enough.
  bool advance(SendConnection& connection) {
    if (connection.error) {
      if (!connection.greeted) connection.bye_sent = connection.bye_received = true;
      // A peer that accepted and has closed since is no reason to fail: the first send will say so, if there is one.
      connection.ready = connection.welcomed && connection.bye_received && !connection.refused;
      return true;
    }
    if (connection.welcomed) return connection.ready = reach(connection.peer->sinks());
    if (connection.greeted) return true;
    if (!reach(connection.peer->controls()) || !greet(connection, wire::Type::hello, 0)) return false;
    if (connection.listener_version != wire::kVersion) {
      streams_.fail(connection, version_mismatch(connection.peer->name, connection.listener_version));
      connection.bye_sent = connection.bye_received = true;
    }
    return true;
  }

  [[gnu::noinline]] bool say_welcome(ReceiveConnection& connection) {
    return greet(connection, wire::Type::welcome, connection.window);
  }

  void on_hello(const wire::Header& header, Bytes body, unsigned rail) {
    ReceiveConnection* listener = connections_.receiving.occupant(header.connection);
    if (listener != nullptr && listener->listener_id != header.connection) listener = nullptr;
    const bool listening = listener != nullptr && listener->peer == nullptr && !listener->error;
    if (listening && header.version != wire::kVersion) {
      streams_.fail(*listener, version_mismatch("that is connecting", header.version));
      return;
    }
    if (!wire::is_well_formed(header, body)) return streams_.drop("a hello has a wrong size, version or field");

    auto hello = wire::get<wire::Greeting>(body.data());
    if (traits().recovers) hello.home_rail = static_cast<std::uint8_t>(rail);
    if (listening) {
      if (attach(*listener, hello) && agrees(*listener, hello)) open_window(*listener, hello);
    } else if (listener == nullptr || listener->remote_id != hello.connection) {
      return turn_away(hello);
    }
    if (traits().recovers && listener->peer != nullptr) streams_.resender().note_arrival(*listener, rail);
  }

  void on_welcome(SendConnection& connection, Bytes body) {
    if (connection.welcomed) return streams_.reject(connection, "a second welcome");
    const auto welcome = wire::get<wire::Greeting>(body.data());
    connection.welcomed = true;
    connection.remote_id = welcome.connection;
    connection.peer->call(host_of(welcome));
    connection.peer->has_greeted = true;
    if (!agrees(connection, welcome)) return;
    connection.eager_limit = std::min(config_.eager_limit, welcome.eager_limit);
    connection.window.open(welcome.eager_window);
    if (const Status added = peers_.add_sinks(*connection.peer, welcome); !added)
      streams_.fail(connection, added.error());
    streams_.due().include(connection);
  }

  // Half of the budget is kept for this: for connections that came too late for a window, and turn out to be busy.
  void widen_window(ReceiveConnection& connection) {
    if (connection.window > 0 || connection.adverts_wanted || connection.error) return;
    take_window(connection, eager_budget_);
    connection.report_due |= connection.window > 0;
  }

  std::uint64_t engine_id() const { return engine_id_; }

  void dismantle(const ReceiveConnection& connection) { eager_budget_ += connection.window; }

 private:
  F& fabric() const { return streams_.port().fabric(); }
  const FabricTraits& traits() const { return streams_.port().traits(); }

  bool reach(std::span<Path> paths) { return streams_.port().reach(paths) || traits().recovers; }

  bool greet(Connection& connection, wire::Type type, unsigned window) {
    wire::Greeting greeting{};
    greeting.engine = engine_id_;
    greeting.connection = connection.id;
    greeting.tuning = config_.tuning;
    greeting.eager_limit = config_.eager_limit;
    greeting.eager_window = static_cast<std::uint16_t>(window);
    greeting.rails = static_cast<std::uint8_t>(traits().rails);
    greeting.home_rail = connection.home->rail;
    for (unsigned rail = 0; rail < traits().rails; ++rail)
      greeting.rail[rail] = {fabric().address(rail), fabric().sink_address(rail), streams_.port().alarms().epoch(rail)};
    choices_of(connection).copy(greeting.choices.data(), greeting.choices.size());
    config_.host.copy(greeting.host.data(), greeting.host.size());
    return connection.greeted =
               streams_.post(connection, type, [&](std::byte* at, auto&) { return put(at, greeting); });
  }

  // Makes `connection` the other end of the hello's. Its addresses go in before any write can come, as EFA requires.
  bool attach(ReceiveConnection& connection, const wire::Greeting& hello) {
    std::array<wire::Address, wire::kMaxRails> addresses{};
    std::ranges::transform(hello.rail, addresses.begin(), &wire::RailEntry::control);
    const Result<Peer*> peer = peers_.acquire(hello.engine, std::span(addresses).first(hello.rails));
    if (!peer) {
      streams_.fail(connection, peer.error());
      return false;
    }
    connection.attach(**peer, hello.home_rail);
    connection.peer->call(host_of(hello));
    connection.peer->has_greeted = true;
    // With failover the hello came from another endpoint than the one that is answered.
    for (Path& path : connection.peer->controls()) path.reached |= !traits().recovers;
    connection.remote_id = hello.connection;
    ++connection.expected_sequence;
    streams_.due().include(connection);
    const Status added = peers_.add_sinks(*connection.peer, hello);
    if (!added) streams_.fail(connection, added.error());
    return static_cast<bool>(added);
  }

  // Each end finds this out for itself, as the welcome goes out regardless.
  bool agrees(Connection& connection, const wire::Greeting& theirs) {
    const std::optional<Error> objection = objection_to(connection, theirs);
    if (!objection) return true;
    connection.refused = true;
    streams_.fail(connection, *objection, wire::Reason::misused);
    return false;
  }

  std::optional<Error> objection_to(const Connection& connection, const wire::Greeting& theirs) const {
    if (connection.requirements && connection.requirements->refusal) return connection.requirements->refusal;
    if (theirs.tuning != config_.tuning) {
      return make_error(
          Fault::usage,
          "{} has the tuner profile {} and {} has {}, so NCCL would choose differently on them and hang. Give all "
          "hosts the same OFI_NCCL_FORCE_PRODUCT_NAME, OFI_NCCL_TUNER_PROFILE and OFI_NCCL_TUNER_TYPE",
          config_.host, hash_text(config_.tuning), host_of(theirs), hash_text(theirs.tuning));
    }
    const std::string own = choices_of(connection);
    const std::string_view others = text_of(theirs.choices);
    if (own == others) return std::nullopt;
    return make_error(Fault::usage,
                      "{} has {} and {} has {}, so NCCL would choose differently on them and hang. Give all ranks the "
                      "same values, and hosts of different types the same OFI_NCCL_FORCE_PRODUCT_NAME",
                      config_.host, only_in(own, others), host_of(theirs), only_in(others, own));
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

  void open_window(ReceiveConnection& connection, const wire::Greeting& hello) {
    if (std::min(config_.eager_limit, hello.eager_limit) < 0) return;
    take_window(connection, eager_budget_ - std::min(eager_budget_, config_.eager_budget / 2));
  }

  void take_window(ReceiveConnection& connection, std::size_t most) {
    connection.window = static_cast<unsigned>(std::min<std::size_t>(wire::kMaxEagerWindow, most));
    eager_budget_ -= connection.window;
  }

  // Answers with a bye in place of the welcome, from a connection that lasts no longer than that takes.
  void turn_away(const wire::Greeting& hello) {
    ReceiveConnection& connection = connections_.receiving.add(random_());
    attach(connection, hello);
    connection.greeted = connection.bye_received = connection.released = true;
    streams_.resender().try_only_once(connection);
    streams_.fail(connection, {Fault::remote, "the listener of this handle is closed or has had its one connection"});
  }

  static std::string_view text_of(std::span<const char> field) {
    return {field.begin(), std::ranges::find(field, '\0')};
  }
  static std::string host_of(const wire::Greeting& greeting) { return printable(text_of(greeting.host)); }

  static Error version_mismatch(const std::string& peer, unsigned version) {
    return make_error(Fault::usage,
                      "this rank speaks version {} of Railyard's wire protocol and the peer {} speaks version {}. "
                      "Install one release on all hosts",
                      unsigned{wire::kVersion}, peer, version);
  }

  Streams<F>& streams_;
  PeerTable<F>& peers_;
  Connections& connections_;
  const Config& config_;
  std::mt19937_64 random_;
  const std::uint64_t engine_id_;
  std::size_t eager_budget_;
  unsigned connects_ = 0;
};

}  // namespace railyard::proto
