#include "support/rma.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <utility>

#include "base/text.hpp"

namespace railyard::test {
namespace {

template <int V>
class VersionedRma final : public Rma {
  using Code = nccl::Result;

 public:
  VersionedRma(Library library, void* table) : library_(std::move(library)), rma_(*static_cast<nccl::Rma<V>*>(table)) {}

  int abi() const override { return V; }
  Code init() override { return rma_.init(&context_, 1, record_log); }
  Code device_type(int device, int& type) override {
    typename nccl::Rma<V>::Properties properties{};
    const Code result = rma_.get_properties(device, &properties);
    type = properties.device_type;
    return result;
  }
  Code listen(int device, Handle& handle) override { return rma_.listen(context_, device, handle.data(), &listener_); }

  Code connect(std::span<Handle> handles, int rank, int contexts) override {
    std::vector<void*> pointers;
    for (Handle& handle : handles) pointers.push_back(handle.data());
    const int ranks = static_cast<int>(handles.size());
    Code result{};
    if constexpr (V == 12) {
      result = rma_.connect(context_, pointers.data(), ranks, rank, contexts, 0, listener_, &comm_);
    } else {
      result = rma_.connect(context_, pointers.data(), ranks, rank, listener_, &comm_);
    }
    if (result == Code::success) result = rma_.close_listen(std::exchange(listener_, nullptr));
    return result == Code::success ? create_contexts(contexts) : result;
  }

  Code register_window(std::span<std::byte> bytes, int type, void*& window, std::uint64_t flags,
                       int descriptor) override {
    const auto call = [&](auto... gpus_name) {
      return descriptor < 0
                 ? rma_.register_window(comm_, bytes.data(), bytes.size(), type, flags, &window, gpus_name...)
                 : rma_.register_dmabuf(comm_, bytes.data(), bytes.size(), type, 0, descriptor, flags, &window,
                                        gpus_name...);
    };
    [[maybe_unused]] void* name = nullptr;
    if constexpr (V >= 14) return call();
    if constexpr (V < 14) return call(&name);
  }

  Code iput(int context, Place from, std::size_t size, Place to, int rank, void*& request) override {
    return post(rma_.iput, context, request, from.offset, from.window, size, to.offset, to.window, rank);
  }
  Code iput_signal(int context, Place from, std::size_t size, Place to, int rank, const Signal& signal,
                   void*& request) override {
    const auto call = [&](auto... is_strong) {
      return post(rma_.iput_signal, context, request, from.offset, from.window, size, to.offset, to.window, rank,
                  signal.place.offset, signal.place.window, signal.value, signal.operation, is_strong...);
    };
    if constexpr (V >= 14) return call(signal.is_strong);
    if constexpr (V < 14) return call();
  }
  Code iget(int context, Place from, std::size_t size, Place to, int rank, void*& request) override {
    if constexpr (V >= 13)
      return post(rma_.iget, context, request, from.offset, from.window, size, to.offset, to.window, rank);
    throw std::logic_error("a get needs version 13");
  }
  Code iflush(int context, void* window, int rank, void*& request) override {
    if constexpr (V >= 13) return rma_.iflush(contexts_, context, window, rank, &request);
    throw std::logic_error("a flush needs version 13");
  }

  Code test(void* request, bool& done) override {
    int flag = 0;
    const Code result = rma_.test(comm_, request, &flag);
    done = flag != 0;
    completed_requests += done ? 1 : 0;
    return result;
  }
  Code progress() override { return rma_.progress(contexts_); }
  Code query_last_error(bool& has_error) override {
    return rma_.query_last_error == nullptr ? Code::success : rma_.query_last_error(contexts_, &has_error);
  }
  Code deregister_window(void* window) override { return rma_.deregister_window(comm_, window); }

  Code close() override {
    if (comm_ == nullptr) return listener_ == nullptr ? Code::success : rma_.close_listen(listener_);
    const Code destroyed = V >= 13 ? rma_.destroy_context(contexts_) : Code::success;
    return destroyed == Code::success ? rma_.close_comm(std::exchange(comm_, nullptr)) : destroyed;
  }
  Code finalize() override { return rma_.finalize(context_); }

 private:
  // Before version 13 NCCL's proxy does not ask for contexts, and names the comm instead.
  Code create_contexts(int count) {
    contexts_ = comm_;
    [[maybe_unused]] nccl::RmaConfig config{count, -1, 1};
    [[maybe_unused]] nccl::GinConfig older{0, 0, count, 0, -1};
    [[maybe_unused]] nccl::DeviceHandle* none = nullptr;
    if constexpr (V >= 14) return rma_.create_context(comm_, &config, &contexts_);
    if constexpr (V == 13) return rma_.create_context(comm_, &older, &contexts_, &none);
    return Code::success;
  }

  template <class Function, class... Arguments>
  Code post(Function function, int context, void*& request, Arguments... arguments) {
    if constexpr (V >= 15) return function(contexts_, context, arguments..., 0, &request);
    if constexpr (V == 13 || V == 14) return function(contexts_, context, arguments..., &request);
    if constexpr (V == 12) return function(comm_, arguments..., context, &request);
    if constexpr (V == 11) return function(comm_, arguments..., &request);
  }

  Library library_;
  const nccl::Rma<V>& rma_;
  void* context_ = nullptr;
  void* listener_ = nullptr;
  void* comm_ = nullptr;
  void* contexts_ = nullptr;
};

template <int V>
std::unique_ptr<Rma> find_rma_table(Library library, int wanted) {
  const std::string name = fmt::format("nccl{}Plugin_v{}", V >= 14 ? "Rma" : "Gin", V);
  void* table = wanted == 0 || wanted == V ? dlsym(library.get(), name.c_str()) : nullptr;
  if (table != nullptr) return std::make_unique<VersionedRma<V>>(std::move(library), table);
  if constexpr (V > kOldestRmaAbi) return find_rma_table<V - 1>(std::move(library), wanted);
  throw std::runtime_error("the plugin has no such table for one-sided operations");
}

}  // namespace

std::unique_ptr<Rma> Rma::load(int abi) { return find_rma_table<kNewestRmaAbi>(open_plugin(), abi); }

}  // namespace railyard::test
