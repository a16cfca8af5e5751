// With failover, decides for each peer which rails are used. A rail is given up only while the peer answers on another,
// so a peer that is slow or paused costs no rail. No decision here bears on safety: a wrong one costs only time.
#pragma once

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "proto/config.hpp"
#include "proto/port.hpp"

namespace railyard::proto {

template <Fabric F>
class RailWatch {
 public:
  RailWatch(Port<F>& port, const Config& config, std::uint64_t engine)
      : port_(port), alarms_(port.alarms()), config_(config) {
    alarms_.engine = engine;
  }

  void on_probe(Peer& peer, unsigned rail) {
    if (rail >= peer.rails) return;
    peer.health[rail].owes_echo = !say(wire::Type::echo, peer.control(rail));
    if (peer.health[rail].owes_echo) alarms_.watch(peer);
  }

  void on_echo(Peer& peer, unsigned rail) {
    peer.echoed |= 1U << rail;
    peer.unanswered_for = {};
    alarms_.watch(peer);
  }

  void tick(Time elapsed) {
    now_ += elapsed;
    for (Peer& peer : alarms_.watched()) {
      if (peer.lost || peer.connections == 0) {
        stand_down(peer);
      } else if (!tend(peer, elapsed)) {
        alarms_.watched().exclude(peer);
      }
    }
  }

  // The peer's rails no longer matter.
  void stand_down(Peer& peer) {
    for (unsigned rail = 0; rail < peer.rails; ++rail) {
      if (peer.health[rail].state == State::down) --(*config_.outages)[rail];
      peer.health[rail] = {};
    }
    peer.shunned = peer.blamed = 0;
    alarms_.watched().exclude(peer);
  }

 private:
  using State = RailHealth::State;

  static constexpr Time kRound = std::chrono::milliseconds(10);
  static constexpr Time kSlowRound = std::chrono::milliseconds(200);
  static constexpr Time kPatience = std::chrono::milliseconds(500);
  static constexpr Time kGoneAfter = std::chrono::seconds(2);
  static constexpr Time kLeastHoldOff = std::chrono::seconds(1);
  static constexpr Time kMostHoldOff = std::chrono::seconds(60);
  static constexpr Time kStrikesCountFor = std::chrono::seconds(10);
  static constexpr unsigned kStrikes = 3;
  static constexpr unsigned kRoundsToFall = 4;
  static constexpr unsigned kRoundsToAwaitFence = 20;
  static constexpr unsigned kEchoesToReturn = 5;
  static constexpr unsigned kMostInFlight = 3;  // Packets, for a probe or an echo to go. A resend is allowed more.

  bool say(wire::Type type, Path& path) {
    return path.packets_in_flight < kMostInFlight &&
           port_.send_header(path, {wire::kVersion, type, 0, 0, alarms_.engine});
  }

  // False if there is nothing to watch.
  bool tend(Peer& peer, Time elapsed) {
    bool has_pieces = false;
    for (unsigned rail = 0; rail < peer.rails; ++rail) {
      RailHealth& health = peer.health[rail];
      if ((peer.blamed >> rail & 1) != 0 && health.state == State::up) suspect(health);
      const bool is_waiting = peer.sink(rail).queued_bytes > 0;
      if (std::exchange(health.progressed, false) || !is_waiting) health.waited = health.stuck_for = {};
      if (is_waiting) health.waited += elapsed;
      peer.worried |= health.waited > kOverdue || health.state == State::suspect;
      has_pieces |= is_waiting;
    }
    peer.blamed = 0;
    judge_peer(peer, elapsed);

    // Rounds are quick while something is wrong and the peer answers.
    peer.since_round += elapsed;
    if (peer.since_round >= (peer.worried && peer.echoed != 0 ? Time{} : peer.round)) next_round(peer);
    return post_owed(peer) || has_pieces || peer.worried || peer.shunned != 0 || peer.echoed != 0;
  }

  void next_round(Peer& peer) {
    const unsigned echoed = std::exchange(peer.echoed, 0);
    const Time lasted = std::min(std::exchange(peer.since_round, {}), 2 * kRound);
    for (unsigned rail = 0; rail < peer.rails; ++rail) {
      const bool has_echoed = (echoed >> rail & 1) != 0;
      const State state = peer.health[rail].state;
      if (has_echoed && peer.usable() == 0) {
        take_back(peer, rail);
      } else if (state == State::down) {
        judge_fallen(peer, rail, has_echoed);
      } else if (echoed != 0) {
        state == State::up ? judge_silence(peer, rail, has_echoed, lasted) : judge_suspect(peer, rail, has_echoed);
      }
    }
    const bool worried = std::exchange(peer.worried, false);
    if (!worried && peer.shunned == 0) {
      peer.round = {};
      return;
    }
    peer.round = !worried ? kSlowRound : echoed != 0 ? kRound : std::clamp(2 * peer.round, kRound, kSlowRound);
    for (unsigned rail = 0; rail < peer.rails; ++rail) peer.health[rail].owes_probe = true;
  }

  // Says whether something is left.
  bool post_owed(Peer& peer) {
    bool is_left = false;
    for (Path& path : peer.controls()) {
      RailHealth& health = peer.health[path.rail];
      if (health.owes_echo) health.owes_echo = !say(wire::Type::echo, path);
      if (health.owes_probe) {
        health.owes_probe = !say(wire::Type::probe, path);
        health.is_clogged = health.owes_probe && path.packets_in_flight > 0;
      }
      is_left |= health.owes_echo || health.owes_probe;
    }
    return is_left;
  }

  void suspect(RailHealth& health) const {
    health.strikes = now_ - health.since < kStrikesCountFor ? health.strikes + 1 : 1;
    health.state = State::suspect;
    health.rounds = 0;
    health.has_echoed = false;
  }

  // An error may mean no more than that the peer has fenced its sink for someone else.
  void judge_suspect(Peer& peer, unsigned rail, bool has_echoed) {
    RailHealth& health = peer.health[rail];
    health.has_echoed |= has_echoed;
    ++health.rounds;
    if (health.has_echoed && health.strikes < kStrikes) {
      if (!health.awaits_fence || health.rounds >= kRoundsToAwaitFence) take_back(peer, rail);
    } else if (health.rounds >= kRoundsToFall) {
      give_up(peer, rail, "has failed: " + peer.last_error);
    }
  }

  // A probe may have to queue behind the writes, and a rail that was given up before may just be very slow.
  void judge_silence(Peer& peer, unsigned rail, bool has_echoed, Time lasted) {
    RailHealth& health = peer.health[rail];
    const Path& sink = peer.sink(rail);
    health.silent_for = has_echoed ? Time{} : health.silent_for + lasted;
    if (sink.queued_bytes > 0) health.stuck_for += lasted;
    peer.worried |= !has_echoed;
    const Time queue(static_cast<Time::rep>(4 * sink.meter.cost() * static_cast<float>(sink.queued_bytes)));
    const Time relapses = now_ - health.since < kMostHoldOff ? health.hold_off / 4 : Time{};
    if (std::max(health.silent_for, health.stuck_for) <= kPatience + std::min(queue, kMostHoldOff) + relapses) return;
    alarms_.ask(Part::writer, rail);  // On tcp, what is stuck in a socket counts as sent.
    give_up(peer, rail, "has gone silent");
  }

  void give_up(Peer& peer, unsigned rail, const std::string& what) {
    RailHealth& health = peer.health[rail];
    const bool has_relapsed = now_ - health.since < kMostHoldOff;
    health.hold_off = has_relapsed ? std::clamp(2 * health.hold_off, kLeastHoldOff, kMostHoldOff) : kLeastHoldOff;
    health.state = State::down;
    health.since = now_;
    health.rounds = 0;
    health.restart_after = kLeastHoldOff;
    alarms_.shun(peer, rail);
    ++peer.control(rail).counts->outages;
    peer.control(rail).reached = false;
    if (peer.in_flight_on(rail) > 0) alarms_.ask(Part::writer, rail);
    if ((*config_.outages)[rail]++ > 0) return;
    log::alert(fmt::format("the rail to {} {}. The other rails carry its traffic, more slowly, until it answers again",
                           port_.describe(peer.control(rail)), what));
  }

  void judge_fallen(Peer& peer, unsigned rail, bool has_echoed) {
    RailHealth& health = peer.health[rail];
    health.rounds = has_echoed && !peer.control(rail).is_failing ? health.rounds + 1 : 0;
    if (health.rounds >= kEchoesToReturn && now_ - health.since >= health.hold_off) return take_back(peer, rail);
    // Writes were made here only because no rail was up.
    if (peer.sink(rail).writes_in_flight > 0 && peer.usable() != 0) alarms_.ask(Part::writer, rail);
    if (health.is_clogged && now_ - health.since >= health.restart_after) {
      health.restart_after += std::min(health.restart_after, kMostHoldOff);
      alarms_.ask(Part::writer, rail);
    }
  }

  void take_back(Peer& peer, unsigned rail) {
    RailHealth& health = peer.health[rail];
    const bool was_down = std::exchange(health.state, State::up) == State::down;
    health.since = now_;
    health.silent_for = health.stuck_for = {};
    health.awaits_fence = false;
    alarms_.take_back(peer, rail);
    if (was_down && --(*config_.outages)[rail] == 0)
      log::notice(fmt::format("the rail to {} answers again and is back in use", port_.describe(peer.control(rail))));
  }

  // Only errors that keep coming count. Posts that do not complete are what a paused peer gives too.
  void count_errors(Path& path, Time elapsed) const {
    path.since_error += elapsed;
    if (!path.is_failing || path.since_error > config_.peer_timeout / 2) path.failing_for = {};
    if (!std::exchange(path.has_erred, false)) return;
    const Time gap = std::exchange(path.since_error, {});
    if (std::exchange(path.is_failing, true) && gap <= config_.peer_timeout / 2) path.failing_for += gap;
  }

  // On tcp a connection that breaks and cannot be made again has lost its process, unless that answers elsewhere.
  void judge_peer(Peer& peer, Time elapsed) {
    // How long ago the span in which all rails failed together began, and ended.
    Time began = peer.unanswered_for += elapsed;
    Time ended{};
    Time broken_for{};
    for (Path& path : peer.controls()) {
      count_errors(path, elapsed);
      const Time quiet_for = path.failing_for > path.refused_for ? path.since_error : Time{};
      began = std::min(began, std::max(path.failing_for, path.refused_for) + quiet_for);
      ended = std::max(ended, quiet_for);
      if (path.reached) broken_for = std::max(broken_for, path.refused_for);
    }
    if (port_.traits().refusal_means_gone && std::min(broken_for, peer.unanswered_for) > kGoneAfter) {
      port_.lose_as_gone(peer.control(0));
    } else if (began - ended > config_.peer_timeout) {
      port_.lose_as_unreachable(peer.control(0), peer.has_greeted, config_.peer_timeout);
    }
  }

  Port<F>& port_;
  Alarms& alarms_;
  const Config& config_;
  Time now_ = kMostHoldOff;  // Passes only while this process runs.
};

}  // namespace railyard::proto
