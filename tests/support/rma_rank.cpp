#include "support/rma_rank.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "support/pattern.hpp"

namespace railyard::test {

void RmaWindow::fill(std::size_t offset, std::size_t size, std::uint64_t pattern) const {
  edit(memory, bytes.subspan(offset, size), [&](auto part) { fill_pattern(part, pattern); });
}

bool RmaWindow::holds(std::size_t offset, std::size_t size, std::uint64_t pattern) const {
  bool holds = false;
  inspect(memory, bytes.subspan(offset, size), [&](auto part) { holds = first_mismatch(part, pattern) == size; });
  return holds;
}

bool RmaWindow::is_zero() const {
  bool is_zero = false;
  inspect(memory, bytes, [&](auto all) { is_zero = std::ranges::count(all, std::byte{}) == std::ssize(all); });
  return is_zero;
}

std::uint64_t RmaWindow::word(std::size_t offset) const {
  std::uint64_t value = 0;
  if (memory == Memory::host)
    return __atomic_load_n(reinterpret_cast<std::uint64_t*>(&bytes[offset]), __ATOMIC_ACQUIRE);
  inspect(memory, bytes.subspan(offset, sizeof value),
          [&](auto part) { std::memcpy(&value, part.data(), sizeof value); });
  return value;
}

void RmaWindow::set_word(std::size_t offset, std::uint64_t value) const {
  edit(memory, bytes.subspan(offset, sizeof value), [&](auto part) { std::memcpy(part.data(), &value, sizeof value); });
}

RmaRank::RmaRank(Scope& scope, int device, int abi)
    : rma(Rma::load(abi)), allocations_(std::make_shared<decltype(allocations_)::element_type>()) {
  check(rma->init(), "init");
  scope.defer("finalize", [rma = rma, outlasting_the_windows = allocations_] { return rma->finalize(); });
  check(rma->listen(device, handle), "listen");
  scope.defer("closeColl", [rma = rma] { return rma->close(); });
}

RmaWindow RmaRank::add_window(std::size_t size, Memory memory, std::uint64_t flags) {
  RmaWindow window{memory, {allocations_->emplace_back(allocate(memory, size)).get(), size}};
  edit(memory, window.bytes, [](auto bytes) { std::ranges::fill(bytes, std::byte{}); });
  const int descriptor = memory == Memory::gpu_by_dmabuf ? export_dmabuf(window.bytes) : -1;
  const int type = memory == Memory::host ? nccl::kPointerHost : nccl::kPointerCuda;
  const nccl::Result result = rma->register_window(window.bytes, type, window.handle, flags, descriptor);
  if (descriptor >= 0) close(descriptor);
  check(result, "regMrSym");
  return window;
}

void RmaRank::put(Place from, std::size_t size, Place to, int rank, const std::optional<Signal>& signal) {
  void* request = nullptr;
  check(signal ? rma->iput_signal(0, from, size, to, rank, *signal, request)
               : rma->iput(0, from, size, to, rank, request),
        "iput");
  requests_.push_back(request);
}

void RmaRank::get(Place from, std::size_t size, Place to, int rank) {
  void* request = nullptr;
  check(rma->iget(0, from, size, to, rank, request), "iget");
  requests_.push_back(request);
}

void RmaRank::flush(int rank) {
  void* request = nullptr;
  check(rma->iflush(0, nullptr, rank, request), "iflush");
  requests_.push_back(request);
}

bool RmaRank::step() {
  for (bool done = true; done && !requests_.empty();) {
    check(rma->test(requests_.front(), done), "test");
    if (done) requests_.pop_front();
  }
  check(rma->progress(), "progress");
  return requests_.empty();
}

bool RmaRank::has_error() const {
  bool has_error = false;
  check(rma->query_last_error(has_error), "queryLastError");
  return has_error;
}

}  // namespace railyard::test
