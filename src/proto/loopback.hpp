// What an engine asks of its own NICs, since the CPU cannot touch GPU memory: to deliver eager messages, and to flush.
// Neither needs the peer, so both go on after the peer has closed or gone.
#pragma once

#include <bit>
#include <cstring>
#include <vector>

#include "base/pool.hpp"
#include "proto/streams.hpp"

namespace railyard::proto {

template <Fabric F>
class Loopback {
 public:
  Loopback(Streams<F>& streams, const Config& config) : streams_(streams), timeout_(config.peer_timeout) {
    const FabricTraits& traits = streams.port().traits();
    if (!traits.reaches_gpu) return;
    scratch_ = fabric().packet_memory() + traits.port_packets() * traits.packet_stride();
    for (std::size_t number = 1; number <= FabricTraits::kStagingPackets; ++number)
      staging_.push_back(scratch_ + number * traits.packet_stride());
    for (unsigned rail = 0; rail < traits.rails; ++rail) find_self(rail);
  }

  bool is_busy() const { return in_flight_ > 0; }
  std::size_t in_flight() const { return in_flight_; }
  std::size_t objects_in_use() const { return errands_.count_in_use(); }

  // By a write, not a read: EFA vouches for the order of LL128's lines only on writes, and only the completion at a
  // write's target says that the bytes are on their way to memory.
  [[gnu::noinline]] void deliver(ReceiveConnection& connection, Request& request, Buffer buffer, Bytes payload) {
    Errand& errand = open(connection, request, buffer, unshunned(connection.home->rail));
    errand.is_flush = false;
    errand.length = payload.size();
    if (!stage(errand, payload)) errand.spill.assign(payload.begin(), payload.end());
    start(connection, errand);
  }

  // A read cannot pass the writes that the same NIC has made to the same GPU. It is made even if an earlier flush has
  // that rail in hand, as this one's caller need not wait for that one.
  Request* flush(ReceiveConnection& connection, const Buffer& buffer) {
    const unsigned rails = connection.flushing_rails |= std::exchange(connection.unflushed_rails, 0);
    if (rails == 0) return nullptr;
    Request& request = streams_.open_request(connection, std::popcount(rails), 1);
    request.sizes[0] = 0;
    connection.flush_reads += request.pending;
    for (unsigned left = rails; left != 0; left &= left - 1) {
      Errand& errand = open(connection, request, buffer, std::countr_zero(left));
      errand.is_flush = true;
      errand.length = 1;
      start(connection, errand);
    }
    return &request;
  }

  // Posts what is waiting to be posted. False if something is left.
  [[gnu::noinline]] bool serve(ReceiveConnection& connection) {
    for (Errand& errand : connection.unposted_errands) post(errand);
    return connection.unposted_errands.empty();
  }

  void on_completion(Errand& errand) {
    errand.awaits_completion = false;
    if (!errand.awaits_arrival) return finish(errand);
    if (errand.is_fenced) lapse(errand);
  }

  [[gnu::noinline]] void on_immediate(wire::Immediate immediate) {
    Errand* errand = errands_.find(immediate.slot_index() - wire::kMaxSlots);
    if (errand == nullptr || errand->immediate != immediate.bits || !std::exchange(errand->awaits_arrival, false))
        [[unlikely]] {
      return streams_.drop("a write names no open receive");
    }
    connection_of(*errand).unflushed_rails |= 1U << errand->rail;
    if (!errand->awaits_completion) finish(*errand);
  }

  [[gnu::cold]] void on_error(Errand& errand, const Mishap& mishap) {
    if (!streams_.recovers() || mishap.blame == Blame::memory) {
      fail(errand, failure(errand, mishap.text));
      return finish(errand);
    }
    if (!errand.is_fenced && !alarms().is_excused(errand.rail)) shun(errand.rail, mishap.text);
    cancel(errand);
  }

  // With failover. The endpoint that posted the rail's errands has closed.
  void cancel_all(unsigned rail) {
    errands_.for_each([&](Errand& errand) {
      if (errand.awaits_completion && errand.rail == rail) cancel(errand);
    });
  }

  // With failover. The rail has a new sink.
  void on_fenced(unsigned rail) {
    if (!selves_[rail]) return;
    former_selves_.emplace_back(rail, addresses_[rail]);
    find_self(rail);
    errands_.for_each([&](Errand& errand) {
      if (errand.rail != rail || !errand.is_under_way()) return;
      errand.is_fenced = true;
      if (!errand.awaits_completion) lapse(errand);
    });
  }

  // With failover, moves the errands that have failed or stand still to another rail.
  void tick(Time elapsed) {
    for (Time& left : shunned_for_) left -= std::min(left, elapsed);
    if (in_flight_ == 0) {
      for (const auto& [rail, address] : former_selves_) {
        if (const Status removed = fabric().remove(rail, address); !removed) log::warn(removed.error().text);
      }
      former_selves_.clear();
    }
    errands_.for_each([&](Errand& errand) {
      if (errand.request != nullptr) tend(errand, elapsed);
    });
  }

  // Fails the connection's errands. Those that are posted stay until they complete.
  void abort(const Connection& connection) {
    errands_.for_each([&](Errand& errand) {
      if (errand.request == nullptr || errand.request->connection != &connection) return;
      errand.request->fail();
      if (!errand.is_under_way()) release(errand);
    });
  }

  // It sees free errands too.
  template <class Visitor>
  void for_each_errand(Visitor visit) {
    errands_.for_each(visit);
  }

  // The endpoints have closed, so nothing completes or can be posted any more.
  void shut_down(const Error& why) {
    selves_ = {};
    in_flight_ = 0;
    errands_.for_each([&](Errand& errand) {
      if (errand.request == nullptr) return;
      fail(errand, why);
      release(errand);
    });
  }

 private:
  // A flush may go through another NIC only once what its own had written has had time to arrive.
  static constexpr Time kRest = std::chrono::milliseconds(20);
  static constexpr Time kPatience = std::chrono::milliseconds(500);
  static constexpr Time kHoldOff = std::chrono::seconds(10);

  Alarms& alarms() const { return streams_.port().alarms(); }
  F& fabric() const { return streams_.port().fabric(); }
  static ReceiveConnection& connection_of(const Errand& errand) {
    return static_cast<ReceiveConnection&>(*errand.request->connection);
  }

  void find_self(unsigned rail) {
    const Result<Destination> self = fabric().insert(rail, addresses_[rail] = fabric().sink_address(rail));
    if (!self) streams_.port().break_down(self.error().text);
    selves_[rail] = self ? std::optional(*self) : std::nullopt;
  }

  unsigned unshunned(unsigned rail) const {
    const unsigned rails = streams_.port().traits().rails;
    for (unsigned step = 0; step < rails; ++step) {
      if (shunned_for_[(rail + step) % rails] == Time{}) return (rail + step) % rails;
    }
    return rail % rails;
  }

  void shun(unsigned rail, const std::string& cause) {
    shunned_for_[rail] = kHoldOff;
    last_error_ = cause;
  }

  // A write that may yet land is made again only after a fence. A read lands in scratch memory, where it does no harm.
  void cancel(Errand& errand) {
    errand.awaits_completion = false;
    if (errand.is_flush || (errand.awaits_arrival && errand.is_fenced)) return lapse(errand);
    errand.awaits_arrival ? alarms().ask(Part::sink, errand.rail) : finish(errand);
  }

  void lapse(Errand& errand) {
    --in_flight_;
    errand.awaits_arrival = errand.is_fenced = false;
    errand.has_lapsed = true;
    errand.waited = {};
  }

  void tend(Errand& errand, Time elapsed) {
    errand.age += elapsed;
    if ((errand.waited += elapsed) < (errand.has_lapsed ? kRest : kPatience)) return;
    errand.waited = {};
    if (!errand.has_lapsed) shun(errand.rail, "the NIC does not answer");
    if (errand.is_under_way()) {
      if (errand.awaits_completion) alarms().ask(Part::writer, errand.rail);
      if (errand.awaits_arrival && !errand.is_fenced) alarms().ask(Part::sink, errand.rail);
      return;
    }
    if (errand.age > std::max(timeout_, kHoldOff)) fail(errand, failure(errand, last_error_));
    if (errand.request->has_failed()) return release(errand);
    errand.has_lapsed = false;
    aim(errand, unshunned(errand.rail + 1));
    start(connection_of(errand), errand);
  }

  void aim(Errand& errand, unsigned rail) const {
    errand.rail = static_cast<std::uint8_t>(rail);
    errand.descriptor = fabric().packet_descriptor(rail);
    errand.key = errand.memory->keys[rail];
  }

  Errand& open(ReceiveConnection& connection, Request& request, const Buffer& buffer, unsigned rail) {
    Errand& errand = errands_.acquire();
    errand.kind = Operation::Kind::errand;
    errand.request = &request;
    errand.memory = buffer.memory;
    errand.address = buffer.memory->remote_address(buffer.data);
    aim(errand, rail);
    ++request.errands;
    ++connection.errands;
    return errand;
  }

  bool stage(Errand& errand, Bytes payload) {
    if (staging_.empty()) return false;
    errand.source = errand.staging = staging_.back();
    staging_.pop_back();
    std::memcpy(errand.staging, payload.data(), payload.size());
    return true;
  }

  void start(ReceiveConnection& connection, Errand& errand) {
    connection.unposted_errands.include(errand);
    post(errand);
    if (!connection.unposted_errands.empty()) streams_.due().include(connection);
  }

  void post(Errand& errand) {
    if (!errand.is_flush && errand.staging == nullptr && !stage(errand, errand.spill)) return;
    const std::optional<Destination>& self = selves_[errand.rail];
    const Posted posted = !self             ? Posted::failed
                          : errand.is_flush ? fabric().read(*self, scratch_, errand)
                                            : fabric().write(*self, errand);
    if (posted == Posted::yes) [[likely]] {
      List<Errand>::exclude(errand);
      errand.awaits_completion = true;
      errand.awaits_arrival = !errand.is_flush;
      ++in_flight_;
    } else if (posted == Posted::failed && !(self && streams_.recovers())) {
      fail(errand, failure(errand, self ? fabric().last_failure() : "its endpoint is closed"));
      release(errand);
    }
  }

  [[gnu::cold]] static Error failure(const Errand& errand, const std::string& cause) {
    return make_error(Fault::system, "cannot {} GPU memory through rail {}: {}",
                      errand.is_flush ? "flush" : "deliver a message to", unsigned{errand.rail}, cause);
  }

  [[gnu::cold]] void fail(Errand& errand, const Error& why) {
    streams_.fail(connection_of(errand), why);
    errand.request->fail();
  }

  void finish(Errand& errand) {
    --in_flight_;
    release(errand);
  }

  void release(Errand& errand) {
    ReceiveConnection& connection = connection_of(errand);
    --errand.request->pending;
    --errand.request->errands;
    --connection.errands;
    if (errand.is_flush && --connection.flush_reads == 0) connection.flushing_rails = 0;
    if (errand.staging != nullptr) staging_.push_back(std::exchange(errand.staging, nullptr));
    if (connection.released) [[unlikely]] {
      streams_.due().include(connection);
    }
    List<Errand>::exclude(errand);
    errand.immediate = wire::next_slot_name(errand.immediate);
    errand.awaits_completion = errand.awaits_arrival = errand.is_fenced = errand.has_lapsed = false;
    errand.age = errand.waited = {};
    errand.request = nullptr;
    errand.memory = nullptr;
    errands_.release(errand);
  }

  Streams<F>& streams_;
  const Time timeout_;
  std::array<std::optional<Destination>, wire::kMaxRails> selves_;
  std::array<wire::Address, wire::kMaxRails> addresses_{};
  std::vector<std::pair<unsigned, wire::Address>> former_selves_;  // And their rails. Errands may still name them.
  std::array<Time, wire::kMaxRails> shunned_for_{};
  std::string last_error_;
  std::byte* scratch_ = nullptr;
  std::vector<std::byte*> staging_;
  std::size_t in_flight_ = 0;
  Pool<Errand> errands_;
};

}  // namespace railyard::proto
