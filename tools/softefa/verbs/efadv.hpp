// The parts of rdma-core's EFA interface that libfabric uses. They are declared here because older headers lack some.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace softefa {

struct DeviceAttributes {
  std::uint64_t mask;
  std::uint32_t send_depth;
  std::uint32_t receive_depth;
  std::uint16_t send_segments;
  std::uint16_t receive_segments;
  std::uint16_t inline_bytes;
  std::uint16_t wide_inline_bytes;
  std::uint32_t abilities;
  std::uint32_t rdma_bytes;
};

struct HandleAttributes {
  std::uint64_t mask;
  std::uint16_t number;
};

struct QueuePairAttributes {
  static constexpr std::uint16_t kTakesUnsolicited = 1;
  static constexpr std::uint8_t kLowLatency = 8;

  std::uint64_t mask;
  std::uint32_t type;
  std::uint16_t flags;
  std::uint8_t service_level;
};

struct QueueExtension {
  std::uint64_t mask;
  int (*read_source)(QueueExtension*, ibv_gid*);
  bool (*is_unsolicited)(QueueExtension*);
};

}  // namespace softefa

extern "C" {
int efadv_query_device(ibv_context* context, softefa::DeviceAttributes* out, std::uint32_t size);
int efadv_query_ah(ibv_ah* handle, softefa::HandleAttributes* out, std::uint32_t size);
ibv_cq_ex* efadv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes, void* own, std::uint32_t size);
softefa::QueueExtension* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* queue);
ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes, softefa::QueuePairAttributes* efa,
                           std::uint32_t size);
}
