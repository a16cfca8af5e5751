// The tuner tables that NCCL looks up, one for each ABI version. They only adapt arguments.
#include <cstdio>
#include <mutex>
#include <utility>

#include "plugin/tuning.hpp"

namespace railyard::plugin {
namespace {

using Code = nccl::Result;

constexpr const char* kName = "Railyard";

const TunerContext* as_tuner(void* context) { return static_cast<const TunerContext*>(context); }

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

// Version 1 has no context, so a query does not say which communicator asks. One context serves them all while they
// have one size. From the first that differs until the last has gone, every choice is left to NCCL.
struct Shared {
  std::mutex mutex;
  std::unique_ptr<TunerContext> context;
  std::size_t communicators = 0;
};

Shared& shared() {
  static Shared& one = *new Shared;  // NCCL's threads can outlive the destructors of static objects.
  return one;
}

Code init_v1(std::size_t ranks, std::size_t nodes, nccl::Logger logger) {
  void* opened = nullptr;
  if (const Code result = open_tuner(ranks, nodes, logger, &opened); result != Code::success) return result;
  std::unique_ptr<TunerContext> context(static_cast<TunerContext*>(opened));
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  if (all.communicators++ == 0) {
    all.context = std::move(context);
  } else if (all.context && all.context->job() != context->job()) {
    std::exchange(all.context, nullptr)->warn_of_mixed_sizes();
  }
  return Code::success;
}

Code choose_v1(int collective, std::size_t bytes, int has_collnet, int has_nvls, int pipelined, int* algorithm,
               int* protocol, int* channels) {
  const std::lock_guard lock(shared().mutex);
  return choose_v2(shared().context.get(), collective, bytes, has_collnet, has_nvls, pipelined, algorithm, protocol,
                   channels);
}

Code destroy_v1() {
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  if (all.communicators > 0 && --all.communicators == 0) all.context.reset();
  return Code::success;
}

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
