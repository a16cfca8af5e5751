// The state of connections and of the work that is open on them. The logic is in sender.hpp and receiver.hpp.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <vector>

#include "base/list.hpp"
#include "proto/config.hpp"
#include "proto/eager_window.hpp"
#include "proto/peer.hpp"
#include "wire/immediate.hpp"

namespace railyard::proto {

struct Connection;

// One message's source or destination. `memory` may be null if `size` is 0.
struct Buffer {
  std::byte* data;
  std::size_t size;
  std::uint32_t tag;
  const Memory* memory;
};

// A send, a group of receives, or a flush.
struct Request {
  // Stays in `pending` for good. The connection's error says why, and the request is freed with the connection.
  static constexpr unsigned kFailed = 1U << 31;

  Connection* connection = nullptr;  // Null while it is free.
  unsigned pending = 0;              // Pieces of a send, or buffers of a receive. 0 once it is complete.
  std::uint16_t count = 0;           // Of sizes.
  std::uint16_t is_marked = 0;       // The engine's user has put something in `mark`.
  unsigned errands = 0;              // What of `pending` needs nothing more of the peer.
  std::array<int, kMaxGroup> sizes{};
  std::uint64_t mark = 0;
  Request* next_free = nullptr;

  bool has_failed() const { return (pending & kFailed) != 0; }
  void fail() { pending |= kFailed; }
};

// A copy of a packet that came before its turn, or of an eager payload that came before its receive.
struct Stored : Link<> {
  std::uint32_t key = 0;  // The packet's sequence number, or the payload's tag.
  std::vector<std::byte> bytes;
  Stored* next_free = nullptr;
};

// With failover, a packet that the other end has not acknowledged.
struct Kept : Link<> {
  std::vector<std::byte> room;
  std::size_t size = 0;
  Kept* next_free = nullptr;
};

// With failover, the acknowledgements that a connection awaits and owes.
struct Backlog {
  bool is_clear() const { return packets.empty() && arrivals == 0; }

  List<Kept> packets;
  Kept* unsent = nullptr;  // The first of them that the home rail has not been given.
  Time waited{};
  std::uint32_t first_sequence = wire::kFirstSerial;
  unsigned timeouts = 0;  // In a row.
  unsigned arrivals = 0;  // Since our last ack.
  unsigned ack_tries = 0;
  unsigned heard_on = 0;  // The rail of the last arrival.
};

// What an undirected eager message says of the receive that it is for.
struct Aim {
  std::uint32_t tag = 0;
  std::uint32_t adverts_seen = wire::kFirstSerial;
};

struct Due;
struct Connection : Link<Due>, Link<Backlog> {
  enum class Role : std::uint8_t { sender, receiver };

  explicit Connection(Role role) : role(role) {}

  // Whether the two ends have nothing more to tell each other.
  bool has_parted() const { return peer == nullptr || peer->lost || (bye_sent && bye_received); }

  void attach(Peer& to, unsigned rail) {
    peer = &to;
    home = &to.control(rail % to.rails);
    counts = &to.row->counts;
  }

  const Role role;
  bool greeted = false;  // Our hello or welcome is posted.
  bool refused = false;  // The two greetings do not fit together.
  bool bye_sent = false;
  bool bye_received = false;
  bool aborted = false;   // Its user ended it with requests in flight.
  bool released = false;  // Its user has closed it, and it stays only until the peer and the fabric are done with it.
  unsigned open_requests = 0;
  std::uint32_t next_sequence = wire::kFirstSerial;
  std::uint32_t expected_sequence = wire::kFirstSerial;
  std::uint64_t id = 0;
  std::uint64_t remote_id = 0;
  Peer* peer = nullptr;                    // Null while it listens.
  Path* home = nullptr;                    // Carries its packets.
  counters::PeerCounts* counts = nullptr;  // Its peer's.
  void* user = nullptr;
  List<Stored> early;
  // What brief packets leave out. Both ends have the same.
  Aim last_aim;
  wire::Keys last_keys{};
  // Why it carries no new messages, be that an orderly close.
  std::optional<Error> error;
  wire::Reason bye_reason = wire::Reason::closed;
  std::uint32_t surveyed_progress = 0;
  Time still_for{};
  Time told_of{};  // The longest part of that wait that the log has.
  Backlog backlog;
  std::shared_ptr<const Requirements> requirements;  // Null for none.
};

// A receive buffer that the sender knows of and has not used.
struct HeldAdvert : Link<> {
  wire::Advert advert{};
  HeldAdvert* next_free = nullptr;
};

// One write of a send, or an eager message whose bytes are still in the user's memory.
struct Unsettled;
struct Piece : Write, Link<>, Link<Unsettled> {
  Request* request = nullptr;
  const Memory* memory = nullptr;  // Null once the piece is free, or its memory is withdrawn.
  Path* path = nullptr;
  Piece* next_free = nullptr;
  Aim aim;  // In a batch.

  // With failover. It is stalled if none of the three holds.
  bool is_posted = false;
  bool may_land = false;  // An attempt has been made, and the receiver has neither confirmed nor fenced it.
  bool has_landed = false;
  std::uint32_t epoch = 0;  // Of the sink that the attempt was aimed at.
  unsigned errors = 0;
  wire::Keys keys{};
};

struct SendConnection : Connection {
  SendConnection() : Connection(Role::sender) {}

  bool is_ready() const { return ready; }
  // Whether the fabric may yet read the user's memory.
  bool holds_memory() const { return writes_in_flight > 0; }
  // Whether all that was sent has arrived, or no longer can.
  bool is_confirmed() const {
    return bye_received || has_parted() || (window.is_all_seen() && pieces_landed == pieces_posted);
  }

  bool ready = false;
  bool welcomed = false;
  bool wants_adverts = true;
  bool into_gpu = false;   // As the receiver's reports say.
  bool is_in_run = false;  // Neither of those holds, and failover is off.
  bool told_wants_adverts = true;
  bool declined = false;  // A send was declined since the last survey.
  std::uint8_t listener_version = wire::kVersion;
  std::int32_t eager_limit = -1;
  unsigned small_run = 0;  // Sends in a row that could have gone eager.
  unsigned writes_in_flight = 0;
  unsigned held_adverts = 0;
  std::uint32_t adverts_seen = wire::kFirstSerial;
  std::uint32_t pieces_posted = wire::kFirstSerial;
  std::uint32_t pieces_landed = wire::kFirstSerial;
  List<HeldAdvert> adverts;
  List<Piece> stalled;              // Pieces that the fabric has refused so far.
  List<Piece> batched;              // Eager messages that the next poll will post.
  std::uint64_t batches_until = 0;  // The last round of polling in which a further one would join them.
  EagerWindow window;
  // The last wait for an advert that a message could have done without: `adverts_seen` at its start, and its end.
  std::uint32_t waited_after = wire::kFirstSerial;
  Time waits_until{};
  // With failover.
  List<Piece, Unsettled> unsettled;
  std::array<std::optional<std::uint32_t>, wire::kMaxRails> fence_asked;  // The epoch.
};

// A receive buffer that awaits its message.
struct Slot : Link<> {
  void place(std::size_t index) {
    if (index >= wire::kMaxSlots) throw std::length_error("more than 524,288 receive buffers are open on one device");
    name = wire::first_slot_name(static_cast<std::uint32_t>(index));
  }
  bool is_advertised() const { return granted != 0; }

  Buffer buffer{};  // Its `memory` is null once the slot is free, or that memory is withdrawn.
  Request* request = nullptr;
  int* size = nullptr;  // In the request: the bytes that have landed.
  std::uint64_t advert_number = 0;
  std::uint32_t name = 0;     // As immediate data gives it.
  unsigned granted = 0;       // Pieces that its advert allows.
  bool from_reserve = false;  // Whether the connection's own reserve pays for them.
  std::uint8_t piece_mask = 0;
  Slot* next_free = nullptr;
};

// A transfer from an engine to itself: an eager message on its way into GPU memory, or the read of a flush.
struct Errand : Write, Link<> {
  void place(std::size_t index) {
    immediate = wire::first_slot_name(wire::kMaxSlots + static_cast<std::uint32_t>(index));
  }

  bool is_under_way() const { return awaits_completion || awaits_arrival; }

  Request* request = nullptr;      // Null while it is free.
  const Memory* memory = nullptr;  // Null once that is withdrawn.
  bool is_flush = false;
  bool awaits_completion = false;
  bool awaits_arrival = false;
  // With failover.
  bool is_fenced = false;   // The sink that it was aimed at has closed.
  bool has_lapsed = false;  // Its attempt is over, and the tick will make another.
  Time age{};
  Time waited{};  // In this attempt.
  std::byte* staging = nullptr;
  std::vector<std::byte> spill;  // Holds the message until there is a staging packet.
  Errand* next_free = nullptr;
};

struct Unreported;
struct ReceiveConnection : Connection, Link<Unreported> {
  ReceiveConnection() : Connection(Role::receiver) {}

  bool is_ready() const { return greeted && !refused; }
  // Whether the sender or the fabric may yet touch the user's memory.
  bool holds_memory() const { return errands > 0 || (!slots.empty() && slots.front().is_advertised()); }
  std::uint32_t arrivals() const { return eager_seen + pieces_landed; }
  unsigned parked_count() const { return eager_seen - eager_delivered; }

  bool adverts_wanted = true;
  bool report_due = false;
  bool into_gpu = false;             // It has had a receive in GPU memory.
  std::uint8_t unflushed_rails = 0;  // A bit for each that has delivered since the last flush began.
  std::uint8_t flushing_rails = 0;   // And for each that a flush under way reads through.
  unsigned flush_reads = 0;
  unsigned errands = 0;
  unsigned window = 0;
  unsigned reserve_used = 0;
  std::uint32_t eager_seen = wire::kFirstSerial;
  std::uint32_t eager_delivered = wire::kFirstSerial;
  std::uint32_t reported_delivered = wire::kFirstSerial;
  std::uint32_t pieces_landed = wire::kFirstSerial;
  std::uint32_t reported_arrivals = arrivals();
  std::uint32_t final_pieces = 0;  // From the sender's bye.
  std::uint64_t adverts_sent = wire::kFirstSerial;
  std::uint64_t listener_id = 0;
  List<Slot> slots;              // In the order of posting, which is also the order of advertising.
  Slot* unadvertised = nullptr;  // The first of them that is not advertised.
  List<Stored> parked;
  List<Errand> unposted_errands;
  std::vector<std::uint32_t> landings;  // With failover: the immediate data of writes that it has yet to confirm.
};

}  // namespace railyard::proto
