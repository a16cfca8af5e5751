// Says what a connection is waiting for, once it has stood still for the peer timeout and each time that wait doubles.
#pragma once

#include <string>

#include "base/log.hpp"
#include "proto/connection.hpp"
#include "proto/port.hpp"

namespace railyard::proto {

template <Fabric F>
class Stalls {
 public:
  Stalls(const Port<F>& port, Time patience) : port_(port), patience_(patience) {}

  // Each connection is surveyed once in every `period`.
  void survey(SendConnection& connection, Time period) const {
    const bool has_pieces = connection.holds_memory() || !connection.stalled.empty() || !connection.batched.empty() ||
                            !connection.unsettled.empty();
    const Wait wait = !connection.ready     ? Wait::connect
                      : has_pieces          ? Wait::delivery
                      : connection.declined ? Wait::receive
                                            : Wait::nothing;
    if (is_news(connection, wait, connection.pieces_posted + connection.next_sequence, period)) tell(connection, wait);
  }

  void survey(ReceiveConnection& connection, Time period) const {
    const Wait wait = !connection.slots.empty() ? Wait::message
                      : connection.errands > 0  ? Wait::own_nic
                                                : Wait::nothing;
    if (is_news(connection, wait, connection.arrivals(), period)) tell(connection, wait);
  }

 private:
  using Wait = counters::Wait;

  bool is_news(Connection& connection, Wait wait, std::uint32_t progress, Time period) const {
    const bool has_moved = std::exchange(connection.surveyed_progress, progress) != progress;
    if (wait == Wait::nothing || has_moved || connection.error) {
      connection.still_for = connection.told_of = {};
      return false;
    }
    const Time waited = connection.still_for += period;
    if (Peer& peer = *connection.peer; waited > peer.longest_wait) {
      peer.longest_wait = waited;
      peer.waits_for = wait;
    }
    if (waited < patience_ || waited < 2 * connection.told_of) return false;
    if (std::exchange(connection.told_of, waited) == Time{}) ++connection.counts->stalls;
    return true;
  }

  [[gnu::cold, gnu::noinline]] void tell(const SendConnection& connection, Wait wait) const {
    if (wait == Wait::connect) return tell(connection, *connection.home, "an answer to its connect from ");
    if (wait == Wait::receive)
      return tell(connection, *connection.home, "a receive that matches its send to be posted by ");
    const Path& fullest = *std::ranges::max_element(connection.peer->paths, {}, &Path::queued_bytes);
    tell(connection, fullest, fmt::format("{} bytes that it has sent to arrive at ", fullest.queued_bytes));
  }

  [[gnu::cold, gnu::noinline]] void tell(const ReceiveConnection& connection, Wait wait) const {
    if (wait == Wait::own_nic)
      return tell(connection, *connection.home, "its own NIC to deliver or flush in GPU memory a message from ");
    const Slot& slot = connection.slots.front();
    const std::string begun = *slot.size > 0 ? fmt::format("; {} have come", *slot.size) : "";
    tell(connection, *connection.home,
         fmt::format("a message (tag {}, up to {} bytes{}) from ", static_cast<std::int32_t>(slot.buffer.tag),
                     slot.buffer.size, begun));
  }

  void tell(const Connection& connection, const Path& path, const std::string& what) const {
    log::warn(fmt::format(
        "this rank has waited {:g} s for {}{}. It keeps waiting: if that is not expected, look at that rank",
        std::chrono::duration<double>(connection.still_for).count(), what, port_.describe(path)));
  }

  const Port<F>& port_;
  const Time patience_;
};

}  // namespace railyard::proto
