// A libfabric endpoint with its own completion queue and address vector.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ofi/domains.hpp"
#include "ofi/queue_sizes.hpp"

namespace railyard::ofi {

// A completion that is an error.
struct Failure {
  void* context;  // Null for a write that came in.
  proto::Mishap mishap;
};

// Its size is a power of two, which makes finding one by its rail a shift.
class alignas(256) Endpoint {
 public:
  // On efa-direct it is a pair, so that control packets can have a traffic class and receives of their own. With
  // failover there are three: one takes packets, one takes writes, and one makes all posts.
  Status open(const Domain& domain, const QueueSizes& sizes, const Quirks& quirks, bool low_latency = false);
  Status close_endpoint();
  Status close();
  Status close_part(proto::Part part);
  Status open_part(proto::Part part);

  fid_ep* get() const { return endpoint_.get(); }  // Takes packets.
  fid_ep* sender() const { return sender_; }
  fid_ep* writer() const { return writer_; }
  fid_ep* sink() const { return data_endpoint_.get(); }  // Null if writes land where packets do.
  const wire::Address& data_address() const { return data_address_; }
  fid_cq* queue() const { return queue_.get(); }
  std::size_t queue_size() const { return sizes_.completions; }
  const wire::Address& address() const { return address_; }

  std::string describe(const wire::Address& address) const;
  Result<proto::Destination> insert(const wire::Address& address);
  // On efa-direct an address that nobody refers to stays until `erase_if_unused`: see address_handles.hpp. On the
  // efa fabric it stays for good.
  Status remove(const wire::Address& address);
  const std::set<wire::Address>& unused() const { return unused_; }
  Status erase_if_unused(const wire::Address& address);
  Status remove_all();
  template <class Visitor>
  void for_each_address(Visitor visit) const {
    for (const auto& [address, entry] : inserted_) {
      if (entry.references > 0) visit(address, entry.destination);
    }
  }

  // After a read of the queue returned `code`. An error here means that the queue itself is unusable.
  Result<Failure> read_error(long code) const;
  // An error that belongs to no operation, and that no connection would learn of otherwise. Without a queue for
  // those, efa aborts the process.
  std::optional<std::string> read_event() const;

 private:
  struct Inserted {
    fi_addr_t destination;
    unsigned references;
  };

  Status open_queue();
  Status erase(wire::Address address);
  Info info_for(bool posts_writes, std::size_t receives) const;
  int open_one(Owned<fid_ep>& endpoint, const Info& info, wire::Address& address) const;
  int open_writer();
  int open_sink();
  Error cannot_open(int code) const;
  std::string explain(int error, int provider_error) const;

  const Domain* domain_ = nullptr;
  const Quirks* quirks_ = nullptr;
  QueueSizes sizes_;
  Owned<fid_eq> events_;
  Owned<fid_cq> queue_;
  Owned<fid_av> addresses_;
  Owned<fid_ep> endpoint_;
  Owned<fid_ep> data_endpoint_;
  Owned<fid_ep> posting_endpoint_;
  fid_ep* sender_ = nullptr;
  fid_ep* writer_ = nullptr;
  wire::Address data_address_{};
  wire::Address address_{};
  std::vector<wire::Address> former_sinks_;
  std::map<wire::Address, Inserted> inserted_;  // EFA gives one entry for an address, however often it is inserted.
  std::set<wire::Address> unused_;
};

// Opens an endpoint for a moment to learn the rest of the provider's quirks, and with them its fabric's id.
Status examine(Provider& provider);

// With `more`, the NIC need not hear of it before the next one.
inline ssize_t post_receive(fid_ep* endpoint, std::span<std::byte> bytes, void* descriptor, void* context, bool more) {
  if (!more) return fi_recv(endpoint, bytes.data(), bytes.size(), descriptor, FI_ADDR_UNSPEC, context);
  const iovec buffer{bytes.data(), bytes.size()};
  const fi_msg message{&buffer, &descriptor, 1, FI_ADDR_UNSPEC, context, 0};
  return fi_recvmsg(endpoint, &message, FI_COMPLETION | FI_MORE);
}

// libfabric 1.17's tcp gives the target of a write no length. Where immediate data has 64 bits, as it has there, the
// upper half carries it. The protocol itself never has more than 32.
inline std::uint64_t with_length(std::uint32_t immediate, std::size_t length) { return immediate | length << 32; }
inline std::size_t written_length(const fi_cq_data_entry& entry) {
  return entry.len != 0 ? entry.len : entry.data >> 32;
}

// For tcp, where a write otherwise completes once it is in a socket's buffer.
inline ssize_t post_write(fid_ep* endpoint, proto::Destination to, proto::Write& write, void* descriptor,
                          std::uint64_t flags) {
  const iovec source{const_cast<std::byte*>(write.source), write.length};
  const fi_rma_iov target{write.address, write.length, write.key};
  const fi_msg_rma message{&source,
                           &descriptor,
                           1,
                           to,
                           &target,
                           1,
                           static_cast<proto::Operation*>(&write),
                           with_length(write.immediate, write.length)};
  return fi_writemsg(endpoint, &message, flags | FI_COMPLETION | (write.is_timed ? FI_DELIVERY_COMPLETE : 0));
}

}  // namespace railyard::ofi
