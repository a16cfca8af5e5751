// The Fabric of the product. Each rail has one endpoint for all roles, or a second one as its sink (sinks.hpp).
#pragma once

#include <rdma/fi_rma.h>

#include <memory>

#include "base/ordered_copy.hpp"
#include "base/settings.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/sinks.hpp"
#include "proto/fabric.hpp"

namespace railyard::ofi {

class OfiFabric {
 public:
  // The largest eager message that the settings and the provider allow, or -1.
  static std::int32_t eager_limit(const Settings& settings, const Quirks& quirks);

  Status open(Domains& domains, const Settings& settings);
  Status close();

  const proto::FabricTraits& traits() const { return traits_; }
  wire::Address address(unsigned rail) const { return endpoints_[rail].address(); }
  wire::Address sink_address(unsigned rail) const { return sinks_ ? sinks_->address(rail) : address(rail); }
  std::string describe(unsigned rail, const wire::Address& address) const { return endpoints_[rail].describe(address); }
  Result<proto::Destination> insert(unsigned rail, const wire::Address& address) {
    return endpoints_[rail].insert(address);
  }
  Status remove(unsigned rail, const wire::Address& address) { return endpoints_[rail].remove(address); }
  std::byte* packet_memory() const { return packet_memory_.get(); }

  proto::Posted receive(std::byte* bytes, std::size_t size, proto::Operation& operation) {
    const unsigned rail = operation.rail;
    return outcome(fi_recv(endpoints_[rail].get(), bytes, size, packet_descriptors_[rail], FI_ADDR_UNSPEC, &operation));
  }

  proto::Posted send(proto::Destination to, const std::byte* bytes, std::size_t size, proto::Operation& operation) {
    const unsigned rail = operation.rail;
    return outcome(fi_send(endpoints_[rail].get(), bytes, size, packet_descriptors_[rail], to, &operation));
  }

  proto::Posted write(proto::Destination to, proto::Write& write) {
    if (write.length > longest_plain_write_) {
      if (!sinks_) return write_then_notify(to, write);
      sinks_->rouse();
    }
    return outcome(fi_writedata(endpoints_[write.rail].get(), write.source, write.length, write.descriptor,
                                with_length(write.immediate, write.length) & immediate_mask_, to, write.address,
                                write.key, static_cast<proto::Operation*>(&write)));
  }

  std::string last_failure() const { return describe_code(last_failure_); }

  template <class Handler>
  std::size_t poll(unsigned rail, Handler& handler) {
    const ssize_t count = fi_cq_read(endpoints_[rail].queue(), entries_.data(), read_count_);
    if (count <= 0) return count == -FI_EAGAIN && !lost_notice_ ? 0 : report_error(rail, count, handler);
    const fi_cq_data_entry* entry = entries_.data();
    const fi_cq_data_entry* const end = entry + count;
    do {
      if ((entry->flags & FI_REMOTE_WRITE) != 0) {
        handler.on_immediate(static_cast<std::uint32_t>(entry->data), written_length(*entry));
      } else {
        handler.on_completion(*static_cast<proto::Operation*>(entry->op_context), entry->len);
      }
    } while (++entry != end);
    return static_cast<std::size_t>(count);
  }

  // The sinks' thread is worth a core only while long writes go out and others are expected in.
  template <class Handler>
  std::size_t poll_sinks(Handler& handler, bool wanted) {
    longest_plain_write_ = wanted ? kLongWrite : SIZE_MAX;
    return wanted ? sinks_->poll(handler) : 0;
  }

  static void copy(std::byte* to, const std::byte* from, std::size_t size) { ordered_copy(to, from, size); }
  Status close_endpoints();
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

  // The writer of a write that failed here learns of it too, and tells the connection.
  template <class Handler>
  [[gnu::cold, gnu::noinline]] std::size_t report_error(unsigned rail, ssize_t code, Handler& handler) {
    if (lost_notice_) handler.on_breakdown("a write was posted, but its immediate data could not be");
    if (code == 0 || code == -FI_EAGAIN) return 0;
    const Result<Failure> failure = endpoints_[rail].read_error(code);
    if (!failure) {
      handler.on_breakdown(failure.error().text);
      return 0;
    }
    if (failure->context != nullptr)
      handler.on_error(*static_cast<proto::Operation*>(failure->context), failure->cause);
    return 1;
  }

  proto::Posted write_then_notify(proto::Destination to, proto::Write& write);
  Status allocate_packets();

  // In the order of opening, so that the destructor goes back through it.
  Domains* domains_ = nullptr;
  std::unique_ptr<std::byte, Unmap> packet_memory_{nullptr, Unmap{0}};
  std::unique_ptr<Region> packet_region_;
  std::array<Endpoint, wire::kMaxRails> endpoints_;
  std::unique_ptr<Sinks> sinks_;

  proto::FabricTraits traits_;
  std::array<void*, wire::kMaxRails> packet_descriptors_{};
  std::uint64_t immediate_mask_ = 0;
  std::size_t longest_plain_write_ = SIZE_MAX;
  bool lost_notice_ = false;
  ssize_t last_failure_ = 0;
  std::size_t read_count_ = 0;
  std::array<fi_cq_data_entry, kMaxQueueRead> entries_{};
};

static_assert(proto::Fabric<OfiFabric>);
static_assert(sizeof(proto::Operation::provider_space) >= sizeof(fi_context2));

}  // namespace railyard::ofi
