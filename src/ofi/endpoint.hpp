// A libfabric endpoint with its own completion queue and address vector.
#pragma once

#include <rdma/fi_endpoint.h>

#include <map>
#include <string>

#include "ofi/domains.hpp"

namespace railyard::ofi {

// A completion that is an error.
struct Failure {
  void* context;  // Null for a write that came in.
  std::string cause;
};

// Its size is a power of two, which makes finding one by its rail a shift.
class alignas(128) Endpoint {
 public:
  Status open(const Domain& domain, std::size_t queue_size);
  Status close_endpoint() { return endpoint_.close("an endpoint"); }
  Status close();

  fid_ep* get() const { return endpoint_.get(); }
  fid_cq* queue() const { return queue_.get(); }
  const wire::Address& address() const { return address_; }

  std::string describe(const wire::Address& address) const;
  Result<proto::Destination> insert(const wire::Address& address);
  Status remove(const wire::Address& address);

  // After a read of the queue returned `code`. An error here means that the queue itself is unusable.
  Result<Failure> read_error(long code) const;

 private:
  struct Inserted {
    fi_addr_t destination;
    unsigned references;
  };

  const Domain* domain_ = nullptr;
  Owned<fid_cq> queue_;
  Owned<fid_av> addresses_;
  Owned<fid_ep> endpoint_;
  wire::Address address_{};
  std::map<wire::Address, Inserted> inserted_;  // EFA gives one entry for an address, however often it is inserted.
};

// libfabric 1.17's tcp gives the target of a write no length. Where immediate data has 64 bits, as it has there, the
// upper half carries it. The protocol itself never has more than 32.
inline std::uint64_t with_length(std::uint32_t immediate, std::size_t length) { return immediate | length << 32; }
inline std::size_t written_length(const fi_cq_data_entry& entry) {
  return entry.len != 0 ? entry.len : entry.data >> 32;
}

}  // namespace railyard::ofi
