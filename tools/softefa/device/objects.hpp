// The device's own record of NICs and of all that processes have made on them.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/spinlock.hpp"
#include "softefa/device/gpu_memory.hpp"
#include "softefa/interface.hpp"

namespace softefa {

using Clock = std::chrono::steady_clock;

struct Nic {
  enum class Health : std::uint8_t { good, dead, silent };

  std::string name;
  Gid gid{};
  Health health = Health::good;
  double bytes_per_second = 0;  // 0 for no limit.
  Clock::time_point busy_until;
  unsigned late_writes = 0;
  bool places_twice = false;
  bool has_ghosts = false;
  bool lags = false;
  std::set<Request::Route> refused_routes;

  std::map<std::uint16_t, Id> queue_pairs;  // By number.
  std::size_t queues = 0;
  std::size_t registrations = 0;
};

// Everything belongs to a process, and goes when that does.
struct Owned {
  pid_t process;
  Nic* nic;
};

struct Domain : Owned {
  std::map<Gid, std::pair<std::uint16_t, unsigned>> handles{};  // For each NIC, its number and how many lead to it.
  std::uint16_t next_number = 0;
};

struct Registration : Owned {
  Id domain;
  std::uint64_t address;
  std::uint64_t length;
  std::uint32_t access;
  GpuAllocations gpu{};  // Empty for host memory.
};

struct AddressHandle : Owned {
  Id domain;
  Nic* to;
};

struct CompletionQueue : Owned {
  Ring<Completion>* ring;
  std::size_t turn;  // Among the NIC's. It decides which wire does the work of its queue pairs.
  // For adding to the ring, and for taking the receives that complete in it.
  std::unique_ptr<railyard::Spinlock> lock = std::make_unique<railyard::Spinlock>();
};

struct Endpoint : Owned {
  Id domain;
  Id send_queue;
  Id receive_queue;
  Ring<Work>* sends;
  Ring<Work>* receives;
  std::uint16_t number;
  bool takes_unsolicited;
  bool is_low_latency;
  bool is_enabled = false;
  std::uint32_t queue_key = 0;
  std::uint8_t retries = 0;
  std::size_t turn = 0;  // Its send queue's.
};

struct Limits {
  std::uint64_t locked_bytes = UINT64_MAX;  // For each process.
  std::uint64_t registrations = kRegistrations;
  std::uint64_t endpoints = kQueuePairs;
};

class Objects {
 public:
  Objects(Board& board, const std::vector<std::string>& nic_names);

  Reply serve(pid_t process, const Request& request, int descriptor);
  void forget(pid_t process);

  // Whether the key opens all of the segment in that domain.
  bool allows(Id domain, const Segment& segment, std::uint32_t access) const;

  Board& board;
  std::vector<Nic> nics;  // Each host's in turn.
  Limits limits;
  std::map<Id, Domain> domains;
  std::map<Id, Registration> registrations;
  std::map<Id, AddressHandle> handles;
  std::map<Id, CompletionQueue> queues;
  std::map<Id, Endpoint> endpoints;
  std::uint64_t endpoint_changes = 0;  // How many have come or gone.

 private:
  Reply add_registration(const Domain& domain, const Request& request);
  Reply add_allocation(Registration& registration, const Request& request, int descriptor);
  Reply add_handle(Domain& domain, const Request& request);
  Reply add_queue(pid_t process, const Request& request);
  Reply add_endpoint(const Domain& domain, const Request& request);
  int destroy(pid_t process, Id id);
  Nic* find_nic(const Gid& gid);

  template <class T>
  Ring<T>* make_ring(std::uint32_t capacity);
  template <class T>
  void free_ring(Ring<T>* ring);
  std::uint64_t offset_of(const void* ring) const;

  Id last_id_ = 0;
  std::map<pid_t, std::uint64_t> locked_bytes_;
  std::map<std::pair<pid_t, std::uint64_t>, std::weak_ptr<GpuAllocation>> gpu_allocations_;  // By CUDA's id.
  std::size_t arena_used_;
  std::multimap<std::size_t, void*> free_blocks_;  // By size.
};

}  // namespace softefa
