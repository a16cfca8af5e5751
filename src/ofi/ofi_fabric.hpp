// The Fabric of the product: on each rail, one libfabric endpoint with its completion queue and address vector.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <map>
#include <memory>
#include <vector>

#include "base/ordered_copy.hpp"
#include "base/settings.hpp"
#include "ofi/domains.hpp"
#include "proto/fabric.hpp"

namespace railyard::ofi {

class OfiFabric {
 public:
  // The largest eager message that the settings and the provider allow, or -1.
  static std::int32_t eager_limit(const Settings& settings, const Quirks& quirks);

  Status open(Domains& domains, const Settings& settings);
  Status close();

  const proto::FabricTraits& traits() const { return traits_; }
  wire::Address address(unsigned rail) const { return rails_[rail].address; }
  std::string describe(unsigned rail, const wire::Address& address) const;
  Result<proto::Destination> insert(unsigned rail, const wire::Address& address);
  Status remove(unsigned rail, const wire::Address& address);
  std::byte* packet_memory() const { return packet_memory_.get(); }

  proto::Posted receive(std::byte* bytes, std::size_t size, proto::Operation& operation) {
    const Rail& rail = rails_[operation.rail];
    return outcome(fi_recv(rail.endpoint.get(), bytes, size, rail.packet_descriptor, FI_ADDR_UNSPEC, &operation));
  }

  proto::Posted send(proto::Destination to, const std::byte* bytes, std::size_t size, proto::Operation& operation) {
    const Rail& rail = rails_[operation.rail];
    return outcome(fi_send(rail.endpoint.get(), bytes, size, rail.packet_descriptor, to, &operation));
  }

  proto::Posted write(proto::Destination to, proto::Write& write) {
    const std::uint64_t data = write.immediate | (std::uint64_t{write.length} << 32 & length_mask_);
    return outcome(fi_writedata(rails_[write.rail].endpoint.get(), write.source, write.length, write.descriptor, data,
                                to, write.address, write.key, static_cast<proto::Operation*>(&write)));
  }

  std::string last_failure() const { return describe_code(last_failure_); }

  template <class Handler>
  std::size_t poll(unsigned rail, Handler& handler) {
    const ssize_t count = fi_cq_read(rails_[rail].queue.get(), entries_.data(), read_count_);
    if (count == -FI_EAGAIN) return 0;
    if (count < 0) [[unlikely]] {
      return report_error(rail, count, handler);
    }
    for (const fi_cq_data_entry& entry : std::span(entries_.data(), static_cast<std::size_t>(count))) {
      if ((entry.flags & FI_REMOTE_WRITE) != 0) {
        handler.on_immediate(static_cast<std::uint32_t>(entry.data),
                             entry.len != 0 ? entry.len : (entry.data & length_mask_) >> 32);
      } else {
        handler.on_completion(*static_cast<proto::Operation*>(entry.op_context), entry.len);
      }
    }
    return static_cast<std::size_t>(count);
  }

  static void copy(std::byte* to, const std::byte* from, std::size_t size) { ordered_copy(to, from, size); }
  Status close_endpoints();
  static proto::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

 private:
  struct Inserted {
    fi_addr_t destination;
    unsigned references;
  };

  // Its size is a power of two, which makes finding one by its number a shift.
  struct alignas(128) Rail {
    Owned<fid_cq> queue;
    Owned<fid_av> addresses;
    Owned<fid_ep> endpoint;
    void* packet_descriptor = nullptr;
    wire::Address address{};
    std::map<wire::Address, Inserted> inserted;  // EFA gives one entry for an address, however often it is inserted.
  };

  struct Failure {
    proto::Operation* operation;  // Null for a write that came in.
    std::string cause;
  };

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
    const Result<Failure> failure = read_error(rail, code);
    if (!failure) {
      handler.on_breakdown(failure.error().text);
      return 0;
    }
    if (failure->operation != nullptr) handler.on_error(*failure->operation, failure->cause);
    return 1;
  }

  Result<Failure> read_error(unsigned rail, ssize_t code);
  Status open_rail(unsigned number, std::size_t queue_size);
  Status allocate_packets();

  // In the order of opening, so that the destructor goes back through it.
  Domains* domains_ = nullptr;
  std::unique_ptr<std::byte, Unmap> packet_memory_{nullptr, Unmap{0}};
  std::unique_ptr<Region> packet_region_;
  std::array<Rail, wire::kMaxRails> rails_;

  proto::FabricTraits traits_;
  // libfabric 1.17's tcp gives the target of a write no length. Where immediate data has 64 bits, as it has there, the
  // upper half carries it. The protocol itself never has more than 32.
  std::uint64_t length_mask_ = 0;
  std::size_t read_count_ = 0;
  std::vector<fi_cq_data_entry> entries_;
  ssize_t last_failure_ = 0;
};

static_assert(proto::Fabric<OfiFabric>);
static_assert(sizeof(proto::Operation::provider_space) >= sizeof(fi_context2));

}  // namespace railyard::ofi
