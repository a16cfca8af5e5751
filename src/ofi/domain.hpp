// The libfabric domain of one NIC.
#pragma once

#include <rdma/fi_domain.h>

#include <atomic>

#include "ofi/handles.hpp"
#include "ofi/provider.hpp"

namespace railyard::ofi {

struct Dmabuf {
  int descriptor;
  std::uint64_t offset;  // Of the range within it.
};

// Memory to be registered.
struct Range {
  void* data;
  std::size_t size;
  std::optional<int> gpu{};  // CUDA's number for the one that it is on.
  std::optional<Dmabuf> dmabuf{};
};

class Domain {
 public:
  Status open(const Interface& interface, const Quirks& quirks);
  Status close();

  fid_domain* get() const { return domain_.get(); }
  fid_fabric* fabric() const { return fabric_.get(); }
  const std::string& name() const { return name_; }
  fi_info* info() const { return info_.get(); }
  const Quirks& quirks() const { return quirks_; }

  Status register_range(const Range& range, std::uint64_t access, Owned<fid_mr>& registration);

  // The error for a call in this domain that returned `code`. `efa_limit` is one of EFA's that it may have met.
  Error failure(const std::string& what, long code, const std::string& efa_limit = "") const;

 private:
  std::string name_;
  Quirks quirks_;
  Info info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  std::atomic<std::uint64_t> next_key_{1};  // Never reused, so that a stale advert opens nothing.
};

}  // namespace railyard::ofi
