// The Fabric of the product. Each rail has one endpoint for all roles, or a second for writes: on efa-direct
// (endpoint.hpp), and on tcp with a thread of its own (sinks.hpp), where a third shares the sending (courier.hpp).
// With failover it has three.
#pragma once

#include <rdma/fi_rma.h>

#include <memory>

#include "base/ordered_copy.hpp"
#include "base/settings.hpp"
#include "ofi/courier.hpp"
#include "ofi/drain.hpp"
#include "ofi/efa_sink.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/sinks.hpp"
#include "proto/fabric.hpp"

namespace railyard::ofi {

class OfiFabric {
 public:
  // The largest eager message that the settings and the provider allow, or -1.
  static std::int32_t eager_limit(const Settings& settings, const Quirks& quirks);

  Status open(Domains& domains, const Settings& settings, std::uint32_t id);
  Status close();

  const proto::FabricTraits& traits() const { return traits_; }
  wire::Address address(unsigned rail) const { return endpoints_[rail].address(); }
  wire::Address sink_address(unsigned rail) const {
    return sinks_ ? sinks_->address(rail) : endpoints_[rail].data_address();
  }
  std::string describe(unsigned rail, const wire::Address& address) const { return endpoints_[rail].describe(address); }
  Result<proto::Destination> insert(unsigned rail, const wire::Address& address);
  Status remove(unsigned rail, const wire::Address& address);
  // A few of the removed addresses that still have an entry, and the end of those.
  std::vector<proto::RailAddress> unused_addresses() const;
  Status erase_if_unused(std::span<const proto::RailAddress> addresses);
  std::byte* packet_memory() const { return packet_memory_.get(); }
  void* packet_descriptor(unsigned rail) const { return packet_descriptors_[rail]; }

  proto::Posted receive(std::byte* bytes, std::size_t size, proto::Operation& operation, bool more) {
    const unsigned rail = operation.rail;
    return outcome(post_receive(endpoints_[rail].get(), {bytes, size}, packet_descriptors_[rail], &operation, more));
  }

  proto::Posted send(proto::Destination to, const std::byte* bytes, std::size_t size, proto::Operation& operation) {
    const unsigned rail = operation.rail;
    // Messages keep out of the low-latency traffic class, where they would delay every connection's adverts.
    fid_ep* const from =
        wire::carries_message(wire::type_of({bytes, size})) ? endpoints_[rail].writer() : endpoints_[rail].sender();
    return outcome(fi_send(from, bytes, size, packet_descriptors_[rail], to, &operation));
  }

  proto::Posted gather(proto::Destination to, std::byte* bytes, std::size_t size, const proto::Write& payload,
                       proto::Operation& operation);
  proto::Posted read(proto::Destination from, std::byte* target, proto::Write& read);

  proto::Posted write(proto::Destination to, proto::Write& write) {
    if (write.length > longest_plain_write_) {
      if (!sinks_) return write_then_notify(to, write);
      // The sinks' thread is worth a core only while long writes go out and others are expected in.
      if (expects_writes_) sinks_->rouse();
      if (courier_->take(to, write)) return proto::Posted::yes;
    }
    if (write.is_timed && completes_early_) return write_message(to, write, FI_REMOTE_CQ_DATA);
    return outcome(fi_writedata(endpoints_[write.rail].writer(), write.source, write.length, write.descriptor,
                                with_length(write.immediate, write.length) & immediate_mask_, to, write.address,
                                write.key, static_cast<proto::Operation*>(&write)));
  }

  std::string last_failure() const { return describe_code(last_failure_); }

  template <class Handler>
  std::size_t poll(unsigned rail, Handler& handler) {
    return take(rail, read_queue(rail), handler);
  }

  template <class Handler>
  std::size_t poll_quiet(unsigned rail, Handler& handler) {
    const ssize_t count = read_queue(rail);
    return count == -FI_EAGAIN ? 0 : take_out_of_line(rail, count, handler);
  }

  template <class Handler>
  std::size_t poll_sinks(Handler& handler, bool wanted) {
    expects_writes_ = wanted;
    return courier_->poll(handler) + (wanted ? sinks_->poll(handler) : 0);
  }

  std::optional<std::string> breakdown() const;

  static void copy(std::byte* to, const std::byte* from, std::size_t size) { ordered_copy(to, from, size); }
  Status close_part(proto::Part part, unsigned rail);
  Status open_part(proto::Part part, unsigned rail);
  // On the efa fabric, endpoints that could not be closed without waiting are left to drain: see drain.hpp. They
  // then touch no memory but through open registrations, and `close` must wait until `drain` has returned true.
  Status close_endpoints();
  bool is_draining() const { return is_draining_; }
  bool drain();
  static proto::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

 private:
  static constexpr std::size_t kLongWrite = 8 << 10;

  struct Unmap {
    std::size_t size;
    void operator()(std::byte* memory) const;
  };

  proto::Posted outcome(ssize_t code) {
    if (code == 0) [[likely]] {
      return proto::Posted::yes;
    }
    last_failure_ = code;
    return code == -FI_EAGAIN ? proto::Posted::later : proto::Posted::failed;
  }

  ssize_t read_queue(unsigned rail) { return fi_cq_read(endpoints_[rail].queue(), entries_.data(), read_count_); }

  template <class Handler>
  std::size_t take(unsigned rail, ssize_t count, Handler& handler) {
    if (count <= most_for_special_) {
      if (count == -FI_EAGAIN) return 0;
      return count > 0 ? take_direct(rail, {entries_.data(), static_cast<std::size_t>(count)}, handler)
                       : report_error(rail, count, handler);
    }
    const fi_cq_data_entry* entry = entries_.data();
    const fi_cq_data_entry* const end = entry + count;
    do {
      if ((entry->flags & FI_REMOTE_WRITE) != 0) {
        handler.on_immediate(rail, static_cast<std::uint32_t>(entry->data), written_length(*entry));
      } else {
        handler.on_completion(*static_cast<proto::Operation*>(entry->op_context), entry->len, false);
      }
    } while (++entry != end);
    return static_cast<std::size_t>(count);
  }

  // So that a caller that mostly finds nothing needs no larger frame.
  template <class Handler>
  [[gnu::noinline]] std::size_t take_out_of_line(unsigned rail, ssize_t count, Handler& handler) {
    return take(rail, count, handler);
  }

  // Where some completions are not the engine's. Each endpoint's receives are posted again as one batch, which costs
  // one doorbell.
  template <class Handler>
  [[gnu::noinline, gnu::flatten]] std::size_t take_direct(unsigned rail, std::span<const fi_cq_data_entry> entries,
                                                          Handler& handler) {
    std::array<const fi_cq_data_entry*, 2> last{};  // That used a packet's receive, and a sink's.
    for (const fi_cq_data_entry& entry : entries) {
      const bool is_sinks = sink_receives_[rail].owns(entry.op_context);
      if (is_sinks || (entry.flags & FI_RECV) != 0) last[is_sinks ? 1 : 0] = &entry;
    }
    for (const fi_cq_data_entry& entry : entries) {
      const bool is_write = (entry.flags & FI_REMOTE_WRITE) != 0;
      if (is_write) handler.on_immediate(rail, static_cast<std::uint32_t>(entry.data), written_length(entry));
      if (sink_receives_[rail].owns(entry.op_context)) {
        repost(rail, entry.op_context, &entry != last[1]);
      } else if (!is_write && entry.op_context != &notice_) {
        handler.on_completion(*static_cast<proto::Operation*>(entry.op_context), entry.len, &entry != last[0]);
      }
    }
    return entries.size();
  }

  void repost(unsigned rail, void* context, bool more) {
    if (sink_receives_[rail].post(context, more) != 0) [[unlikely]] {
      lost_post_ = "a receive could not be posted again";
    }
  }

  // The writer of a write that failed here learns of it too, and tells the connection.
  template <class Handler>
  [[gnu::cold, gnu::noinline]] std::size_t report_error(unsigned rail, ssize_t code, Handler& handler) {
    if (code == 0) return 0;
    const Result<Failure> failure = endpoints_[rail].read_error(code);
    if (!failure) {
      handler.on_breakdown(failure.error().text);
      return 0;
    }
    if (sink_receives_[rail].owns(failure->context)) {
      repost(rail, failure->context, false);
    } else if (failure->context != nullptr && failure->context != &notice_) {
      handler.on_error(*static_cast<proto::Operation*>(failure->context), failure->mishap);
    }
    return 1;
  }

  proto::Posted write_message(proto::Destination to, proto::Write& write, std::uint64_t flags);
  proto::Posted write_then_notify(proto::Destination to, proto::Write& write);
  Status allocate_packets();
  bool drains_soon();
  Status post_sink_receives(unsigned rail);

  // In the order of opening, so that the destructor goes back through it.
  Domains* domains_ = nullptr;
  std::unique_ptr<std::byte, Unmap> packet_memory_{nullptr, Unmap{0}};
  std::unique_ptr<Region> packet_region_;
  std::array<SinkReceives, wire::kMaxRails> sink_receives_;
  std::array<Endpoint, wire::kMaxRails> endpoints_;
  std::array<Drain, wire::kMaxRails> drains_;
  bool is_draining_ = false;
  std::unique_ptr<Sinks> sinks_;
  std::unique_ptr<Courier> courier_;  // With the sinks.

  proto::FabricTraits traits_;
  std::array<void*, wire::kMaxRails> packet_descriptors_{};
  std::uint64_t immediate_mask_ = 0;
  std::size_t longest_plain_write_ = SIZE_MAX;
  bool expects_writes_ = false;
  ssize_t most_for_special_ = 0;  // A read of the queue that returns no more than this leaves the plain path.
  bool completes_early_ = false;  // Unless told otherwise, once a write is in a socket's buffer.
  fi_context2 notice_{};          // The context of every empty write. The provider does not use it.
  const char* lost_post_ = nullptr;
  ssize_t last_failure_ = 0;
  std::size_t read_count_ = 0;
  std::array<fi_cq_data_entry, kMaxQueueRead> entries_{};
};

static_assert(proto::Fabric<OfiFabric>);
static_assert(sizeof(proto::Operation::provider_space) >= sizeof(fi_context2));

}  // namespace railyard::ofi
