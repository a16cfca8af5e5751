// Another engine, the paths to it, and what waits to be posted on them.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "base/list.hpp"
#include "counters/layout.hpp"
#include "transport/meter.hpp"
#include "transport/samples.hpp"

namespace railyard::transport {

static_assert(wire::kMaxRails == counters::kMostRails);

using wire::Bytes;

class Owner;
struct Connection;
struct Path;
struct Peer;
struct Request;

// Whether a holder of `held` may take one more of something that all peers draw on. Its share shrinks with what is
// left, as a port's share of a switch's buffer does, so a few peers that never give theirs back leave plenty.
constexpr bool is_within_share(std::size_t held, std::size_t left, std::size_t parts = 16) {
  return parts * held < left;
}

// A rail's send buffers, or the send queue entries that it has for transfers.
struct Budget {
  std::size_t left = 0;
  unsigned most_for_one = 0;
  List<Path> waiting{};  // Paths that found none left, and have no completion of their own to wait for.
};

// A packet that cannot be posted or handled yet, or an eager message that awaits its receive.
struct Copy : Link<> {
  std::uint32_t key = 0;  // A packet's sequence number, or a message's tag.
  std::vector<std::byte> bytes;
  Copy* next_free = nullptr;
};

// A write, a read, or the payload of an eager message. One with no connection only tests its path.
struct Transfer : WorkRequest, Link<>, Link<Connection> {
  enum class State : std::uint8_t { held, queued, posted, complete };

  State state = State::held;
  Path* path = nullptr;
  Connection* connection = nullptr;
  Owner* owner = nullptr;
  Request* request = nullptr;
  const Memory* memory = nullptr;  // The user's, until it is withdrawn.
  Time started{};                  // If it `is_timed`.
  Transfer* next_free = nullptr;

  // For failover.
  bool may_land = false;  // It has been posted, and the receiver has neither confirmed nor fenced that.
  bool has_landed = false;
  bool is_repeatable = true;  // Of a read. Otherwise it fails with its first attempt.
  bool awaits_fence = false;
  std::uint32_t epoch = 0;  // Of the sink that it was posted to.
  unsigned errors = 0;
  Time rests_until{};
  wire::Keys keys{};
};

// One rail to one of a peer's endpoints. Packets take the control path, and transfers the path to the sink.
struct Path : Link<> {
  Peer* peer = nullptr;  // Null until its address is inserted.
  std::uint8_t rail = 0;
  bool is_reached = false;  // The fabric has taken a post for it.
  bool is_pinged = false;   // These two say which probes are under way.
  bool is_read = false;
  unsigned in_flight = 0;
  Destination destination = 0;
  Budget* budget = nullptr;
  counters::RailCounts* counts = nullptr;
  List<Copy> packets;  // These two wait for their post.
  List<Transfer> transfers;
  std::size_t queued_bytes = 0;  // Of transfers that were given to it and are not finished.
  Time refused_for{};
  std::uint32_t epoch = 0;  // Counts the sinks that the peer has had on this rail before this one.
  wire::Address address{};

  bool& is_probed(Operation::Kind kind) { return kind == Operation::Kind::ping ? is_pinged : is_read; }
  bool has_backlog() const { return !packets.empty() || !transfers.empty(); }
  bool is_busy() const { return in_flight > 0 || has_backlog(); }
};

// Room for writes in the completion queues. See credits.hpp.
struct CreditAccount : Link<> {
  unsigned offered = 0;
  unsigned granted = 0;
  List<Connection, CreditAccount> requesters;
};

struct Peer {
  std::array<Path, 2 * wire::kMaxRails> paths;
  unsigned rails = 0;   // Those that both ends have.
  unsigned usable = 0;  // A bit for each that failover has not taken out of use.
  Meter meter;
  CreditAccount credits;
  // How long each rail has failed what does not depend on the peer's process. Any completion ends that. Once the peer
  // is lost, 0 means that the rail has worked since.
  std::array<Time, wire::kMaxRails> unanswered_for{};
  std::uint64_t probe_address = 0;
  wire::Keys probe_keys{};
  std::uint64_t read_in = 0;  // The numbers of the surveys that last probed it.
  std::uint64_t pinged_in = 0;

  std::string name;
  bool is_self = false;           // It stands for this engine's own NICs.
  bool has_greeted = false;       // Until then its name is from a handle, and may be cut short.
  bool needs_every_rail = false;  // So that a rail that is cut off fails the connect, and not some later message.
  std::optional<Time> gone_at;    // When its endpoints were found to have closed.
  std::optional<Error> lost;      // Set for good: a new connection to the same engine gets a new Peer.
  std::string last_error;
  unsigned connections = 0;
  unsigned idle_surveys = 0;
  std::vector<RailAddress> former_sinks;  // Writes may still name them.
  counters::Row* row = nullptr;
  PeerSamples samples;

  void call(const std::string& text) { counters::set_text(row->name, name = text); }

  Path& control(unsigned rail) { return paths[rail]; }
  Path& sink(unsigned rail) { return paths[wire::kMaxRails + rail]; }
  std::span<Path> controls() { return {&control(0), rails}; }
  std::span<Path> sinks() { return {&sink(0), rails}; }

  bool is_usable(unsigned rail) const { return (usable >> rail & 1) != 0; }
  unsigned in_flight_on(unsigned rail) { return control(rail).in_flight + sink(rail).in_flight; }
  bool is_busy() const { return std::ranges::any_of(paths, &Path::is_busy); }
};

inline bool is_control(const Path& path) { return &path == &path.peer->control(path.rail); }

}  // namespace railyard::transport
