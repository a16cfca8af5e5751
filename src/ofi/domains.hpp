// One libfabric domain for each rail of a device, and the registration of memory with all of them.
#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "ofi/handles.hpp"
#include "ofi/provider.hpp"
#include "proto/fabric.hpp"

namespace railyard::ofi {

class Domains;

struct Region : proto::Memory {
  Status close();

  const Domains* domains = nullptr;
  std::array<Owned<fid_mr>, wire::kMaxRails> registrations;
};

class Domains {
 public:
  static Result<std::unique_ptr<Domains>> open(std::span<const Interface* const> rails, const Quirks& quirks);
  Status close();

  // On tcp the endpoints of a domain share a lock and each other's work, and libfabric 1.17 does not guard its
  // registrations from them. So each engine has domains of its own there, which its lock covers. Elsewhere a
  // registration pins memory in the NIC, and is worth sharing between all engines of a device.
  static bool are_private(const Quirks& quirks) { return quirks.is_tcp; }

  unsigned rails() const { return rail_count_; }
  fid_domain* domain(unsigned rail) const { return rails_[rail].domain.get(); }
  fi_info* info(unsigned rail) const { return rails_[rail].info.get(); }
  const Quirks& quirks() const { return quirks_; }

  // `access` is a set of FI_SEND, FI_REMOTE_WRITE and the like. An empty range registers nothing.
  Result<std::unique_ptr<Region>> register_range(void* data, std::size_t size, std::uint64_t access);

  // The error for a call on this rail that returned `code`.
  Error failure(unsigned rail, const std::string& what, long code) const;

 private:
  struct Rail {
    Info info;
    Owned<fid_fabric> fabric;
    Owned<fid_domain> domain;
  };

  std::array<Rail, wire::kMaxRails> rails_;
  unsigned rail_count_ = 0;
  Quirks quirks_;
  std::atomic<std::uint64_t> next_key_{1};  // Never reused, so that a stale advert opens nothing.
};

}  // namespace railyard::ofi
