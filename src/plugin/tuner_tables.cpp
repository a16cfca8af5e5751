// The tuner tables that NCCL looks up, one for each ABI version. They only adapt arguments.
#include <cstdio>

#include "plugin/tuning.hpp"

namespace railyard::plugin {
namespace {

using Code = nccl::Result;

constexpr const char* kName = "Railyard";

TunerContext* as_tuner(void* context) { return static_cast<TunerContext*>(context); }

Code open_tuner(std::size_t ranks, std::size_t nodes, nccl::Logger logger, void** context) noexcept try {
  if (context == nullptr) return Code::invalid_argument;
  *context = nullptr;
  *context = TunerContext::open({nodes, ranks}, logger).release();
  return *context != nullptr ? Code::success : Code::invalid_usage;
} catch (const std::exception& exception) {
  std::fprintf(stderr, "railyard: the tuner cannot start: %s\n", exception.what());
  return Code::system_error;
}

Code init_v5(void** context, std::uint64_t, std::size_t ranks, std::size_t nodes, nccl::Logger logger,
             nccl::NvlinkDomains*, nccl::TunerConstants*) {
  return open_tuner(ranks, nodes, logger, context);
}

Code destroy(void* context) {
  delete as_tuner(context);
  return Code::success;
}

Code choose_v2(void* context, int collective, std::size_t bytes, int, int has_nvls, int pipelined, int* algorithm,
               int* protocol, int* channels) {
  if (context != nullptr)
    as_tuner(context)->choose(collective, bytes, pipelined, has_nvls != 0, algorithm, protocol, channels);
  return Code::success;
}

Code choose_v3(void* context, int collective, std::size_t bytes, int pipelined, float* costs, int algorithms,
               int protocols, int* channels) {
  if (context != nullptr)
    as_tuner(context)->choose(collective, bytes, pipelined, costs, algorithms, protocols, channels);
  return Code::success;
}

// Whether the buffers are registered differs between ranks, so it must not count.
Code choose_v4(void* context, int collective, std::size_t bytes, int pipelined, float* costs, int algorithms,
               int protocols, int /*is_registered*/, int* channels) {
  return choose_v3(context, collective, bytes, pipelined, costs, algorithms, protocols, channels);
}

Code choose_chunk(void* context, int collective, std::size_t bytes, int algorithm, int protocol, int,
                  std::size_t* chunk_bytes) {
  if (context != nullptr) as_tuner(context)->choose_chunk(collective, bytes, algorithm, protocol, chunk_bytes);
  return Code::success;
}

// A query of version 1 does not say which communicator asks, and ranks may belong to different ones. Any answer that
// depends on the job could then differ between the ranks of one communicator, which would hang.
Code init_v1(std::size_t ranks, std::size_t nodes, nccl::Logger logger) {
  void* context = nullptr;
  const Code result = open_tuner(ranks, nodes, logger, &context);
  destroy(context);
  if (result == Code::success && logger != nullptr) {
    logger(nccl::LogLevel::info, nccl::kLogInit | nccl::kLogTuning, __FILE__, __LINE__,
           "TUNER/Railyard: every choice is left to NCCL, which before 2.21 does not say which communicator asks");
  }
  return result;
}

Code choose_v1(int, std::size_t, int, int, int, int*, int*, int*) { return Code::success; }

Code destroy_v1() { return Code::success; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL chooses these names.
#pragma GCC visibility push(default)
extern "C" {
constinit nccl::TunerV1 ncclTunerPlugin_v1{kName, init_v1, choose_v1, destroy_v1};
constinit nccl::TunerV2 ncclTunerPlugin_v2{kName, open_tuner, choose_v2, destroy};
constinit nccl::TunerV3 ncclTunerPlugin_v3{kName, open_tuner, choose_v3, destroy};
constinit nccl::TunerV4 ncclTunerPlugin_v4{kName, open_tuner, choose_v4, destroy};
constinit nccl::TunerV5 ncclTunerPlugin_v5{kName, init_v5, choose_v4, destroy};
constinit nccl::TunerV6 ncclTunerPlugin_v6{kName, init_v5, choose_v4, destroy, choose_chunk};
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace railyard::plugin
