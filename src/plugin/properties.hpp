// A device's properties, in the form of each ABI version.
#pragma once

#include "plugin/net_calls.hpp"

namespace railyard::plugin {

template <int V>
nccl::Result get_properties(int device, nccl::NetProperties<V>* out) {
  DeviceProperties found{};
  if (const nccl::Result result = describe_device(device, &found); result != nccl::Result::success) return result;
  *out = {};
  out->name = found.plan->name.c_str();
  out->pci_path = found.plan->pci_path.empty() ? nullptr : found.plan->pci_path.c_str();
  out->guid = found.plan->guid;
  out->pointer_support = found.pointer_kinds;
  out->speed_mbps = found.plan->speed_mbps;
  out->port = 1;
  out->latency_us = found.latency_us;
  out->max_comms = 1 << 16;
  out->max_receives = transport::kMaxGroup;
  if constexpr (V >= 7) out->device_type = nccl::kDeviceTypeHost;
  // A registration serves one communicator. Told otherwise, NCCL 2.20 to 2.23 register a part of it in each operation.
  if constexpr (V >= 8) out->registration_is_global = 0;
  if constexpr (V >= 9) {
    out->virtual_device = {1, {device}};
    out->max_p2p_bytes = out->max_collective_bytes = wire::kMaxMessageBytes;
  }
  if constexpr (V >= 11) out->max_multi_request = 1;
  if constexpr (V >= 12) out->rail_id = out->plane_id = nccl::kUndefinedId;
  return nccl::Result::success;
}

}  // namespace railyard::plugin
