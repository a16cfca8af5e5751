#include "ofi/endpoint.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>

namespace railyard::ofi {
namespace {

// An address as libfabric takes it: ours, and zeros up to whatever length the provider reads.
using FullAddress = std::array<std::byte, 128>;

FullAddress widen(const wire::Address& address) {
  FullAddress full{};
  std::ranges::copy(address, full.begin());
  return full;
}

}  // namespace

Status Endpoint::open(const Domain& domain, std::size_t queue_size) {
  domain_ = &domain;
  fi_cq_attr queue{};
  queue.size = queue_size;
  queue.format = FI_CQ_FORMAT_DATA;
  queue.wait_obj = FI_WAIT_NONE;
  if (const int code = fi_cq_open(domain.get(), &queue, queue_.out(), nullptr); code != 0) {
    return domain.failure(concat("open a completion queue of ", queue_size, " (OFI_NCCL_CQ_SIZE)"), code);
  }

  fi_av_attr addresses{};
  addresses.type = FI_AV_TABLE;
  FullAddress name{};
  std::size_t name_size = name.size();
  int code = fi_av_open(domain.get(), &addresses, addresses_.out(), nullptr);
  if (code == 0) code = fi_endpoint(domain.get(), domain.info(), endpoint_.out(), nullptr);
  if (code == 0) code = fi_ep_bind(get(), &addresses_.get()->fid, 0);
  if (code == 0) code = fi_ep_bind(get(), &queue_.get()->fid, FI_TRANSMIT | FI_RECV);
  if (code == 0) code = fi_enable(get());
  if (code == 0) code = fi_getname(&get()->fid, name.data(), &name_size);
  if (code != 0) return domain.failure("open an endpoint", code);

  std::copy_n(name.begin(), address_.size(), address_.begin());
  if (widen(address_) != name) {
    return make_error(Fault::usage, "the provider's addresses have ", name_size, " bytes, and at most ",
                      address_.size(), " are supported. Use FI_PROVIDER=efa or tcp");
  }
  return {};
}

Status Endpoint::close() {
  Status status = close_endpoint();
  status.also(addresses_.close("an address vector"));
  status.also(queue_.close("a completion queue"));
  return status;
}

std::string Endpoint::describe(const wire::Address& address) const {
  std::array<char, 128> text{};
  std::size_t size = text.size() - 1;
  fi_av_straddr(addresses_.get(), widen(address).data(), text.data(), &size);
  return printable(text.data());
}

Result<proto::Destination> Endpoint::insert(const wire::Address& address) {
  auto entry = inserted_.find(address);
  if (entry == inserted_.end()) {
    fi_addr_t destination = FI_ADDR_NOTAVAIL;
    const int count = fi_av_insert(addresses_.get(), widen(address).data(), 1, &destination, 0, nullptr);
    if (count != 1)
      return domain_->failure("use the peer's address " + describe(address), count < 0 ? count : -FI_EINVAL);
    entry = inserted_.emplace(address, Inserted{destination, 0}).first;
  }
  ++entry->second.references;
  return entry->second.destination;
}

Status Endpoint::remove(const wire::Address& address) {
  if (--inserted_.at(address).references > 0) return {};
  fi_addr_t destination = inserted_.extract(address).mapped().destination;
  const int code = fi_av_remove(addresses_.get(), &destination, 1, 0);
  if (code != 0) return domain_->failure("release the address " + describe(address), code);
  return {};
}

Result<Failure> Endpoint::read_error(long code) const {
  // A later library may fill fields that these headers lack.
  struct {
    fi_cq_err_entry entry;
    std::array<std::uint64_t, 8> spare;
  } error{};
  if (code == -FI_EAVAIL) code = fi_cq_readerr(queue(), &error.entry, 0);
  if (code == -FI_EAGAIN) return Failure{nullptr, ""};
  if (code < 0) return domain_->failure("read completions", code);
  return Failure{(error.entry.flags & FI_REMOTE_WRITE) != 0 ? nullptr : error.entry.op_context,
                 concat(describe_code(error.entry.err), " (provider error ", error.entry.prov_errno, ")")};
}

}  // namespace railyard::ofi
