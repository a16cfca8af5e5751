#include "support/tuner.hpp"

#include <dlfcn.h>

#include <cfloat>
#include <stdexcept>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace railyard::test {

int lowest_cell(const CostTable& table) {
  int lowest = -1;
  for (int cell = 0; cell < std::ssize(table); ++cell) {
    if (table[cell] >= 0 && table[cell] < FLT_MAX && (lowest < 0 || table[cell] < table[lowest])) lowest = cell;
  }
  return lowest;
}

Tuner::Tuner(int abi, std::size_t nodes, std::size_t ranks, nccl::Logger logger, std::string plugin)
    : abi_(abi), library_(nullptr, dlclose) {
  if (plugin.empty()) plugin = environment::get("NCCL_NET_PLUGIN").value_or("libnccl-tuner.so");
  library_.reset(dlopen(plugin.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (library_) table_ = dlsym(library_.get(), fmt::format("ncclTunerPlugin_v{}", abi).c_str());
  if (table_ == nullptr) throw std::runtime_error(dlerror());
  started = abi == 1  ? as<nccl::TunerV1>().init(ranks, nodes, logger)
            : abi < 5 ? as<nccl::TunerV2>().init(ranks, nodes, logger, &context_)
                      : as<nccl::TunerV5>().init(&context_, 1, ranks, nodes, logger, nullptr, nullptr);
}

Tuner::~Tuner() {
  if (started == nccl::Result::success)
    abi_ == 1 ? as<nccl::TunerV1>().destroy() : as<nccl::TunerV2>().destroy(context_);
}

nccl::Result Tuner::call(const TunerQuery& query, CostTable& table, int& algorithm, int& protocol,
                         int& channels) const {
  constexpr int kNvlsTreeSimple = 5 * kProtocols + 2;
  const auto [collective, bytes, pipelined, is_registered] = query;
  const int has_nvls = table[kNvlsTreeSimple] >= 0 ? 1 : 0;
  switch (abi_) {
    case 1:
      return as<nccl::TunerV1>().choose(collective, bytes, 0, has_nvls, pipelined, &algorithm, &protocol, &channels);
    case 2:
      return as<nccl::TunerV2>().choose(context_, collective, bytes, 0, has_nvls, pipelined, &algorithm, &protocol,
                                        &channels);
    case 3:
      return as<nccl::TunerV3>().choose(context_, collective, bytes, pipelined, table.data(), kAlgorithms, kProtocols,
                                        &channels);
    default:
      return as<nccl::TunerV4>().choose(context_, collective, bytes, pipelined, table.data(), kAlgorithms, kProtocols,
                                        is_registered ? 1 : 0, &channels);
  }
}

TunerAnswer Tuner::ask(const TunerQuery& query, CostTable& table) const {
  int algorithm = -1;
  int protocol = -1;
  int channels = 0;
  const nccl::Result result = call(query, table, algorithm, protocol, channels);
  return {result, abi_ >= 3 ? lowest_cell(table) : algorithm < 0 ? -1 : algorithm * kProtocols + protocol, channels};
}

std::size_t Tuner::chunk(const TunerQuery& query, int cell, std::size_t bytes) const {
  const nccl::Result result = as<nccl::TunerV6>().choose_chunk(context_, query.collective, query.bytes,
                                                               cell / kProtocols, cell % kProtocols, 1, &bytes);
  if (result != nccl::Result::success) throw std::runtime_error("the chunk callback failed");
  return bytes;
}

}  // namespace railyard::test
