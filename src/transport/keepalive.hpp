// Tells a peer that is late from one that has gone or cannot be reached, and logs long waits.
//
// Only a post can show that a peer has gone, so an end that merely waits posts something too. A send that does not
// complete proves nothing, as a stopped process posts no receives. A read that the NIC serves does prove that the rail
// is silent, and so does a send to this engine itself.
#pragma once

#include "transport/sampler.hpp"

namespace railyard::transport {

template <Fabric F>
class Keepalive {
 public:
  explicit Keepalive(Transport<F>& transport)
      : sampler(transport), transport_(transport), rails_(transport.rails), timeout_(rails_.config.peer_timeout) {}

  Sampler<F> sampler;

  void tick(Time elapsed, bool is_idle) {
    sampler.tick(elapsed, is_idle);
    rails_.retry_all(elapsed, [&](Path& path) { judge_refusals(path); });
    for (Transfer& probe : rails_.probes) {
      if (probe.kind == Operation::Kind::read && !probe.path->peer->is_self) count_silence(*probe.path, elapsed);
    }
    for (unsigned rail = 0; transport_.peers.self != nullptr && rail < rails_.traits.rails; ++rail) {
      if (Path& own = transport_.peers.self->sink(rail); own.in_flight > 0) count_silence(own, elapsed);
    }

    // Each connection is surveyed once in every period, and a few at a time.
    since_survey_ += elapsed;
    const std::size_t end = transport_.connections.positions() * since_survey_ / kSurveyPeriod;
    if (sampler.is_quiet() && survey_number_ % kIdleSlowdown != 0) next_position_ = end;
    transport_.connections.for_each_until(next_position_, end, [&](Connection& connection) { survey(connection); });
    if (since_survey_ < kSurveyPeriod) return;
    since_survey_ = {};
    next_position_ = 0;
    ++survey_number_;
    if (rails_.recovery != nullptr) rails_.recovery->survey();
    sampler.survey();
    transport_.peers.survey();
  }

  // Without failover one rail that does not answer loses the peer, and with it all rails do.
  void judge_silence(Peer& peer) {
    const auto is_silent = [&](const Path& control) {
      const bool refusals_count = rails_.recovery != nullptr || !control.is_reached;
      return std::max(peer.unanswered_for[control.rail], refusals_count ? control.refused_for : Time{}) > timeout_;
    };
    const auto silent = std::ranges::find_if(peer.controls(), is_silent);
    if (silent != peer.controls().end() &&
        (rails_.recovery == nullptr || std::ranges::all_of(peer.controls(), is_silent)))
      lose_as_unreachable(*silent, peer.has_greeted);
  }

  // To a peer that has been given up, on every rail.
  void send_resets(Connection& connection, bool is_repeat) {
    if (connection.remote_id == 0 || connection.peers_writes) return;
    for (Path& control : connection.peer->controls()) {
      if (is_repeat && control.has_backlog()) continue;
      connection.is_reset |= is_repeat && connection.peer->unanswered_for[control.rail] == Time{};
      transport_.send_reset(control, connection.remote_id, {wire::Reason::failed, connection.writes_started},
                            connection.error->text);
    }
  }

 private:
  using Wait = counters::Wait;

  static constexpr Time kSurveyPeriod = std::chrono::seconds(1);

  void count_silence(const Path& path, Time elapsed) {
    path.peer->unanswered_for[path.rail] += elapsed;
    judge_silence(*path.peer);
  }

  void judge_refusals(Path& path) {
    if (rails_.recovery != nullptr) return judge_silence(*path.peer);
    if (path.is_reached && rails_.traits.refusal_means_gone && path.refused_for > kGoneAfterRefusals)
      rails_.lose_as_gone(path);
    if (!path.is_reached && path.refused_for > timeout_) lose_as_unreachable(path, false);
  }

  void lose_as_unreachable(const Path& path, bool has_answered) {
    const Peer& peer = *path.peer;
    if (peer.lost) return;
    sampler.on_no_answer(path);
    const char* const remedy = peer.is_self ? "That NIC has failed: look at dmesg, and replace the host"
                                            : "Check that its process is running, that the NICs at both ends work, and "
                                              "that routes, firewalls and security groups let the rails through";
    rails_.lose(path,
                fmt::format("{} {:g} s (OFI_NCCL_PEER_TIMEOUT). {}{}{}",
                            has_answered ? "stopped answering for" : "never answered in",
                            std::chrono::duration<double>(timeout_).count(), remedy,
                            peer.last_error.empty() ? "" : ". The last error was: ", peer.last_error),
                false);
  }

  void survey(Connection& connection) {
    if (connection.owes_reset()) send_resets(connection, true);
    const std::uint32_t progress = progress_of(connection);
    const bool has_moved = std::exchange(connection.surveyed_progress, progress) != progress;
    if (connection.peer != nullptr) log_if_stalled(connection);
    const bool waits = connection.awaits_peer() || (connection.watches_peer && !has_moved);
    if (!waits || connection.state == State::closed) return;
    if (connection.peer != nullptr) probe(*connection.peer, may_read(connection));
    if (transport_.peers.self != nullptr) probe(*transport_.peers.self, true);
  }

  // Once the peer has said bye, its NIC may lack our address. And the efa fabric holds a read back until the peer's
  // process has answered a packet of ours, which a hello does not show.
  bool may_read(const Connection& connection) const {
    const bool has_answered = connection.is_initiator || connection.writes_landed != wire::kFirstSerial ||
                              connection.expected_sequence != wire::kFirstSerial + 1;
    return connection.is_established && !connection.peers_writes &&
           (has_answered || !rails_.traits.moves_bytes_in_software);
  }

  void probe(Peer& peer, bool may_read) {
    const bool reads = may_read && rails_.traits.reads_in_hardware && peer.probe_address != 0;
    if (std::exchange(reads ? peer.read_in : peer.pinged_in, survey_number_) == survey_number_) return;
    if (rails_.recovery != nullptr && !peer.is_self) rails_.recovery->check(peer);
    for (Path& path : peer.paths) {
      if (reads && path.peer != nullptr && !is_control(path)) rails_.probe(path, Operation::Kind::read);
      // A path to a peer that was never used would need that peer's process to accept it.
      const bool pings =
          peer.is_self ? path.peer != nullptr && !is_control(path) : path.is_reached && rails_.recovery == nullptr;
      if (!reads && pings) rails_.ping(path);
    }
  }

  // Once a connection has stood still for the timeout, and each time that that wait doubles.
  void log_if_stalled(Connection& connection) const {
    // Among many connections its sample may be some ticks old, and the wait over.
    if (connection.error || connection.samples.progress != progress_of(connection)) return;
    const Time waited = std::chrono::floor<std::chrono::seconds>(connection.samples.still_for);
    if (waited < connection.logged_wait) connection.logged_wait = {};
    if (waited < timeout_ || waited < 2 * connection.logged_wait) return;
    if (std::exchange(connection.logged_wait, waited) == Time{}) ++connection.counts->stalls;
    log::warn(
        fmt::format("this rank has waited {:g} s for {}. It keeps waiting: if that is not expected, look at that rank",
                    std::chrono::duration<double>(waited).count(), describe(connection, connection.samples.wait)));
  }

  std::string describe(const Connection& connection, Wait wait) const {
    const std::string peer = rails_.describe(*connection.home);
    if (wait == Wait::connect) return "an answer to its connect from " + peer;
    if (wait == Wait::own_nic) return "its own NIC to deliver or flush in GPU memory a message from " + peer;
    if (wait != Wait::delivery) return connection.describe_wait() + " " + peer;
    const Path& fullest = *std::ranges::max_element(connection.peer->paths, {}, &Path::queued_bytes);
    return fmt::format("{} bytes that it has sent to arrive at {}", fullest.queued_bytes, rails_.describe(fullest));
  }

  Transport<F>& transport_;
  Rails<F>& rails_;
  const Time timeout_;
  Time since_survey_{};
  std::size_t next_position_ = 0;
  std::uint64_t survey_number_ = 1;
};

}  // namespace railyard::transport
