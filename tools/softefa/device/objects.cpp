#include "softefa/device/objects.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>

#include "softefa/device/memory.hpp"

namespace softefa {
namespace {

constexpr std::size_t kBlock = 64 << 10;  // A multiple of any size of page.

std::size_t whole_blocks(std::size_t bytes) { return (bytes + kBlock - 1) / kBlock * kBlock; }

template <class T>
T* owned_by(pid_t process, std::map<Id, T>& all, Id id) {
  const auto found = all.find(id);
  return found != all.end() && found->second.process == process ? &found->second : nullptr;
}

template <class T, class Predicate>
bool has_one(const std::map<Id, T>& all, Predicate holds) {
  return std::ranges::any_of(all, [&](const auto& entry) { return holds(entry.second); });
}

}  // namespace

Objects::Objects(Board& board, const std::vector<std::string>& nic_names)
    : board(board), nics(kHosts * nic_names.size()), arena_used_(whole_blocks(sizeof board)) {
  board.nic_count = static_cast<unsigned>(nic_names.size());
  for (unsigned number = 0; number < nics.size(); ++number) {
    const unsigned own = number % board.nic_count;
    nics[number].name = nic_names[own];
    nics[number].gid = gid_of(number / board.nic_count, own);
    nic_names[own].copy(board.nic_names.at(own).data(), board.nic_names[own].size() - 1);
  }
}

Reply Objects::serve(pid_t process, const Request& request, int descriptor) {
  using Kind = Request::Kind;
  if (request.kind == Kind::destroy) return {.error = destroy(process, request.object)};
  if (request.kind == Kind::queue) return add_queue(process, request);
  if (Nic* nic = find_nic(request.gid); request.kind == Kind::domain && nic != nullptr) {
    return {.object = domains.emplace(++last_id_, Domain{{process, nic}}).first->first};
  }
  if (Endpoint* endpoint = owned_by(process, endpoints, request.object);
      request.kind == Kind::enable && endpoint != nullptr) {
    endpoint->is_enabled = true;
    endpoint->queue_key = request.queue_key;
    endpoint->retries = request.retries;
    return {};
  }
  if (Registration* registration = owned_by(process, registrations, request.object);
      request.kind == Kind::allocation && registration != nullptr) {
    return add_allocation(*registration, request, descriptor);
  }
  Domain* domain = owned_by(process, domains, request.object);
  if (domain != nullptr && request.kind == Kind::registration) return add_registration(*domain, request);
  if (domain != nullptr && request.kind == Kind::handle) return add_handle(*domain, request);
  if (domain != nullptr && request.kind == Kind::queue_pair) return add_endpoint(*domain, request);
  return {.error = EINVAL};
}

Reply Objects::add_registration(const Domain& domain, const Request& request) {
  if (request.length == 0) return {.error = EINVAL};
  if (((request.access & Request::remote_write) != 0 && (board.abilities & writes) == 0) ||
      ((request.access & Request::remote_read) != 0 && (board.abilities & reads) == 0)) {
    return {.error = EOPNOTSUPP};
  }
  std::uint64_t& locked = locked_bytes_[domain.process];
  if (request.length > limits.locked_bytes - std::min(locked, limits.locked_bytes) ||
      domain.nic->registrations >= limits.registrations) {
    return {.error = ENOMEM};
  }
  if (domain.nic->refused_routes.contains(request.route))
    return {.error = request.route == Request::Route::dmabuf ? EOPNOTSUPP : EFAULT};
  if (request.route == Request::Route::host && !is_mapped(domain.process, request.address, request.length))
    return {.error = EFAULT};
  locked += request.length;
  ++domain.nic->registrations;
  registrations.emplace(++last_id_,
                        Registration{domain, request.object, request.address, request.length, request.access});
  return {.object = last_id_};
}

Reply Objects::add_allocation(Registration& registration, const Request& request, int descriptor) try {
  std::erase_if(gpu_allocations_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<GpuAllocation>& known = gpu_allocations_[{registration.process, request.buffer_id}];
  known = registration.gpu.emplace_back(known.expired() ? std::make_shared<GpuAllocation>(request, descriptor)
                                                        : known.lock());
  return {};
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "softefa: cannot map GPU memory of process %d: %s\n", registration.process, error.what());
  return {.error = EFAULT};
}

Reply Objects::add_handle(Domain& domain, const Request& request) {
  Nic* to = find_nic(request.gid);
  if (to == nullptr) return {.error = EINVAL};
  auto& [number, count] = domain.handles[request.gid];
  if (count++ == 0) number = domain.next_number++ % kNoHandle;
  handles.emplace(++last_id_, AddressHandle{domain, request.object, to});
  return {.object = last_id_, .number = number};
}

Reply Objects::add_queue(pid_t process, const Request& request) {
  Nic* nic = find_nic(request.gid);
  if (nic == nullptr || request.depth == 0 || request.depth > kCompletionDepth) return {.error = EINVAL};
  Ring<Completion>* ring = nic->queues < kCompletionQueues ? make_ring<Completion>(request.depth) : nullptr;
  if (ring == nullptr) return {.error = ENOMEM};
  queues.emplace(++last_id_, CompletionQueue{{process, nic}, ring, nic->queues++});
  return {.object = last_id_, .ring = offset_of(ring)};
}

Reply Objects::add_endpoint(const Domain& domain, const Request& request) {
  for (const Id id : {request.send_queue, request.receive_queue}) {
    const CompletionQueue* queue = owned_by(domain.process, queues, id);
    if (queue == nullptr || queue->nic != domain.nic) return {.error = EINVAL};
  }
  if (request.depth > kSendDepth || request.receive_depth > kReceiveDepth) return {.error = EINVAL};
  if (request.takes_unsolicited && (board.abilities & takes_unsolicited) == 0) return {.error = EOPNOTSUPP};
  auto& numbers = domain.nic->queue_pairs;
  if (numbers.size() >= std::min<std::uint64_t>(limits.endpoints, kQueuePairs)) return {.error = ENOMEM};
  Ring<Work>* sends = make_ring<Work>(std::bit_ceil(request.depth));
  Ring<Work>* receives = make_ring<Work>(std::bit_ceil(request.receive_depth));
  if (sends == nullptr || receives == nullptr) return {.error = ENOMEM};

  std::uint16_t number = 0;
  while (numbers.contains(number)) ++number;
  numbers[number] = ++last_id_;
  endpoints.emplace(last_id_, Endpoint{domain, request.object, request.send_queue, request.receive_queue, sends,
                                       receives, number, request.takes_unsolicited, request.is_low_latency});
  ++endpoint_changes;
  endpoints.at(last_id_).turn = queues.at(request.send_queue).turn;
  return {.object = last_id_, .number = number, .ring = offset_of(sends), .receive_ring = offset_of(receives)};
}

int Objects::destroy(pid_t process, Id id) {
  const auto is_in_it = [&](const auto& object) { return object.domain == id; };
  if (const Registration* registration = owned_by(process, registrations, id)) {
    locked_bytes_[process] -= registration->length;
    --registration->nic->registrations;
    registrations.erase(id);
  } else if (const AddressHandle* handle = owned_by(process, handles, id)) {
    auto& known = domains.at(handle->domain).handles;
    if (--known[handle->to->gid].second == 0) known.erase(handle->to->gid);
    handles.erase(id);
  } else if (const Endpoint* endpoint = owned_by(process, endpoints, id)) {
    endpoint->nic->queue_pairs.erase(endpoint->number);
    free_ring(endpoint->sends);
    free_ring(endpoint->receives);
    endpoints.erase(id);
    ++endpoint_changes;
  } else if (const CompletionQueue* queue = owned_by(process, queues, id)) {
    if (has_one(endpoints, [&](const Endpoint& one) { return one.send_queue == id || one.receive_queue == id; }))
      return EBUSY;
    --queue->nic->queues;
    free_ring(queue->ring);
    queues.erase(id);
  } else if (owned_by(process, domains, id) != nullptr) {
    if (has_one(registrations, is_in_it) || has_one(handles, is_in_it) || has_one(endpoints, is_in_it)) return EBUSY;
    domains.erase(id);
  } else {
    return EINVAL;
  }
  return 0;
}

void Objects::forget(pid_t process) {
  const auto destroy_all = [&](const auto& all) {
    for (auto entry = all.begin(); entry != all.end();) {
      const auto& [id, object] = *entry++;
      if (object.process == process) destroy(process, id);
    }
  };
  destroy_all(endpoints);
  destroy_all(queues);
  destroy_all(handles);
  destroy_all(registrations);
  destroy_all(domains);
  locked_bytes_.erase(process);
}

bool Objects::allows(Id domain, const Segment& segment, std::uint32_t access) const {
  if (segment.length == 0) return true;
  const auto found = registrations.find(segment.key);
  if (found == registrations.end()) return false;
  const Registration& region = found->second;
  const std::uint64_t offset = segment.address - region.address;
  return region.domain == domain && (region.access & access) == access && offset <= region.length &&
         segment.length <= region.length - offset;
}

Nic* Objects::find_nic(const Gid& gid) {
  const auto found = std::ranges::find(nics, gid, &Nic::gid);
  return found == nics.end() ? nullptr : &*found;
}

template <class T>
Ring<T>* Objects::make_ring(std::uint32_t capacity) {
  const std::size_t bytes = whole_blocks(Ring<T>::bytes_for(capacity));
  void* memory = reinterpret_cast<std::byte*>(&board) + arena_used_;
  if (const auto block = free_blocks_.extract(bytes)) {
    memory = block.mapped();
  } else if (bytes <= kArenaBytes - arena_used_) {
    arena_used_ += bytes;
  } else {
    return nullptr;
  }
  return new (memory)
      Ring<T>{0, 0, capacity, board.rings_carry_packets ? sizeof(T) : offsetof(T, bytes) + kInlineBytes};
}

template <class T>
void Objects::free_ring(Ring<T>* ring) {
  const std::size_t bytes = whole_blocks(Ring<T>::bytes_for(ring->capacity));
  madvise(ring, bytes, MADV_REMOVE);
  free_blocks_.emplace(bytes, ring);
}

std::uint64_t Objects::offset_of(const void* ring) const {
  return static_cast<const std::byte*>(ring) - reinterpret_cast<const std::byte*>(&board);
}

}  // namespace softefa
