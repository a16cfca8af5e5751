// Any NCCL tuner plugin, asked as NCCL asks it through any of its ABI versions.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "nccl/tuner.hpp"

namespace railyard::test {

inline constexpr int kAlgorithms = 7;
inline constexpr int kProtocols = 3;
using CostTable = std::array<float, std::size_t{kAlgorithms} * kProtocols>;

struct TunerQuery {
  int collective;
  std::size_t bytes;
  int pipelined = 1;
  bool is_registered = false;
};

struct TunerAnswer {
  nccl::Result result;
  int cell;  // The one that NCCL would now use. Before version 3 that is -1 unless the tuner chose.
  int channels;

  bool operator==(const TunerAnswer&) const = default;
};

// The first of the lowest costs that are not ruled out, or -1.
int lowest_cell(const CostTable& table);

// One context. `plugin` is a path, and empty takes NCCL_NET_PLUGIN.
class Tuner {
 public:
  Tuner(int abi, std::size_t nodes, std::size_t ranks, nccl::Logger logger, std::string plugin = "");
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner();

  // Only the call itself.
  nccl::Result call(const TunerQuery& query, CostTable& table, int& algorithm, int& protocol, int& channels) const;
  TunerAnswer ask(const TunerQuery& query, CostTable& table) const;
  // `query` has the bytes of one channel, and `bytes` is NCCL's own chunk.
  std::size_t chunk(const TunerQuery& query, int cell, std::size_t bytes) const;

  nccl::Result started = nccl::Result::internal_error;

 private:
  template <class Table>
  const Table& as() const {
    return *static_cast<const Table*>(table_);
  }

  int abi_;
  std::unique_ptr<void, int (*)(void*)> library_;
  const void* table_ = nullptr;
  void* context_ = nullptr;
};

}  // namespace railyard::test
