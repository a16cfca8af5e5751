// The library's side of each verbs object. Every one starts with the struct that its user sees.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "softefa/client.hpp"
#include "softefa/verbs/efadv.hpp"

namespace softefa {

struct Device : ibv_device {
  Gid gid;
};

inline const Gid& gid_of(const ibv_context* context) { return static_cast<Device*>(context->device)->gid; }

struct Handle : ibv_ah {
  std::uint16_t number;
};

// A slot of either ring is free again only once its completion has been polled.
struct QueuePair : ibv_qp_ex {
  Ring<Work>* sends = nullptr;
  Ring<Work>* receives = nullptr;
  std::atomic<std::uint32_t> open_sends{0};
  std::atomic<std::uint32_t> open_receives{0};
  std::uint64_t allowed_verbs = 0;
  Request settings;
  std::vector<Work> batch;  // The device sees none of it before `wr_complete`.
  int batch_error = 0;
};

struct Queue : ibv_cq_ex, QueueExtension {
  Ring<Completion>* ring = nullptr;
  Completion current{};
  std::mutex mutex;
  std::map<Id, QueuePair*> users;
};

int post_receives(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** refused);

// Destroys the device's object, and then ours.
template <class Object>
int destroy(Object* object, Id id) {
  const int error = call({.kind = Request::Kind::destroy, .object = id}).error;
  if (error == 0) delete object;
  return error;
}

}  // namespace softefa
