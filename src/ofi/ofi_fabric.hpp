// The Fabric of the product: a set of endpoints on each rail (rail.hpp), and the memory of their packets.
#pragma once

#include "base/ordered_copy.hpp"
#include "ofi/domains.hpp"
#include "ofi/efa/completion_ring.hpp"
#include "ofi/efa/drain.hpp"
#include "ofi/efa/receives.hpp"
#include "ofi/tcp/writes.hpp"

namespace railyard::ofi {

class OfiFabric {
 public:
  // The largest eager message that the settings and the provider allow, or -1.
  static std::int32_t eager_limit(const Settings& settings, const Quirks& quirks);

  Status open(Domains& domains, const Settings& settings, std::uint32_t id);
  Status close();

  const transport::FabricTraits& traits() const { return traits_; }
  wire::Address address(unsigned rail) const { return rails_[rail].address(); }
  wire::Address sink_address(unsigned rail) const {
    return threads_ != nullptr ? threads_->sink_address(rail) : rails_[rail].sink_address();
  }
  std::string describe(unsigned rail, const wire::Address& address) const { return rails_[rail].describe(address); }
  Result<transport::Destination> insert(unsigned rail, const wire::Address& address);
  Status remove(unsigned rail, const wire::Address& address);
  // A few of the removed addresses that still have an entry, and the end of those.
  std::vector<transport::RailAddress> unused_addresses() const;
  Status erase_if_unused(std::span<const transport::RailAddress> addresses);
  const transport::Memory& packet_memory() const { return *packet_region_; }

  transport::Posted receive(std::byte* bytes, std::size_t size, transport::Operation& operation) {
    const unsigned rail = operation.rail;
    return outcome(receives_[rail].post(rails_[rail].receiver(), {bytes, size}, packet_descriptors_[rail], &operation));
  }

  transport::Posted send(transport::Destination to, const std::byte* bytes, std::size_t size,
                         transport::Operation& operation) {
    const unsigned rail = operation.rail;
    // Messages keep out of the low-latency traffic class, where they would delay every connection's adverts.
    fid_ep* const from =
        wire::carries_message(wire::type_of({bytes, size})) ? rails_[rail].writer() : rails_[rail].sender();
    return outcome(fi_send(from, bytes, size, packet_descriptors_[rail], to, &operation));
  }

  transport::Posted gather(transport::Destination to, std::byte* bytes, std::size_t size,
                           const transport::WorkRequest& payload, transport::Operation& operation);
  transport::Posted read(transport::Destination from, transport::WorkRequest& read);
  transport::Posted send_tagged(transport::Destination to, transport::WorkRequest& send);
  transport::Posted receive_tagged(transport::WorkRequest& receive);
  transport::Posted discard_tagged(unsigned rail, std::uint64_t match);
  void cancel(transport::Operation& receive);

  transport::Posted write(transport::Destination to, transport::WorkRequest& write) {
    if (is_tcp_) return write_on_tcp(to, write);
    return outcome(fi_writedata(rails_[write.rail].writer(), write.local, write.length, write.descriptor,
                                write.immediate, to, write.address, write.key,
                                static_cast<transport::Operation*>(&write)));
  }

  std::string last_failure() const { return describe_code(last_failure_); }

  unsigned ready(unsigned rails) const {
    if (is_tcp_) return rails;
    unsigned found = unchecked_rails_;
#pragma GCC unroll 4
    for (unsigned rail = 0; rail < wire::kMaxRails; ++rail) {
      if (rings_[rail].has_entry()) found |= 1U << rail;
    }
    return found & rails;
  }

  template <class Handler>
  std::size_t poll(unsigned rails, Handler& handler) {
    std::size_t total = threads_ != nullptr && rails != 0 ? threads_->poll(handler, handler.expects_writes()) : 0;
    for (unchecked_rails_ = 0; rails != 0; rails &= rails - 1) total += read_queue(std::countr_zero(rails), handler);
    return total;
  }

  template <class Handler>
  void check(Handler& handler) {
    unchecked_rails_ = (1U << traits_.rails) - 1;
    if (threads_ != nullptr) threads_->poll(handler, true);
    for (unsigned rail = 0; rail < traits_.rails; ++rail) {
      if (lost_posts_[rail] != nullptr) handler.on_rail_failure(rail, lost_posts_[rail]);
      if (const auto event = rails_[rail].read_event()) handler.on_rail_failure(rail, *event);
    }
  }

  static void copy(std::byte* to, const std::byte* from, std::size_t size) { ordered_copy(to, from, size); }
  Status close_endpoint(transport::Role role, unsigned rail) { return rails_[rail].close_endpoint(role); }
  Status open_endpoint(transport::Role role, unsigned rail);
  // On the efa fabric, endpoints that could not be closed without waiting are left to drain: see efa/drain.hpp.
  // They then touch no memory but through open registrations, and `close` must wait until `drain` has returned true.
  Status close_endpoints();
  bool is_draining() const { return drain_.is_under_way(); }
  bool drain() { return drain_.step(); }
  static transport::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* memory) const;
  };

  transport::Posted outcome(ssize_t code) {
    if (code == 0) [[likely]] {
      return transport::Posted::yes;
    }
    last_failure_ = code;
    return code == -FI_EAGAIN ? transport::Posted::later : transport::Posted::failed;
  }

  template <class Handler>
  std::size_t read_queue(unsigned rail, Handler& handler) {
    efa::CompletionRing& ring = rings_[rail];
    const bool had_entry = ring.has_entry();
    const ssize_t count = fi_cq_read(rails_[rail].queue(), entries_.data(), read_count_);
    if (count <= 0) {
      if (count != -FI_EAGAIN && count != 0) return take_error(rail, count, handler);
      if (had_entry) ring.advance(1);
      return 0;
    }
    if (!had_entry && !ring.has_entry()) [[unlikely]] {
      give_up_ring(rail);
    }
    ring.advance(count);
    for (const fi_cq_data_entry& entry : std::span(entries_.data(), count)) take(rail, entry, handler);
    return count;
  }

  template <class Handler>
  void take(unsigned rail, const fi_cq_data_entry& entry, Handler& handler) {
    const bool is_write = (entry.flags & FI_REMOTE_WRITE) != 0;
    if (is_write) handler.on_immediate(rail, static_cast<std::uint32_t>(entry.data), tcp::written_length(entry));
    if (entry.op_context == nullptr) return;
    if ((entry.flags & (FI_RECV | FI_REMOTE_WRITE)) != 0 && sink_receives_[rail].owns(entry.op_context))
      return repost(rail, entry.op_context);
    if (!is_write) handler.on_completion(*static_cast<transport::Operation*>(entry.op_context), entry.len);
  }

  void repost(unsigned rail, void* context) {
    if (sink_receives_[rail].post(rails_[rail].sink(), context) != 0) [[unlikely]] {
      lost_posts_[rail] = "a receive could not be posted again";
    }
  }

  // The writer of a write that failed here learns of it too, and tells the connection.
  template <class Handler>
  [[gnu::cold, gnu::noinline]] std::size_t take_error(unsigned rail, ssize_t code, Handler& handler) {
    const Result<Failure> failure = rails_[rail].read_error(code);
    if (!failure) {
      handler.on_rail_failure(rail, failure.error().text);
      return 0;
    }
    if (sink_receives_[rail].owns(failure->context)) {
      repost(rail, failure->context);
    } else if (failure->context != nullptr) {
      handler.on_error(*static_cast<transport::Operation*>(failure->context), failure->error);
    }
    return 1;
  }

  [[gnu::cold]] void give_up_ring(unsigned rail);
  transport::Posted write_on_tcp(transport::Destination to, transport::WorkRequest& write);
  Status allocate_packets();
  Status post_sink_receives(unsigned rail);

  // In the order of opening, so that the destructor goes back through it.
  Domains* domains_ = nullptr;
  std::unique_ptr<std::byte, Unmap> packet_memory_{nullptr, Unmap{0}};
  std::unique_ptr<Region> packet_region_;
  std::array<efa::SinkReceives, wire::kMaxRails> sink_receives_;
  efa::Drain drain_;
  std::array<Rail, wire::kMaxRails> rails_;
  tcp::CopyThreads* threads_ = nullptr;  // Those of the domains.

  transport::FabricTraits traits_;
  std::array<void*, wire::kMaxRails> packet_descriptors_{};
  std::array<efa::ReceiveBatch, wire::kMaxRails> receives_;
  std::array<efa::CompletionRing, wire::kMaxRails> rings_;
  unsigned unchecked_rails_ = 0;  // After each `check`, the queues are read whatever their rings say.
  bool is_tcp_ = false;
  std::array<const char*, wire::kMaxRails> lost_posts_{};
  ssize_t last_failure_ = 0;
  std::size_t read_count_ = 0;
  std::array<fi_cq_data_entry, kMaxQueueRead> entries_{};
};

static_assert(transport::Fabric<OfiFabric>);
static_assert(sizeof(transport::Operation::provider_space) >= sizeof(fi_context2));

}  // namespace railyard::ofi
