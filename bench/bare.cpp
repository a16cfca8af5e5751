#include "bare.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <stdexcept>

namespace railyard::bench {
namespace {

using test::kStreamDepth;

void check(long code, const char* call) {
  if (code < 0) throw std::runtime_error(fmt::format("{}: {}", call, ofi::describe_code(code)));
}

ofi::Info find_interface(const std::string& name) {
  const ofi::Info hints(fi_allocinfo());
  hints->caps = FI_RMA;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->cq_data_size = 4;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_info* first = nullptr;
  check(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &first), "fi_getinfo");
  const ofi::Info all(first);
  for (const fi_info* info = first; info != nullptr; info = info->next) {
    if (info->domain_attr->name == name && info->addr_format != FI_SOCKADDR_IN6) return ofi::Info(fi_dupinfo(info));
  }
  throw std::runtime_error("the provider has no domain called " + name);
}

}  // namespace

BareLink::BareLink(const std::string& interface, const Swap& swap, bool leads, std::size_t size)
    : leads_(leads),
      size_(size),
      slot_(std::max(size, test::kSlotBytes)),
      memory_(2 * kStreamDepth * slot_),
      info_(find_interface(interface)) {
  fi_cq_attr queue{};
  queue.format = FI_CQ_FORMAT_DATA;
  fi_av_attr addresses{};
  addresses.type = FI_AV_TABLE;
  check(fi_fabric(info_->fabric_attr, fabric_.out(), nullptr), "fi_fabric");
  check(fi_domain(fabric_.get(), info_.get(), domain_.out(), nullptr), "fi_domain");
  check(fi_mr_reg(domain_.get(), memory_.data(), memory_.size(), FI_WRITE | FI_REMOTE_WRITE, 0, 1, 0, region_.out(),
                  nullptr),
        "fi_mr_reg");
  check(fi_cq_open(domain_.get(), &queue, queue_.out(), nullptr), "fi_cq_open");
  check(fi_av_open(domain_.get(), &addresses, addresses_.out(), nullptr), "fi_av_open");
  check(fi_endpoint(domain_.get(), info_.get(), endpoint_.out(), nullptr), "fi_endpoint");
  check(fi_ep_bind(endpoint_.get(), &addresses_.get()->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(endpoint_.get(), &queue_.get()->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint_.get()), "fi_enable");

  std::size_t name_size = peer_.name.size();
  check(fi_getname(&endpoint_.get()->fid, peer_.name.data(), &name_size), "fi_getname");
  const bool by_address = (info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  peer_.address = by_address ? reinterpret_cast<std::uintptr_t>(memory_.data()) : 0;
  peer_.key = fi_mr_key(region_.get());
  swap(std::as_writable_bytes(std::span(&peer_, 1)));
  check(fi_av_insert(addresses_.get(), peer_.name.data(), 1, &destination_, 0, nullptr) - 1, "fi_av_insert");
  for (fi_context2& context : contexts_) free_contexts_.push_back(&context);
}

void BareLink::write(std::size_t number, std::size_t size) {
  await_completions(kStreamDepth - 1);
  fi_context2* context = free_contexts_.back();
  free_contexts_.pop_back();
  const std::size_t offset = number % kStreamDepth * slot_;
  const auto post = [&] {
    const ssize_t code =
        fi_writedata(endpoint_.get(), &memory_[kStreamDepth * slot_ + offset], size, fi_mr_desc(region_.get()), 0,
                     destination_, peer_.address + offset, peer_.key, context);
    code == -FI_EAGAIN ? poll() : check(code, "fi_writedata");
    return code == 0;
  };
  test::await("a write", std::ref(post));
}

void BareLink::poll() {
  std::array<fi_cq_data_entry, 16> entries;
  const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return;
  check(count, "fi_cq_read");
  test::completed_requests += count;
  for (const fi_cq_data_entry& entry : std::span(entries).first(count)) {
    if ((entry.flags & FI_REMOTE_WRITE) != 0) {
      ++arrivals_;
    } else {
      free_contexts_.push_back(static_cast<fi_context2*>(entry.op_context));
    }
  }
}

void BareLink::await_arrivals(std::size_t count) {
  test::await("an arrival", [this, count] { return arrivals_ >= count || (poll(), arrivals_ >= count); });
  arrivals_ -= count;
}

void BareLink::await_completions(std::size_t leaving) {
  test::await("a completion", [this, wanted = kStreamDepth - leaving] {
    return free_contexts_.size() >= wanted || (poll(), free_contexts_.size() >= wanted);
  });
}

void BareLink::round_trips(std::size_t count) {
  for (; count > 0; --count) {
    if (leads_) write(0, size_);
    await_arrivals(1);
    if (!leads_) write(0, size_);
  }
  await_completions(0);
}

void BareLink::stream(std::size_t count) {
  for (std::size_t number = 0; leads_ && number < count; ++number) write(number, size_);
  await_arrivals(leads_ ? 1 : count);
  if (!leads_) write(0, 1);
  await_completions(0);
}

}  // namespace railyard::bench
