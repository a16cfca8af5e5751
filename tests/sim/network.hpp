// A seeded network that does all that EFA or tcp may do to the protocol, and throws when the protocol breaks a rule.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <span>
#include <stdexcept>
#include <vector>

#include "transport/fabric.hpp"

namespace railyard::sim {

using Bytes = std::vector<std::byte>;

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

template <class... Values>
void require(bool holds, fmt::format_string<const Values&...> what, const Values&... values) {
  if (!holds) throw Violation(fmt::format(what, values...));
}

// The standard distributions differ between libraries, and a seed must replay anywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}
  std::uint64_t next() { return engine_(); }
  std::size_t below(std::size_t bound) { return next() % bound; }
  std::size_t between(std::size_t least, std::size_t most) { return least + below(most - least + 1); }
  bool percent(unsigned chance) { return below(100) < chance; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

struct Weather {
  // As on tcp: a post completes before it has landed, and is lost if its endpoint closes first. Nothing lands in a
  // paused process, and posts to a closed endpoint are refused for ever. Otherwise, as on EFA, they fail.
  bool software = false;
  unsigned refusal_percent = 0;
  unsigned repeat_percent = 0;  // Of packets, which then arrive again at any later time.
};

// Transfers through a dead NIC fail, and may land all the same, at any later time. Through a silent one they wait.
enum class Nic : std::uint8_t { working, silent, dead };

// Has the effect of a mistake in the engine, to show that jobs would catch it.
enum class Defect : std::uint8_t {
  none,
  sink_stays_open,
  sink_is_not_drained,
  source_is_reused,
  immediate_comes_early,
  write_completes_early,
  every_read_is_repeated,
  get_hides_its_rail,
  registration_stays_open,
  discard_is_lost,
};

class SimFabric;

class Network {
 public:
  Network(std::uint64_t seed, Weather weather) : random(seed), weather(weather) {}

  // Moves one transfer, picked at random, a little further. False if there is none.
  bool step();
  bool is_idle() const { return transfers_.empty(); }
  // Gives the transfers that faults have held up another chance. It is called as time passes.
  void stir();
  void inject(const SimFabric& to, unsigned rail, Bytes packet);

  Random random;
  Weather weather;
  Defect defect = Defect::none;
  transport::Time now{};
  // Called before bytes change in a user's memory, by a write or by a copy.
  std::function<void(std::byte* to, std::span<const std::byte> bytes)> on_landing = [](auto...) {};
  // Sees each packet as it is posted, and may change it. It is lost if this returns false.
  std::function<bool(const SimFabric& from, Bytes& packet)> on_packet = [](const auto&, auto&) { return true; };

 private:
  friend class SimFabric;

  struct Transfer {
    SimFabric* from = nullptr;  // Null for a packet that is injected or repeated.
    SimFabric* to = nullptr;
    unsigned rail = 0;
    bool to_sink = false;
    std::uint64_t sink_number = 0;
    transport::Time posted_at{};
    bool is_late = false;  // It has got past the fault.
    Bytes bytes;
    bool is_write = false;
    bool is_read = false;
    bool is_tagged = false;
    bool is_announced = false;     // The target has the completion of the write.
    transport::WorkRequest write;  // Also the payload of a packet that the NIC gathers.
    std::vector<std::size_t> lines_left;
    transport::Operation* operation = nullptr;  // Null once the sender has its completion.
    const std::byte* source = nullptr;
    Bytes as_posted;
  };

  static bool is_hindered(const Transfer& transfer);
  void hinder(Transfer transfer);
  static bool has_lost_its_target(const Transfer& transfer);
  void check_is_only_attempt(const Transfer& write) const;
  bool land_packet(Transfer& transfer);
  bool land_write(Transfer& transfer);
  static bool land_tagged(Transfer& transfer);
  void land_read(Transfer& transfer);
  void place_read(const Transfer& transfer) const;
  static bool lost_its_source(const Transfer& transfer);
  static void complete(Transfer& transfer, std::optional<transport::Cause> failure = {});

  std::vector<SimFabric*> fabrics_;
  std::vector<Transfer> transfers_;
  std::vector<Transfer> repeats_;
  std::vector<Transfer> held_up_;
  std::uint64_t last_key_ = 0;
};

class SimFabric {
 public:
  static constexpr std::size_t kPacketBytes = 2 * wire::kControlPacketBytes;

  struct Shape {
    unsigned rails = 1;
    std::size_t posted_receives = 8;
    std::size_t transmit_depth = 256;  // Half for packets, and half for transfers.
    std::size_t immediate_budget = 1024;
    bool separate_sinks = false;
    bool reaches_gpu = false;
    bool gathers_from_gpu = false;
    bool recovers = false;
    bool reads_in_hardware = true;  // Unless the weather is software.
    std::size_t largest_transfer = wire::kMaxMessageBytes;
    std::size_t largest_tagged = 0;  // With that, the CPU moves bytes, as on the efa fabric.
  };

  SimFabric(Network& network, Shape shape);

  transport::Memory register_memory(std::span<std::byte> bytes, bool on_gpu = false);
  void deregister_memory(const transport::Memory& memory);
  std::size_t addresses_of_peers() const;
  // What lands in GPU memory shows there only after a read through the same rail, or a later one through any.
  bool is_flushed(std::span<const std::byte> bytes) const;
  bool paused = false;
  std::array<bool, wire::kMaxRails> cut_off{};  // Posts to such a rail are refused.

  std::array<Nic, wire::kMaxRails> nics{};
  std::optional<unsigned> broken_queue;  // The rail whose completions cannot be read.

  const transport::FabricTraits& traits() const { return traits_; }
  wire::Address address(unsigned rail) const;
  wire::Address sink_address(unsigned rail) const;
  static std::string describe(unsigned rail, const wire::Address& address);
  Result<transport::Destination> insert(unsigned rail, const wire::Address& address);
  Status remove(unsigned rail, const wire::Address& address);
  const transport::Memory& packet_memory() const { return packet_region_; }
  transport::Posted receive(std::byte* bytes, std::size_t size, transport::Operation& operation);
  transport::Posted send(transport::Destination to, const std::byte* bytes, std::size_t size,
                         transport::Operation& operation);
  transport::Posted gather(transport::Destination to, const std::byte* bytes, std::size_t size,
                           const transport::WorkRequest& payload, transport::Operation& operation);
  transport::Posted write(transport::Destination to, transport::WorkRequest& write);
  transport::Posted read(transport::Destination from, transport::WorkRequest& read);
  transport::Posted send_tagged(transport::Destination to, transport::WorkRequest& send);
  transport::Posted receive_tagged(transport::WorkRequest& receive);
  transport::Posted discard_tagged(unsigned rail, std::uint64_t match);
  void cancel(transport::Operation& receive);
  std::size_t unmatched_sends() const { return unexpected_.size(); }
  static std::string last_failure() { return "simulated failure"; }
  void copy(std::byte* to, const std::byte* from, std::size_t size) const;
  Status close_endpoint(transport::Role part, unsigned rail);
  Status open_endpoint(transport::Role part, unsigned rail);
  Status close_endpoints();
  transport::Time now() const { return network_.now; }

  static unsigned ready(unsigned rails) { return rails; }

  // As on tcp, separate sinks are read only if that is asked for, or by `check`.
  template <class Handler>
  std::size_t poll(unsigned rails, Handler& handler) {
    std::size_t count = 0;
    for (unsigned rail = 0; rail < traits_.rails; ++rail) {
      if ((rails >> rail & 1) == 0) continue;
      if (rail == broken_queue) {
        require(!std::exchange(rails_[rail].has_reported_failure, true) || !traits_.replaces_endpoints,
                "a queue that has failed is polled again");
        handler.on_rail_failure(rail, last_failure());
        continue;
      }
      count += read_queue(rail, handler);
      if (handler.expects_writes()) count += read_queue(wire::kMaxRails + rail, handler);
    }
    return count;
  }

  template <class Handler>
  void check(Handler& handler) {
    for (unsigned rail = 0; rail < traits_.rails; ++rail) read_queue(wire::kMaxRails + rail, handler);
  }

 private:
  friend class Network;

  struct Completion {
    transport::Operation* operation;  // Null for a write that came in.
    std::size_t size = 0;
    std::uint32_t immediate = 0;
    std::optional<transport::Cause> failure{};
  };
  struct PostedReceive {
    std::span<std::byte> bytes;
    transport::Operation* operation;
  };
  struct Rail {
    std::deque<PostedReceive> receives{};
    std::vector<Completion> completions{};
    std::size_t transmits = 0;
    std::size_t immediates = 0;
    std::map<const std::byte*, transport::Time> unflushed;  // Lines, and when they landed.
    std::set<transport::Destination> connected{};           // As on tcp.
    std::uint64_t sink_number = 0;
    bool sink_is_closed = false;
    bool hides_completions = false;
    bool writer_is_closed = false;
    bool has_reported_failure = false;
  };

  template <class Handler>
  std::size_t read_queue(unsigned queue, Handler& handler) {
    const std::vector<Completion> completions = take_completions(queue);
    for (const Completion& one : completions) {
      if (one.operation == nullptr) {
        handler.on_immediate(queue % wire::kMaxRails, one.immediate, one.size);
      } else if (one.failure) {
        handler.on_error(*one.operation, {last_failure(), *one.failure});
      } else {
        handler.on_completion(*one.operation, one.size);
      }
    }
    return completions.size();
  }

  transport::Posted transmit(transport::Destination to, transport::Operation& operation,
                             std::span<const std::byte> bytes, Network::Transfer transfer);
  transport::Posted post_tagged_receive(std::uint64_t match, transport::WorkRequest* receive);
  void match_tagged(std::uint64_t match);
  void push(unsigned rail, Completion completion);
  void account_for(unsigned rail, const Completion& completion);
  void orphan_posts(unsigned rail);
  std::vector<Completion> take_completions(unsigned rail);
  void check_packet(const std::byte* bytes, std::size_t size) const;
  void check_source(const transport::WorkRequest& write) const;

  Network& network_;
  std::size_t number_;
  transport::FabricTraits traits_;
  bool has_separate_sinks_;
  std::unique_ptr<std::byte[]> packet_memory_;  // Untouched until it is used, as a test may have thousands.
  std::array<Rail, std::size_t{2} * wire::kMaxRails> rails_;  // The second half are the sinks.
  std::map<transport::Destination, unsigned> inserted_;
  std::map<std::uint64_t, std::span<std::byte>> regions_;  // By key.
  std::set<const std::byte*> on_gpu_;                      // The starts of regions.
  transport::Memory packet_region_;
  std::set<const transport::Operation*> owned_;
  // By match tag. A null receive discards.
  std::map<std::uint64_t, transport::WorkRequest*> tagged_receives_;
  std::map<std::uint64_t, Bytes> unexpected_;
  bool closed_ = false;
};

static_assert(transport::Fabric<SimFabric>);

}  // namespace railyard::sim
