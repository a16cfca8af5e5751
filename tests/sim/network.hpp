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

#include "proto/fabric.hpp"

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

// Has the effect of a mistake in recovery, to show that jobs would catch it.
enum class Defect : std::uint8_t { none, sink_stays_open, sink_is_not_drained, source_is_reused };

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
  proto::Time now{};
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
    proto::Time posted_at{};
    bool is_late = false;  // It has got past the fault.
    Bytes bytes;
    bool is_write = false;
    bool is_read = false;
    proto::Write write;  // Also the payload of a packet that the NIC gathers.
    std::vector<std::size_t> lines_left;
    proto::Operation* operation = nullptr;  // Null once the sender has its completion.
    const std::byte* source = nullptr;
    Bytes as_posted;
  };

  static bool is_hindered(const Transfer& transfer);
  void hinder(Transfer transfer);
  static bool has_lost_its_target(const Transfer& transfer);
  void check_is_only_attempt(const Transfer& write) const;
  bool land_packet(Transfer& transfer);
  bool land_write(Transfer& transfer);
  void land_read(Transfer& transfer);
  static bool lost_its_source(const Transfer& transfer);
  static void complete(Transfer& transfer, std::optional<proto::Blame> failure = {});

  std::vector<SimFabric*> fabrics_;
  std::vector<Transfer> transfers_;
  std::vector<Transfer> repeats_;
  std::vector<Transfer> held_up_;
  std::uint64_t last_key_ = 0;
};

class SimFabric {
 public:
  static constexpr std::size_t kPacketBytes = wire::kControlPacketBytes;

  struct Shape {
    unsigned rails = 1;
    std::size_t posted_receives = 8;
    std::size_t transmit_depth = 64;
    std::size_t immediate_budget = 1024;
    bool separate_sinks = false;
    bool reaches_gpu = false;
    bool gathers_from_gpu = false;
    bool recovers = false;
  };

  SimFabric(Network& network, Shape shape);

  proto::Memory register_memory(std::span<std::byte> bytes, bool on_gpu = false);
  void deregister_memory(const proto::Memory& memory);
  std::size_t addresses_of_peers() const;
  // What lands in GPU memory shows there only after a read through the same rail, or a later one through any.
  bool is_flushed(std::span<const std::byte> bytes) const;
  bool paused = false;
  std::array<bool, wire::kMaxRails> cut_off{};  // Posts to such a rail are refused.

  std::array<Nic, wire::kMaxRails> nics{};

  const proto::FabricTraits& traits() const { return traits_; }
  wire::Address address(unsigned rail) const;
  wire::Address sink_address(unsigned rail) const;
  static std::string describe(unsigned rail, const wire::Address& address);
  Result<proto::Destination> insert(unsigned rail, const wire::Address& address);
  Status remove(unsigned rail, const wire::Address& address);
  std::byte* packet_memory() { return packet_memory_.get(); }
  void* packet_descriptor(unsigned rail) const { return packet_region_.descriptors[rail]; }
  proto::Posted receive(std::byte* bytes, std::size_t size, proto::Operation& operation, bool more);
  proto::Posted send(proto::Destination to, const std::byte* bytes, std::size_t size, proto::Operation& operation);
  proto::Posted gather(proto::Destination to, const std::byte* bytes, std::size_t size, const proto::Write& payload,
                       proto::Operation& operation);
  proto::Posted write(proto::Destination to, proto::Write& write);
  proto::Posted read(proto::Destination from, std::byte* target, proto::Write& read);
  static std::string last_failure() { return "simulated failure"; }
  void copy(std::byte* to, const std::byte* from, std::size_t size) const;
  static std::optional<std::string> breakdown() { return std::nullopt; }
  Status close_part(proto::Part part, unsigned rail);
  Status open_part(proto::Part part, unsigned rail);
  Status close_endpoints();
  proto::Time now() const { return network_.now; }

  template <class Handler>
  std::size_t poll(unsigned rail, Handler& handler) {
    const std::vector<Completion> completions = take_completions(rail);
    for (const Completion& one : completions) {
      if (one.operation == nullptr) {
        handler.on_immediate(rail % wire::kMaxRails, one.immediate, one.size);
      } else if (one.failure) {
        handler.on_error(*one.operation, {last_failure(), *one.failure});
      } else {
        handler.on_completion(*one.operation, one.size, false);
      }
    }
    return completions.size();
  }

  template <class Handler>
  std::size_t poll_quiet(unsigned rail, Handler& handler) {
    return poll(rail, handler);
  }

  template <class Handler>
  std::size_t poll_sinks(Handler& handler, bool wanted) {
    std::size_t count = 0;
    for (unsigned rail = 0; wanted && rail < traits_.rails; ++rail) count += poll(wire::kMaxRails + rail, handler);
    return count;
  }

 private:
  friend class Network;

  struct Completion {
    proto::Operation* operation;  // Null for a write that came in.
    std::size_t size = 0;
    std::uint32_t immediate = 0;
    std::optional<proto::Blame> failure{};
  };
  struct PostedReceive {
    std::span<std::byte> bytes;
    proto::Operation* operation;
  };
  struct Rail {
    std::deque<PostedReceive> receives{};
    std::vector<Completion> completions{};
    std::size_t transmits = 0;
    std::size_t immediates = 0;
    std::map<const std::byte*, proto::Time> unflushed;  // Lines, and when they landed.
    std::set<proto::Destination> connected{};           // As on tcp.
    std::uint64_t sink_number = 0;
    bool sink_is_closed = false;
    bool hides_completions = false;
    bool writer_is_closed = false;
  };

  proto::Posted transmit(proto::Destination to, proto::Operation& operation, std::span<const std::byte> bytes,
                         Network::Transfer transfer);
  void push(unsigned rail, Completion completion);
  void account_for(unsigned rail, const Completion& completion);
  void orphan_posts(unsigned rail);
  std::vector<Completion> take_completions(unsigned rail);
  void check_packet(const std::byte* bytes, std::size_t size) const;
  void check_source(const proto::Write& write) const;

  Network& network_;
  std::size_t number_;
  proto::FabricTraits traits_;
  std::unique_ptr<std::byte[]> packet_memory_;  // Untouched until it is used, as a test may have thousands.
  std::array<Rail, std::size_t{2} * wire::kMaxRails> rails_;  // The second half are the sinks.
  std::map<proto::Destination, unsigned> inserted_;
  std::map<std::uint64_t, std::span<std::byte>> regions_;  // By key.
  std::set<const std::byte*> on_gpu_;                      // The starts of regions.
  proto::Memory packet_region_;
  std::set<const proto::Operation*> owned_;
  bool closed_ = false;
};

static_assert(proto::Fabric<SimFabric>);

}  // namespace railyard::sim
