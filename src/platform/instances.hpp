// What is known of each EC2 instance type, and the NCCL settings that follow from it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/protocols.hpp"

namespace railyard::platform {

struct Instance {
  enum Trait : unsigned {
    large_buffers = 1,  // EFA needs about 512 KiB in flight on a NIC to fill it.
    nvls = 2,
    one_device_per_gpu = 4,  // Two GPUs and two devices share a switch, and do best with one each.
    nics_without_gpu = 8,    // Some have no GPU beside them, and are better left out.
    unordered_writes = 16,   // Its NICs keep no order of bytes.
    gpu_direct = 32,
    rdma_write = 64,
    keeps_lines = 128,  // Its NICs keep 128-byte order, and deny it only because they may place the same bytes twice.
    needs_flush = 256,  // NCCL asks for flushes there: on GPUs before Hopper, and beside a Grace processor.
  };

  std::string_view family;
  std::string_view size;  // The one with all GPUs and NICs.
  std::size_t nics;       // 0 if it is unknown, here and in the next.
  std::size_t rails;      // Of a GPU.
  int copies;             // Of each device, for NCCL to open more connections.
  float latency_us;       // For NCCL's cost model.
  unsigned traits;

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

// `product` is an instance type or a family, in any letter case. Null unless it is the full size of a known family.
const Instance* find_instance(std::string_view product);

// The same, or else what a smaller size, a later type or an unknown machine with such NICs most likely wants.
Instance describe_instance(std::string_view product, int efa_generation);

// NCCL_BUFFSIZE where a type has `large_buffers`.
inline constexpr std::int64_t kLargeBufferBytes = 8 << 20;

struct NcclDefaults {
  std::vector<std::pair<std::string, std::string>> variables;
  std::vector<std::string> warnings;
};

// Those of the recommended variables that the user has not set. An error if the user's own would corrupt data.
Result<NcclDefaults> nccl_defaults(const Instance& instance, const Lookup& variable);

// The most bytes that a chunk of NVLS or NVLSTree may have.
std::size_t nvls_slot_bytes(const Lookup& variable);

}  // namespace railyard::platform
