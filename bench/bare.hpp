// The yardstick: fi_writedata in a loop, with no protocol. Nothing tells the writer that a buffer is free again.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ofi/handles.hpp"
#include "support/timing.hpp"

namespace railyard::bench {

// Replaces the bytes with those that the other end passed.
using Swap = std::function<void(std::span<std::byte>)>;

// The same loops as test::TimedLink.
class BareLink {
 public:
  BareLink(const std::string& interface, const Swap& swap, bool leads, std::size_t size);

  void round_trips(std::size_t count);
  void stream(std::size_t count);

 private:
  struct Target {
    std::array<std::byte, 64> name;
    std::uint64_t address;
    std::uint64_t key;
  };

  void write(std::size_t number, std::size_t size);
  void poll();
  void await_arrivals(std::size_t count);
  void await_completions(std::size_t leaving);

  bool leads_;
  std::size_t size_;
  std::size_t slot_;
  std::vector<std::byte> memory_;  // Targets, then sources.
  ofi::Info info_;
  ofi::Owned<fid_fabric> fabric_;
  ofi::Owned<fid_domain> domain_;
  ofi::Owned<fid_mr> region_;
  ofi::Owned<fid_cq> queue_;
  ofi::Owned<fid_av> addresses_;
  ofi::Owned<fid_ep> endpoint_;
  std::array<fi_context2, test::kStreamDepth> contexts_{};
  std::vector<fi_context2*> free_contexts_;
  Target peer_{};
  fi_addr_t destination_ = FI_ADDR_NOTAVAIL;
  std::size_t arrivals_ = 0;
};

}  // namespace railyard::bench
