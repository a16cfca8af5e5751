// The libfabric domains of a device, and the registration of memory with all of them.
#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "base/spinlock.hpp"
#include "ofi/address_handles.hpp"
#include "ofi/handles.hpp"
#include "ofi/provider.hpp"
#include "proto/fabric.hpp"

namespace railyard::ofi {

class Domain {
 public:
  Status open(const Interface& interface, bool single_threaded);
  Status close();

  fid_domain* get() const { return domain_.get(); }
  fid_fabric* fabric() const { return fabric_.get(); }
  const std::string& name() const { return name_; }
  fi_info* info() const { return info_.get(); }

  // The error for a call in this domain that returned `code`. `limit` is one of the NIC's that it may have met.
  Error failure(const std::string& what, long code, const std::string& limit = "") const;

 private:
  std::string name_;
  Info info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
};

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

// Besides writes, GPU memory is the source of eager packets and of the reads that flush.
inline constexpr std::uint64_t kGpuAccess = FI_WRITE | FI_REMOTE_WRITE | FI_SEND | FI_REMOTE_READ;

class RegionCache;

struct Region : proto::Memory {
  void swap_registrations(Region& other);

  const RegionCache* cache = nullptr;  // That it was made for.
  bool by_dmabuf = false;
  std::size_t hits = 0;  // Registrations that it has served after the first.
  std::array<Owned<fid_mr>, wire::kMaxRails> registrations;
  std::array<Owned<fid_mr>, wire::kMaxRails> sink_registrations;
};

class Domains {
 public:
  // With `threads`, each rail gets two more domains for other threads to serve: one for the writes that come in, and
  // one for some that go out.
  Status open(std::span<const Interface* const> rails, const Quirks& quirks, bool threads);
  Status close();

  // On tcp the endpoints of a domain share a lock and each other's work, and libfabric 1.17 does not guard its
  // registrations from them. So each engine has domains of its own there, which its lock covers. Elsewhere the
  // engines of a device share them, and with them the NIC's address handles.
  static bool are_private(const Quirks& quirks) { return quirks.is_tcp; }

  unsigned rails() const { return rail_count_; }
  const Domain& rail(unsigned number) const { return rails_[number]; }
  const Quirks& quirks() const { return quirks_; }

  AddressHandles& address_handles() { return address_handles_; }  // It holds none but on efa-direct.

  bool has_threads() const { return has_threads_; }
  const Domain& sink(unsigned number) const { return sinks_[number]; }
  Spinlock& sink_lock() { return sink_lock_; }  // For every call in a sink's domain.
  const Domain& courier(unsigned number) const { return couriers_[number]; }

  // `access` is a set of FI_SEND, FI_REMOTE_WRITE and the like. An empty range registers nothing.
  Result<std::unique_ptr<Region>> register_range(const Range& range, std::uint64_t access);
  Status close(Region& region);

 private:
  Status register_in(const Domain& domain, Owned<fid_mr>& registration, const Range& range, std::uint64_t access);

  std::array<Domain, wire::kMaxRails> rails_;
  std::array<Domain, wire::kMaxRails> sinks_;
  std::array<Domain, wire::kMaxRails> couriers_;
  AddressHandles address_handles_;
  unsigned rail_count_ = 0;
  bool has_threads_ = false;
  Quirks quirks_;
  std::atomic<std::uint64_t> next_key_{1};  // Never reused, so that a stale advert opens nothing.
  alignas(64) Spinlock sink_lock_;
};

}  // namespace railyard::ofi
