#include "ofi/efa.hpp"

#include "base/environment.hpp"

namespace railyard::ofi::efa {
namespace {

// These are enumerators that older headers lack.
constexpr int kCudaPermitted = 10;
constexpr int kSharedMemoryPermitted = 11;
constexpr int kFirstOwnOption = -(0xefa << 16);
constexpr int kEmulatesReads = kFirstOwnOption + 1;
constexpr int kEmulatesWrites = kFirstOwnOption + 2;
constexpr int kWritesLinesInOrder = kFirstOwnOption + 6;

int set_option(fid_ep* endpoint, int option, bool value) {
  return fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// A release that cannot tell does.
bool emulates(fid_ep* endpoint, int option) {
  bool value = true;
  std::size_t size = sizeof value;
  fi_getopt(&endpoint->fid, FI_OPT_ENDPOINT, option, &value, &size);
  return value;
}

bool has_feature(fid_fabric* fabric, const char* feature) {
  void* table = nullptr;  // Its first member is the function.
  if (fi_open_ops(&fabric->fid, "efa feature ops", 0, &table, nullptr) != 0) return false;
  return (*static_cast<bool (**)(const char*)>(table))(feature);
}

bool is_set_to(const char* name, bool wanted) { return parse_flag(environment::get(name).value_or("")) == wanted; }

}  // namespace

Status prepare_environment() {
  for (const char* retired : {"FI_EFA_MTU_SIZE", "FI_EFA_TX_IOV_LIMIT", "FI_EFA_RX_IOV_LIMIT"}) {
    if (environment::get(retired))
      return make_error(Fault::usage, retired, " is retired, and libfabric would abort. Unset it");
  }
  if (environment::get("FI_EFA_IFACE") == "")
    return make_error(Fault::usage, "FI_EFA_IFACE is empty, and libfabric would abort. Unset it");
  // On kernels before 5.13 the provider otherwise aborts at a fork, and data loaders fork. It also aborts if this is
  // asked for together with huge pages.
  if (!environment::get("FI_EFA_FORK_SAFE") && !is_set_to("FI_EFA_USE_HUGE_PAGE", true))
    environment::set("FI_EFA_FORK_SAFE", "1");
  return {};
}

bool may_use_unsolicited() { return !is_set_to("FI_EFA_USE_UNSOLICITED_WRITE_RECV", false); }

int configure(fid_ep* endpoint, const Quirks& quirks) {
  // A CUDA call inside libfabric can deadlock with NCCL's kernels. A build or a host without CUDA refuses this.
  set_option(endpoint, kCudaPermitted, false);
  // Shared memory would take traffic within a host off the NIC and out of its order.
  if (const int code = set_option(endpoint, kSharedMemoryPermitted, false); code != 0 && code != -FI_ENOPROTOOPT)
    return code;
  // On efa-direct the option only asks the device.
  return quirks.announces_order && !quirks.is_direct ? set_option(endpoint, kWritesLinesInOrder, true) : 0;
}

Status examine(fid_ep* endpoint, const Interface& interface, Quirks& quirks) {
  // This generation keeps the order, and denies it only because it may place the same bytes twice.
  constexpr int kQuietlyOrdered = 2;
  quirks.emulates_writes = !quirks.is_direct && emulates(endpoint, kEmulatesWrites);
  const int code = quirks.emulates_writes ? -FI_EOPNOTSUPP : set_option(endpoint, kWritesLinesInOrder, true);
  quirks.announces_order = code == 0;
  quirks.keeps_lines_in_order = code == 0 || (!quirks.emulates_writes && interface.efa_generation == kQuietlyOrdered);
  if (code == 0 || code == -FI_EOPNOTSUPP || code == -FI_ENOPROTOOPT) return {};
  // The question takes an endpoint of its own. A guess could differ from other ranks', and NCCL would hang.
  return make_error(Fault::system, "cannot ask ", interface.name, " how it orders bytes: ", describe_code(code),
                    ". All its ", interface.info->domain_attr->ep_cnt,
                    " endpoints may be in use: end processes that are left over");
}

Status examine_for_gpu(fid_fabric* fabric, fid_ep* endpoint, Quirks& quirks) {
  if (quirks.is_direct) {
    quirks.gathers_from_gpu = has_feature(fabric, "mixed_hmem_iov");
    return {};
  }
  if (emulates(endpoint, kEmulatesReads))
    return make_error(Fault::system, "this NIC has no RDMA read, or FI_EFA_USE_DEVICE_RDMA turns it off");
  const int code = set_option(endpoint, kCudaPermitted, false);
  if (code == 0) return {};
  return make_error(Fault::system, code == -FI_EOPNOTSUPP
                                       ? "libfabric could not register any with the NIC. Install the EFA driver of "
                                         "AWS's installer, or NVIDIA's open kernel driver for dmabuf"
                                       : "libfabric has no CUDA. Use the one in /opt/amazon/efa/lib");
}

// The numbers are those of the provider's efa_errno.h, which is not installed.
std::optional<std::string> explain(int provider_error) {
  switch (provider_error) {
    case 1:
      return "the request was cancelled, as its endpoint, address or memory was released. Look for an earlier error on "
             "this rank";
    case 2:
    case 3:
    case 4:
      return "this host's NIC rejected the request and may have failed. Look at dmesg, and replace the instance if it "
             "recurs";
    case 5: return "this host's NIC does not know the memory. It was freed or deregistered while in use";
    case 6:
    case 11: return "a packet was too long for its receive. Give all ranks the same release of Railyard and libfabric";
    case 7: return "the peer has released the memory, as it does when it aborts. Look at that rank's log";
    case 8:
    case 9: return "the peer's endpoint no longer exists: its process has ended or aborted. Look at that rank's log";
    case 10: return "the peer takes no packets: its process is stopped or stuck. Look at that rank";
    case 13:
    case 4124:
      return "the peer answered earlier and no longer does: its host, its NIC or the path has failed. Check both "
             "instances, and replace the one that is unwell";
    case 14: return "the peer's NIC no longer knows this one, as after an abort there. Look at that rank's log";
    case 15:
    case 4126:
      return "the peer has never answered. The security group must allow all traffic to and from itself, in both "
             "directions, and both hosts must be in one subnet";
    case 18: return "the two NICs are set up differently. Set FI_EFA_USE_UNSOLICITED_WRITE_RECV=0 on all hosts";
    default: return std::nullopt;
  }
}

proto::Blame blame(int provider_error) {
  if (provider_error == 9) return proto::Blame::endpoint_gone;
  return provider_error == 5 || provider_error == 7 ? proto::Blame::memory : proto::Blame::rail;
}

}  // namespace railyard::ofi::efa
