#include "ofi/efa/quirks.hpp"

#include <array>
#include <climits>
#include <cstdlib>

#include "base/environment.hpp"
#include "ofi/domain.hpp"
#include "ofi/efa/verbs.hpp"
#include "platform/instances.hpp"
#include "platform/sysfs.hpp"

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

// As libfabric reads it, to which a blank or a line end makes it invalid.
std::optional<bool> flag(const char* name) {
  const std::string value = environment::get(name).value_or("");
  return trim(value) == value ? parse_flag(value) : std::nullopt;
}

// libfabric cannot be asked this without aborting. False if there is no NIC to ask.
bool lacks_rdma_read() {
  struct Attributes {  // efadv_device_attr
    std::array<std::uint64_t, 3> earlier;
    std::uint32_t capabilities;
    std::uint32_t max_rdma_size;
  };
  constexpr std::uint32_t kRdmaRead = 1;
  auto* const query = verbs_function<int(void*, Attributes*, std::uint32_t)>("efadv_query_device", "EFA_1.1");
  for (const platform::VerbsDevice& device : platform::verbs_devices()) {
    const auto context = query != nullptr ? open_verbs_device(device.name) : nullptr;
    Attributes attributes{};
    if (context && query(context.get(), &attributes, sizeof attributes) == 0)
      return (attributes.capabilities & kRdmaRead) == 0;
  }
  return false;
}

// Linux 5.13 with rdma-core 35 does not.
bool needs_fork_support() {
  constexpr int kUnneeded = 2;
  auto* const status = verbs_function<int()>("ibv_is_fork_initialized", "IBVERBS_1.13");
  return status == nullptr || status() != kUnneeded;
}

Error would_abort(const char* name, const std::string& why) {
  return make_error(Fault::usage, "{} {}, and libfabric would abort. Unset it", name, why);
}

Status check_least(const char* name, long least) {
  const auto value = environment::get(name);
  const long number = value ? std::strtol(value->c_str(), nullptr, 0) : least;
  if (number >= least && number <= INT_MAX) return {};
  return make_error(Fault::usage,
                    "{}=\"{}\" is not a number from {} to {}, and libfabric would abort or hang. Unset it", name,
                    printable(*value), least, INT_MAX);
}

Status check_device_rdma() {
  constexpr const char* kName = "FI_EFA_USE_DEVICE_RDMA";
  const auto value = environment::get(kName);
  if (!value) return {};
  const bool is_number = fi_version() < FI_VERSION(1, 18);
  const auto is_on = is_number ? std::optional(std::strtol(value->c_str(), nullptr, 0) != 0) : flag(kName);
  if (!is_on) return would_abort(kName, fmt::format("is \"{}\", which is neither 0 nor 1", printable(*value)));
  return *is_on && lacks_rdma_read() ? would_abort(kName, "asks for RDMA, which this NIC lacks") : Status{};
}

// A name that is only forced counts where DMI is hidden, and never against what DMI says.
bool is_known_to_keep_lines(const Interface& interface) {
  constexpr int kItsGeneration = 2;
  std::string product = platform::product_name();
  if (product.empty()) product = load_settings(environment::entries()).values.force_product_name;
  const platform::Instance* instance = platform::find_instance(product);
  return instance != nullptr && instance->has(platform::Instance::keeps_lines) &&
         interface.efa_generation == kItsGeneration;
}

Status ask_about_order(Provider& provider, const Domain& /*domain*/, fid_ep* endpoint) {
  Quirks& quirks = provider.quirks;
  const Interface& interface = provider.interfaces[0];
  quirks.emulates_writes = !quirks.is_direct && emulates(endpoint, kEmulatesWrites);
  quirks.has_tagged_sends = quirks.emulates_writes && (interface.info->caps & FI_TAGGED) != 0 &&
                            !environment::get("FI_EFA_INTER_MIN_READ_MESSAGE_SIZE");
  quirks.reads_in_hardware = quirks.is_direct || !emulates(endpoint, kEmulatesReads);
  const int code = quirks.emulates_writes ? -FI_EOPNOTSUPP : set_option(endpoint, kWritesLinesInOrder, true);
  quirks.announces_order = code == 0;
  quirks.keeps_lines_in_order = code == 0 || (!quirks.emulates_writes && is_known_to_keep_lines(interface));
  if (code == 0 || code == -FI_EOPNOTSUPP || code == -FI_ENOPROTOOPT) return {};
  // The question takes an endpoint of its own. A guess could differ from other ranks', and NCCL would hang.
  return make_error(
      Fault::system,
      "cannot ask {} how it orders bytes: {}. All its {} endpoints may be in use: end processes that are left over",
      interface.name, describe_code(code), interface.info->domain_attr->ep_cnt);
}

Status ask_about_gpu(Provider& provider, const Domain& domain, fid_ep* endpoint) {
  if (provider.quirks.is_direct) {
    provider.quirks.gathers_from_gpu = has_feature(domain.fabric(), "mixed_hmem_iov");
    return {};
  }
  if (!provider.quirks.reads_in_hardware)
    return make_error(Fault::system, "this NIC has no RDMA read, or FI_EFA_USE_DEVICE_RDMA turns it off");
  const int code = set_option(endpoint, kCudaPermitted, false);
  if (code == 0) return {};
  return make_error(Fault::system, "{}",
                    code == -FI_EOPNOTSUPP ? "libfabric could not register any with the NIC. Install the EFA driver of "
                                             "AWS's installer, or NVIDIA's open kernel driver for dmabuf"
                                           : "libfabric has no CUDA. Use the one in /opt/amazon/efa/lib");
}

// The endpoint is not enabled. What it is asked is the same on all NICs.
Status with_endpoint(Provider& provider, Status (*ask)(Provider&, const Domain&, fid_ep*)) {
  Domain domain;
  Owned<fid_ep> endpoint;
  if (Status opened = domain.open(provider.interfaces[0], provider.quirks); !opened) return opened;
  if (const int code = fi_endpoint(domain.get(), domain.info(), endpoint.out(), nullptr); code != 0)
    return domain.failure("open an endpoint", code);
  Status status = ask(provider, domain, endpoint.get());
  status.also(endpoint.close("an endpoint"));
  status.also(domain.close());
  return status;
}

}  // namespace

Status check_environment() {
  std::vector retired{"FI_EFA_MTU_SIZE", "FI_EFA_TX_IOV_LIMIT", "FI_EFA_RX_IOV_LIMIT"};
  if (fi_version() < FI_VERSION(1, 20)) retired.push_back("FI_EFA_SHM_MAX_MEDIUM_SIZE");
  for (const char* name : retired) {
    if (environment::get(name)) return would_abort(name, "is retired");
  }
  if (environment::get("FI_EFA_IFACE") == "") return would_abort("FI_EFA_IFACE", "is empty");
  const bool asks_for_fork_support =
      flag("FI_EFA_FORK_SAFE") == true || environment::get("RDMAV_FORK_SAFE") || environment::get("IBV_FORK_SAFE");
  if (flag("FI_EFA_USE_HUGE_PAGE") == true && asks_for_fork_support && needs_fork_support()) {
    return would_abort("FI_EFA_USE_HUGE_PAGE",
                       "does not go with FI_EFA_FORK_SAFE, RDMAV_FORK_SAFE or IBV_FORK_SAFE on this kernel");
  }
  Status status = check_least("FI_EFA_TX_MIN_CREDITS", 1);
  if (fi_version() < FI_VERSION(1, 18)) status.also(check_device_rdma());
  return status;
}

Status prepare_environment(const Settings& settings) {
  // Before 2.0 the provider aborts at a packet that has overtaken more than this many.
  constexpr long kDefaultWindow = 16384;
  Status status = check_least("FI_EFA_RECVWIN_SIZE", fi_version() < FI_VERSION(2, 0) ? kDefaultWindow : 1);
  status.also(check_least("FI_EFA_RX_SIZE", 0));
  status.also(check_least("FI_EFA_INTER_READ_SEGMENT_SIZE", 1));
  status.also(check_device_rdma());
  if (!status) return status;
  // On kernels before 5.13 the provider otherwise aborts at a fork, and data loaders fork. It also aborts if this is
  // asked for together with huge pages.
  if (!environment::get("FI_EFA_FORK_SAFE") && flag("FI_EFA_USE_HUGE_PAGE") != true)
    environment::set("FI_EFA_FORK_SAFE", "1");
  // Before there was an option for it. With shared memory, 1.17 takes a new peer's packets for another peer's.
  if (fi_version() < FI_VERSION(1, 21)) environment::set("FI_EFA_ENABLE_SHM_TRANSFER", "0");
  // The provider otherwise makes a dmabuf of its own for memory that it is given by address.
  if (settings.disable_dmabuf && flag("FI_HMEM_CUDA_USE_DMABUF") != false)
    environment::set("FI_HMEM_CUDA_USE_DMABUF", "0");
  return {};
}

bool may_use_unsolicited() { return flag("FI_EFA_USE_UNSOLICITED_WRITE_RECV") != false; }

int configure(fid_ep* endpoint, const Quirks& quirks) {
  // A CUDA call inside libfabric can deadlock with NCCL's kernels. A build or a host without CUDA refuses this.
  set_option(endpoint, kCudaPermitted, false);
  // Shared memory would take traffic within a host off the NIC and out of its order.
  if (const int code = set_option(endpoint, kSharedMemoryPermitted, false); code != 0 && code != -FI_ENOPROTOOPT)
    return code;
  // On efa-direct the option only asks the device.
  return quirks.announces_order && !quirks.is_direct ? set_option(endpoint, kWritesLinesInOrder, true) : 0;
}

Status examine(Provider& provider) { return with_endpoint(provider, ask_about_order); }
Status examine_for_gpu(Provider& provider) { return with_endpoint(provider, ask_about_gpu); }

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
    case 4104: return "a peer that is closing its endpoint has numbered its packets anew. Look at that rank's log";
    case 18: return "the two NICs are set up differently. Set FI_EFA_USE_UNSOLICITED_WRITE_RECV=0 on all hosts";
    default: return std::nullopt;
  }
}

transport::Cause cause_of(int provider_error) {
  if (provider_error == 2) return transport::Cause::own_nic;
  if (provider_error == 9) return transport::Cause::endpoint_gone;
  if (provider_error == 13 || provider_error == 15 || provider_error == 4124 || provider_error == 4126)
    return transport::Cause::unanswered;
  return provider_error == 5 || provider_error == 7 ? transport::Cause::memory : transport::Cause::rail;
}

}  // namespace railyard::ofi::efa
