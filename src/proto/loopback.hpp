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
  explicit Loopback(Streams<F>& streams) : streams_(streams) {
    const FabricTraits& traits = streams.port().traits();
    if (!traits.reaches_gpu) return;
    scratch_ = fabric().packet_memory() + traits.port_packets() * traits.packet_stride();
    for (std::size_t number = 1; number <= FabricTraits::kStagingPackets; ++number)
      staging_.push_back(scratch_ + number * traits.packet_stride());
    for (unsigned rail = 0; rail < traits.rails; ++rail) {
      const Result<Destination> self = fabric().insert(rail, fabric().sink_address(rail));
      if (!self) streams.port().break_down(self.error().text);
      selves_[rail] = self ? std::optional(*self) : std::nullopt;
    }
  }

  bool is_busy() const { return in_flight_ > 0; }
  std::size_t in_flight() const { return in_flight_; }
  std::size_t objects_in_use() const { return errands_.count_in_use(); }

  // By a write, not a read: EFA vouches for the order of LL128's lines only on writes, and only the completion at a
  // write's target says that the bytes are on their way to memory.
  [[gnu::noinline]] void deliver(ReceiveConnection& connection, Request& request, Buffer buffer, Bytes payload) {
    Errand& errand = open(connection, request, buffer, connection.home->rail);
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
    if (!errand.awaits_arrival) finish(errand);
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

  [[gnu::cold]] void on_error(Errand& errand, const std::string& cause) {
    fail(errand, failure(errand, cause));
    finish(errand);
  }

  // Fails the connection's errands. Those that are posted stay until they complete.
  void abort(const Connection& connection) {
    errands_.for_each([&](Errand& errand) {
      if (errand.request == nullptr || errand.request->connection != &connection) return;
      errand.request->fail();
      if (!errand.awaits_completion && !errand.awaits_arrival) release(errand);
    });
  }

  // Calls `affected` with the connection of each errand that lies in `memory`.
  template <class Visitor>
  void withdraw(const Memory& memory, Visitor affected) {
    errands_.for_each([&](Errand& errand) {
      if (errand.memory != &memory) return;
      errand.memory = nullptr;
      affected(*errand.request->connection);
    });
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
  F& fabric() const { return streams_.port().fabric(); }
  static ReceiveConnection& connection_of(const Errand& errand) {
    return static_cast<ReceiveConnection&>(*errand.request->connection);
  }

  Errand& open(ReceiveConnection& connection, Request& request, const Buffer& buffer, unsigned rail) {
    Errand& errand = errands_.acquire();
    errand.kind = Operation::Kind::errand;
    errand.rail = static_cast<std::uint8_t>(rail);
    errand.request = &request;
    errand.memory = buffer.memory;
    errand.descriptor = fabric().packet_descriptor(rail);
    errand.address = buffer.memory->remote_address(buffer.data);
    errand.key = buffer.memory->keys[rail];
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
    } else if (posted == Posted::failed) {
      fail(errand, failure(errand, self ? fabric().last_failure() : "its endpoint is closed"));
      release(errand);
    }
  }

  [[gnu::cold]] static Error failure(const Errand& errand, const std::string& cause) {
    return make_error(Fault::system, "cannot ", errand.is_flush ? "flush" : "deliver a message to",
                      " GPU memory through rail ", unsigned{errand.rail}, ": ", cause);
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
    errand.awaits_completion = errand.awaits_arrival = false;
    errand.request = nullptr;
    errand.memory = nullptr;
    errands_.release(errand);
  }

  Streams<F>& streams_;
  std::array<std::optional<Destination>, wire::kMaxRails> selves_;
  std::byte* scratch_ = nullptr;
  std::vector<std::byte*> staging_;
  std::size_t in_flight_ = 0;
  Pool<Errand> errands_;
};

}  // namespace railyard::proto
