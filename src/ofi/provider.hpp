// Choosing the libfabric provider, and what is known of its ways.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/settings.hpp"
#include "ofi/handles.hpp"

namespace railyard::ofi {

inline constexpr std::uint32_t kDmabufApi = FI_VERSION(1, 20);

// What libfabric has no attribute for. The defaults are the cautious ones.
struct Quirks {
  // It runs on TCP sockets: bytes land in stream order, by the CPU, and only while the target polls. All endpoints
  // of a domain progress together, registering costs nothing, and a completion queue grows when it is full.
  bool is_tcp = false;
  // It is ofi_rxm on tcp, as "tcp" is in libfabric 1.17. Every endpoint then has tens of megabytes of buffers, and
  // closing one crashes if a write with immediate data is half received.
  bool is_layered_tcp = false;
  bool is_efa = false;
  // Its fabric is efa-direct: each post is one request to the NIC, which places all bytes itself.
  bool is_direct = false;
  bool writes_use_receives = false;  // The NIC lacks unsolicited write receive.
  bool emulates_writes = false;
  bool has_tagged_sends = false;  // In their place, and one of 8 KiB completes without its receive.
  bool reads_in_hardware = false;
  bool keeps_lines_in_order = false;  // Each aligned 128 bytes of a write.
  bool announces_order = false;       // And the endpoint option for that can be set.
  bool reaches_gpu = false;
  bool gathers_from_gpu = false;  // One packet can come from host and GPU memory both.
  bool has_failover = false;
  std::size_t largest_send = std::numeric_limits<std::size_t>::max();
};

struct Interface {
  std::string name;
  std::string pci_address;
  int speed_mbps = 0;
  bool has_ip_address = false;
  bool is_loopback = false;
  int efa_generation = -1;
  Info info;
};

struct Provider {
  std::string name;
  std::string library_version;
  Quirks quirks;
  std::uint32_t fabric_id = 0;        // As a handle carries it.
  std::vector<Interface> interfaces;  // Each domain once. Empty if the provider has none on this host.
};

// The provider that FI_PROVIDER names, or else efa.
Result<Provider> find_provider(const std::optional<std::string>& fi_provider, const Settings& settings);

// The interfaces of an efa provider again, in the same order, as they are when asked to take GPU memory too.
Result<std::vector<Interface>> with_gpu_memory(const Provider& provider);

}  // namespace railyard::ofi
