// The domains of a device's rails, and the registration of memory with all of them.
#pragma once

#include "ofi/efa/address_handles.hpp"
#include "ofi/tcp/copy_threads.hpp"

namespace railyard::ofi {

// Besides writes, GPU memory is the source of eager packets and of the reads that flush.
inline constexpr std::uint64_t kGpuAccess = FI_WRITE | FI_REMOTE_WRITE | FI_SEND | FI_RECV | FI_REMOTE_READ;

class RegionCache;

struct Region : transport::Memory {
  void swap_registrations(Region& other);

  const RegionCache* cache = nullptr;  // That it was made for.
  bool by_dmabuf = false;
  std::size_t hits = 0;  // Registrations that it has served after the first.
  std::array<Owned<fid_mr>, wire::kMaxRails> registrations;
};

class Domains {
 public:
  // `nics` are positions among the provider's interfaces. Only tcp can have `threads`.
  Status open(const Provider& provider, std::span<const std::size_t> nics, bool threads);
  Status close();

  // On tcp the endpoints of a domain share a lock and each other's work, and libfabric 1.17 does not guard its
  // registrations from them. So each engine has domains of its own there, which its lock covers. Elsewhere the
  // engines of a device share them, and with them the NIC's address handles.
  static bool are_private(const Quirks& quirks) { return quirks.is_tcp; }

  unsigned rails() const { return rail_count_; }
  const Domain& rail(unsigned number) const { return rails_[number]; }
  const Quirks& quirks() const { return rails_[0].quirks(); }
  efa::AddressHandles& address_handles() { return address_handles_; }  // It holds none but on efa-direct.
  tcp::CopyThreads* threads() { return threads_.get(); }               // Null if there are none.

  // `access` is a set of FI_SEND, FI_REMOTE_WRITE and the like. An empty range registers nothing.
  Result<std::unique_ptr<Region>> register_range(const Range& range, std::uint64_t access);
  Status close(Region& region);

 private:
  std::array<Domain, wire::kMaxRails> rails_;
  unsigned rail_count_ = 0;
  efa::AddressHandles address_handles_;
  std::unique_ptr<tcp::CopyThreads> threads_;
};

}  // namespace railyard::ofi
