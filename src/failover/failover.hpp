// Keeps a transport's connections alive when rails fail. It confirms the writes that land, fences sinks, replaces
// writers, and moves traffic off the rails that are given up. docs/failover.md says why this is safe.
#pragma once

#include "failover/replayer.hpp"
#include "failover/retransmitter.hpp"

namespace railyard::failover {

template <Fabric F>
class Failover final : public transport::Recovery {
 public:
  explicit Failover(transport::Progress<F>& progress)
      : progress_(progress), transport_(progress.transport), rails_(transport_.rails) {
    rails_.recovery = this;
  }

  void on_send(Connection& connection, Bytes packet) override { retransmitter_.keep(connection, packet); }
  void on_arrival(Connection& connection, unsigned rail) override { retransmitter_.on_arrival(connection, rail); }
  void on_ack(Connection& connection, unsigned rail) override {
    health_.on_ack(*connection.peer, rail);
    retransmitter_.on_ack(connection);
  }

  void on_packet(Connection& connection, wire::Type type, Bytes body) override {
    if (type == wire::Type::landed) return replayer_.on_landed(connection, body);
    if (type == wire::Type::fence) return on_fence(connection, wire::get<wire::Fence>(body.data()));
    on_fenced(connection, wire::get<wire::Fenced>(body.data()));
  }

  void on_probe(Peer& peer, wire::Type type, unsigned rail) override { health_.on_probe(peer, type, rail); }
  void check(Peer& peer) override { health_.doubt(peer); }

  void start(Transfer& transfer, const wire::Keys& keys) override { replayer_.start(transfer, keys); }
  void on_completion(Transfer& transfer, const transport::CompletionError* error) override {
    replayer_.on_completion(transfer, error, transfer.rail == closing_rail_);
  }
  void abandon(Connection& connection) override { replayer_.abandon(connection); }

  void on_landing(Connection& connection, wire::Immediate immediate) override {
    if (&connection != landed_at_ || landing_count_ == landings_.size()) after_poll();
    landed_at_ = &connection;
    landings_[landing_count_++] = immediate.bits;
  }

  // Confirms the writes that have landed.
  void after_poll() override {
    const auto landings = std::as_bytes(std::span(landings_).first(std::exchange(landing_count_, 0)));
    if (landings.empty() || landed_at_->state == transport::State::closed) return;
    transport_.send(*landed_at_, wire::Type::landed,
                    [&](std::byte* at) { return std::ranges::copy(landings, at).out; });
  }

  void on_path_error(Path& path, const std::string& error) override {
    if (path.rail == closing_rail_) return;
    ++path.counts->errors;
    health_.on_error(path, error, false);
  }

  // The rail is never polled again, so a completion that it still holds cannot count a write that is made again.
  void on_rail_failure(unsigned rail, const std::string& cause) override {
    const unsigned bit = 1U << rail;
    if (rails_.working == bit) return rails_.break_down(cause);
    if ((rails_.working & bit) == 0) return;
    rails_.working &= ~bit;
    health_.writers_to_replace |= bit;
    sinks_to_replace_ |= bit;
    transport_.peers.for_each([&](Peer& peer) {
      if (rail < peer.rails) health_.on_error(peer.control(rail), cause, false);
    });
  }

  void forget(Connection& connection) override { retransmitter_.forget(connection); }
  void forget(Peer& peer) override { health_.forget(peer); }

  void tick(Time elapsed) override {
    health_.tick(elapsed);
    if (std::exchange(health_.needs_rerouting, false))
      transport_.connections.for_each([&](Connection& one) { reroute(one); });
    for (unsigned rail = 0; rail < rails_.traits.rails; ++rail) {
      if (!puts_off_replacing(rail) && take_bit(health_.writers_to_replace, rail)) replace_writer(rail);
      if (take_bit(sinks_to_replace_, rail)) fence(rail);
    }
    replayer_.tick();
    retransmitter_.tick(elapsed);
  }

  void survey() override {
    health_.writers_to_replace |= unopened_writers_;
    sinks_to_replace_ |= unopened_sinks_;
    // Nothing else would end what a silent rail holds for a connection or a peer that is done with.
    transport_.connections.for_each([&](const Connection& connection) {
      for (const Transfer& transfer : connection.transfers) {
        if (connection.peers_writes && transfer.state == Transfer::State::posted && !connection.is_local(transfer))
          health_.writers_to_replace |= 1U << transfer.rail;
      }
    });
    transport_.peers.for_each([&](Peer& peer) {
      if (peer.idle_surveys < 2) return;
      for (Path& path : peer.paths) {
        if (path.in_flight > 0 && (peer.connections == 0 || path.queued_bytes > 0))
          health_.writers_to_replace |= 1U << path.rail;
        rails_.discard_backlog(path);
      }
    });
  }

 private:
  using Role = transport::Role;

  static bool take_bit(unsigned& bits, unsigned rail) {
    return (std::exchange(bits, bits & ~(1U << rail)) >> rail & 1) != 0;
  }

  // One that names an earlier epoch has had its answer.
  void on_fence(Connection& connection, const wire::Fence& fence) {
    if (fence.rail >= connection.peer->rails) return transport_.reject(connection, "a fence names no rail");
    if (fence.epoch == transport_.peers.epochs[fence.rail]) sinks_to_replace_ |= 1U << fence.rail;
    if (connection.home->rail == fence.rail) retransmitter_.move_home(connection, connection.ack_rail);
  }

  void on_fenced(Connection& connection, const wire::Fenced& fenced) {
    if (fenced.rail >= connection.peer->rails) return transport_.reject(connection, "a fence names no rail");
    const Status moved = transport_.peers.move_sink(*connection.peer, fenced.rail, fenced.sink, fenced.epoch);
    if (!moved) transport_.fail(connection, moved.error());
    health_.on_fenced(*connection.peer, fenced.rail);
    replayer_.on_fenced(connection, fenced);
  }

  void reroute(Connection& connection) {
    const Peer* peer = connection.peer;
    if (peer != nullptr && peer->usable != 0 && !peer->is_usable(connection.home->rail))
      retransmitter_.move_home(connection, usable_rail_after(*peer, connection.home->rail));
    replayer_.reroute(connection);
  }

  // Closes an endpoint, and takes in all that it had completed. A queue with an unread error must be drained first.
  bool close(Role role, unsigned rail) {
    progress_.drain(rail);
    closing_rail_ = rail;
    const Status closed = rails_.fabric.close_endpoint(role, rail);
    progress_.drain(rail);
    closing_rail_ = wire::kMaxRails;
    after_poll();
    if (!closed) rails_.break_down(closed.error().text);
    return static_cast<bool>(closed);
  }

  // If it does not open, it is tried again at each survey.
  void reopen(Role role, unsigned rail, unsigned& unopened) {
    const bool has_failed_before = take_bit(unopened, rail);
    if ((rails_.working >> rail & 1) == 0) return;
    const Status opened = rails_.fabric.open_endpoint(role, rail);
    if (opened) return;
    unopened |= 1U << rail;
    if (!has_failed_before) log::warn(opened.error().text);
  }

  // For a few ticks, while closing the writer would cancel a read that cannot be made again.
  bool puts_off_replacing(unsigned rail) {
    constexpr unsigned kMostTicks = 20;
    if ((health_.writers_to_replace >> rail & 1) == 0) return false;
    bool waits = false;
    transport_.connections.for_each([&](const Connection& connection) {
      waits |= connection.transfers.any([&](const Transfer& one) {
        return one.rail == rail && one.kind == transport::Operation::Kind::read && !one.is_repeatable;
      });
    });
    ticks_put_off_[rail] = waits && ticks_put_off_[rail] < kMostTicks ? ticks_put_off_[rail] + 1 : 0;
    return ticks_put_off_[rail] > 0;
  }

  void replace_writer(unsigned rail) {
    if (!close(Role::writer, rail)) return;
    closing_rail_ = rail;
    rails_.cancel_packets_and_probes(rail);
    transport_.connections.for_each([&](Connection& connection) {
      for (Transfer& transfer : connection.transfers) {
        if (transfer.rail == rail && transfer.state == Transfer::State::posted) progress_.writer.on_error(transfer, {});
      }
    });
    closing_rail_ = wire::kMaxRails;
    reopen(Role::writer, rail, unopened_writers_);
    transport_.peers.for_each([&](Peer& peer) {
      for (Path* path : {&peer.control(rail), &peer.sink(rail)}) rails_.reset(*path);
    });
  }

  // If no new sink opens, the closed one's address is told again, and writes to it fail.
  void fence(unsigned rail) {
    if (!close(Role::sink, rail)) return;
    // A request that came in the drain named the sink that is now closed.
    take_bit(sinks_to_replace_, rail);
    reopen(Role::sink, rail, unopened_sinks_);
    const wire::Fenced fenced{rails_.fabric.sink_address(rail), ++transport_.peers.epochs[rail], rail};
    transport_.connections.for_each([&](Connection& connection) {
      // A peer that has said bye has no write to ask about.
      if (connection.peer == nullptr || connection.is_initiator || rail >= connection.peer->rails) return;
      if (!connection.peer_has_ended()) transport_.send_body(connection, wire::Type::fenced, fenced);
    });
  }

  transport::Progress<F>& progress_;
  transport::Transport<F>& transport_;
  transport::Rails<F>& rails_;
  RailHealth<F> health_{progress_};
  Retransmitter<F> retransmitter_{transport_, health_};
  Replayer<F> replayer_{progress_, health_};

  // These have a bit for each rail.
  unsigned sinks_to_replace_ = 0;
  unsigned unopened_sinks_ = 0;
  unsigned unopened_writers_ = 0;
  unsigned closing_rail_ = wire::kMaxRails;  // Its errors are cancellations.
  std::array<unsigned, wire::kMaxRails> ticks_put_off_{};

  Connection* landed_at_ = nullptr;  // That of the writes that are yet to be confirmed.
  std::array<std::uint32_t, wire::kMaxLandings> landings_{};
  std::size_t landing_count_ = 0;
};

}  // namespace railyard::failover
