// Lets a libfabric that was built without CUDA take GPU memory. On efa-direct it only hands addresses to the NIC, so
// it needs to know nothing of them. This checks what a real one would rely on, and then hides it.
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>

#include <cstring>
#include <utility>

#include "softefa/cuda.hpp"

namespace softefa {
namespace {

template <class Function>
Function* libfabrics(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libfabric.so.1", RTLD_NOW), name));
}

// Points `table` at a copy in which one function is `ours`. efa-direct has one table of each kind, and a later
// release's may be longer than these headers know.
template <class Table, class Function>
void replace(Table*& table, Function Table::*member, Function ours, Function& real) {
  struct Copy : Table {
    std::array<void*, 16> later;
  };
  static Copy copy = [&] {
    Copy made{};
    std::memcpy(static_cast<void*>(&made), table, table->size);
    real = std::exchange(made.*member, ours);
    return made;
  }();
  table = &copy;
}

decltype(fi_ops_mr::regattr) real_register = nullptr;
decltype(fi_ops_fabric::domain) real_open_domain = nullptr;

int register_memory(fid* domain, const fi_mr_attr* given, std::uint64_t flags, fid_mr** out) {
  if (given->iface == FI_HMEM_SYSTEM) return real_register(domain, given, flags, out);
  if (given->iface != FI_HMEM_CUDA || given->device.cuda != 0) return -FI_EINVAL;
  struct {
    fi_mr_attr known;
    std::array<std::uint64_t, 8> later;
  } plain{*given, {}};
  plain.known.iface = FI_HMEM_SYSTEM;
  return real_register(domain, &plain.known, flags, out);
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context) {
  const int code = real_open_domain(fabric, info, out, context);
  if (code != 0) return code;
  replace((*out)->mr, &fi_ops_mr::regattr, register_memory, real_register);
  return 0;
}

bool is_direct(const fi_fabric_attr* attributes) {
  return attributes != nullptr && attributes->name != nullptr && std::strcmp(attributes->name, "efa-direct") == 0;
}

}  // namespace
}  // namespace softefa

using namespace softefa;

int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags, const fi_info* hints,
               fi_info** info) {
  const auto real = libfabrics(fi_getinfo, "fi_getinfo");
  if (hints == nullptr || (hints->caps & FI_HMEM) == 0 || hints->fabric_attr == nullptr ||
      (hints->fabric_attr->name != nullptr && !is_direct(hints->fabric_attr)))
    return real(version, node, service, flags, hints, info);
  if ((hints->domain_attr->mr_mode & FI_MR_HMEM) == 0) return -FI_ENODATA;
  fi_info plain = *hints;
  plain.caps &= ~FI_HMEM;
  fi_fabric_attr fabric = *hints->fabric_attr;
  fabric.name = const_cast<char*>("efa-direct");
  plain.fabric_attr = &fabric;
  return real(version, node, service, flags, &plain, info);
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  const int code = libfabrics(fi_fabric, "fi_fabric")(attr, fabric, context);
  if (code != 0 || !is_direct(attr)) return code;
  replace((*fabric)->ops, &fi_ops_fabric::domain, open_domain, real_open_domain);
  return 0;
}
