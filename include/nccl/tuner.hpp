// NCCL's tuner plugin ABI, versions 1 to 6, for LP64 hosts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "nccl/common.hpp"

namespace nccl {

struct NvlinkDomains;  // Both only ever pass by pointer here.
struct TunerConstants;

// In a table of costs: a pair of algorithm and protocol that NCCL has ruled out.
inline constexpr float kRuledOut = -1;
// How a tuner rules one out. NCCL 2.32 would take a -1 of the tuner's for the lowest cost, and no release takes this.
inline constexpr float kNeverChosen = std::numeric_limits<float>::infinity();

struct TunerV1 {
  const char* name;
  Result (*init)(std::size_t ranks, std::size_t nodes, Logger logger);
  Result (*choose)(int collective, std::size_t bytes, int has_collnet, int has_nvls, int pipelined, int* algorithm,
                   int* protocol, int* channels);
  Result (*destroy)();
};

struct TunerV2 {
  const char* name;
  Result (*init)(std::size_t ranks, std::size_t nodes, Logger logger, void** context);
  Result (*choose)(void* context, int collective, std::size_t bytes, int has_collnet, int has_nvls, int pipelined,
                   int* algorithm, int* protocol, int* channels);
  Result (*destroy)(void* context);
};

// NCCL declares `costs` as float**, but passes a flat array with a row for each algorithm.
struct TunerV3 {
  const char* name;
  decltype(TunerV2::init) init;
  Result (*choose)(void* context, int collective, std::size_t bytes, int pipelined, float* costs, int algorithms,
                   int protocols, int* channels);
  Result (*destroy)(void* context);
};

struct TunerV4 {
  const char* name;
  decltype(TunerV2::init) init;
  Result (*choose)(void* context, int collective, std::size_t bytes, int pipelined, float* costs, int algorithms,
                   int protocols, int is_registered, int* channels);
  Result (*destroy)(void* context);
};

struct TunerV5 {
  const char* name;
  Result (*init)(void** context, std::uint64_t communicator, std::size_t ranks, std::size_t nodes, Logger logger,
                 NvlinkDomains* domains, TunerConstants* constants);
  decltype(TunerV4::choose) choose;
  Result (*destroy)(void* context);
};

struct TunerV6 {
  const char* name;
  decltype(TunerV5::init) init;
  decltype(TunerV4::choose) choose;
  Result (*destroy)(void* context);
  Result (*choose_chunk)(void* context, int collective, std::size_t bytes, int algorithm, int protocol, int channels,
                         std::size_t* chunk_bytes);
};

template <class Table>
inline constexpr bool kHasTunerLayout = offsetof(Table, init) == 8 && offsetof(Table, choose) == 16 &&
                                        offsetof(Table, destroy) == 24;
static_assert(kHasTunerLayout<TunerV1> && kHasTunerLayout<TunerV2> && kHasTunerLayout<TunerV3>);
static_assert(kHasTunerLayout<TunerV4> && kHasTunerLayout<TunerV5> && kHasTunerLayout<TunerV6>);
static_assert(sizeof(TunerV5) == 32 && sizeof(TunerV6) == 40 && offsetof(TunerV6, choose_chunk) == 32);

}  // namespace nccl
