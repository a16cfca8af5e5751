// The Fabric of the product: a set of endpoints on each rail (rail.hpp), and the memory of their packets.
#pragma once

#include "base/ordered_copy.hpp"
#include "ofi/domains.hpp"
#include "ofi/efa/drain.hpp"
#include "ofi/efa/sink_receives.hpp"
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

  transport::Posted receive(std::byte* bytes, std::size_t size, transport::Operation& operation, bool more) {
    const unsigned rail = operation.rail;
    return outcome(post_receive(rails_[rail].receiver(), {bytes, size}, packet_descriptors_[rail], &operation, more));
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

  transport::Posted write(transport::Destination to, transport::WorkRequest& write) {
    if (is_tcp_) return write_on_tcp(to, write);
    return outcome(fi_writedata(rails_[write.rail].writer(), write.local, write.length, write.descriptor,
                                write.immediate, to, write.address, write.key,
                                static_cast<transport::Operation*>(&write)));
  }

  std::string last_failure() const { return describe_code(last_failure_); }

  template <class Handler>
  std::size_t poll(unsigned rails, Handler& handler) {
    std::size_t total = threads_ != nullptr && rails != 0 ? threads_->poll(handler, handler.expects_writes()) : 0;
    for (; rails != 0; rails &= rails - 1) {
      const unsigned rail = std::countr_zero(rails);
      const ssize_t count = fi_cq_read(rails_[rail].queue(), entries_.data(), read_count_);
      if (count == -FI_EAGAIN || count == 0) continue;
      total += count > 0 ? take(rail, {entries_.data(), static_cast<std::size_t>(count)}, handler)
                         : take_error(rail, count, handler);
    }
    return total;
  }

  template <class Handler>
  void check(Handler& handler) {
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

  // Each endpoint's receives are posted again as one batch, which costs one doorbell.
  template <class Handler>
  [[gnu::noinline, gnu::flatten]] std::size_t take(unsigned rail, std::span<const fi_cq_data_entry> entries,
                                                   Handler& handler) {
    const efa::SinkReceives& sinks = sink_receives_[rail];
    constexpr std::uint64_t kIncoming = FI_RECV | FI_REMOTE_WRITE;
    std::array last{entries.data(), entries.data()};  // That used a packet's receive, and a sink's.
    for (const fi_cq_data_entry& entry : entries.subspan(1)) {
      if ((entry.flags & kIncoming) == 0) continue;
      if (sinks.owns(entry.op_context)) {
        last[1] = &entry;
      } else if ((entry.flags & FI_REMOTE_WRITE) == 0) {
        last[0] = &entry;
      }
    }
    for (const fi_cq_data_entry& entry : entries) {
      const bool is_write = (entry.flags & FI_REMOTE_WRITE) != 0;
      if (is_write) handler.on_immediate(rail, static_cast<std::uint32_t>(entry.data), tcp::written_length(entry));
      if ((entry.flags & kIncoming) != 0 && sinks.owns(entry.op_context)) {
        repost(rail, entry.op_context, &entry < last[1]);
      } else if (!is_write && entry.op_context != nullptr) {
        handler.on_completion(*static_cast<transport::Operation*>(entry.op_context), entry.len, &entry < last[0]);
      }
    }
    return entries.size();
  }

  void repost(unsigned rail, void* context, bool more) {
    if (sink_receives_[rail].post(rails_[rail].sink(), context, more) != 0) [[unlikely]] {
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
      repost(rail, failure->context, false);
    } else if (failure->context != nullptr) {
      handler.on_error(*static_cast<transport::Operation*>(failure->context), failure->error);
    }
    return 1;
  }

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
  bool is_tcp_ = false;
  std::array<const char*, wire::kMaxRails> lost_posts_{};
  ssize_t last_failure_ = 0;
  std::size_t read_count_ = 0;
  std::array<fi_cq_data_entry, kMaxQueueRead> entries_{};
};

static_assert(transport::Fabric<OfiFabric>);
static_assert(sizeof(transport::Operation::provider_space) >= sizeof(fi_context2));

}  // namespace railyard::ofi
