// How a write is posted on tcp.
#pragma once

#include <rdma/fi_rma.h>

#include "transport/fabric.hpp"

namespace railyard::ofi::tcp {

// libfabric 1.17's tcp gives the target of a write no length. Its immediate data has 64 bits, so the upper half
// carries it. The protocol itself never has more than 32.
inline std::uint64_t immediate_and_length(const transport::WorkRequest& write) {
  return write.immediate | write.length << 32;
}
inline std::size_t written_length(const fi_cq_data_entry& entry) {
  return entry.len != 0 ? entry.len : entry.data >> 32;
}

// Unless it is timed, it completes once it is in a socket's buffer.
inline ssize_t post_write(fid_ep* endpoint, transport::Destination to, transport::WorkRequest& write,
                          std::uint64_t flags = FI_REMOTE_CQ_DATA) {
  const iovec source{write.local, write.length};
  const fi_rma_iov target{write.address, write.length, write.key};
  transport::Operation* const context = &write;
  const fi_msg_rma message{&source, &write.descriptor, 1, to, &target, 1, context, immediate_and_length(write)};
  return fi_writemsg(endpoint, &message, flags | FI_COMPLETION | (write.is_timed ? FI_DELIVERY_COMPLETE : 0));
}

// For `is_layered_tcp`. The immediate data follows in an empty write with no context, which cannot be half received.
// One TCP stream carries both, in order. That provider crashes if a connection breaks with an injected write in its
// queue, so the second is injected only if the first has taken the last room for a write. Then only a lack of memory
// can refuse it, which sets `lost`.
inline ssize_t post_as_two_writes(fid_ep* endpoint, transport::Destination to, transport::WorkRequest& write,
                                  const char*& lost) {
  if (const ssize_t code = post_write(endpoint, to, write, 0); code != 0) return code;
  const std::uint64_t data = immediate_and_length(write);
  if (fi_writedata(endpoint, write.local, 0, write.descriptor, data, to, write.address, write.key, nullptr) != 0 &&
      fi_inject_writedata(endpoint, write.local, 0, data, to, write.address, write.key) != 0) {
    lost = "a write was posted, but its immediate data could not be";
  }
  return 0;
}

}  // namespace railyard::ofi::tcp
