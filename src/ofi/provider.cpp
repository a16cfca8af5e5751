#include "ofi/provider.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>

#include "base/environment.hpp"
#include "ofi/efa/quirks.hpp"
#include "ofi/efa/verbs.hpp"
#include "platform/protocols.hpp"
#include "platform/sysfs.hpp"

namespace railyard::ofi {
namespace {

// The oldest API that has all we use, which keeps one binary right on every later library. With a later one than
// 1.17, efa uses the NIC's RDMA without being asked.
std::uint32_t api_version() { return std::clamp<std::uint32_t>(fi_version(), FI_VERSION(1, 17), FI_VERSION(1, 18)); }

// Asks for no more than efa-direct has, and accepts all that it demands. FI_REMOTE_COMM would hide loopback.
Info make_hints(bool efa_only, const char* fabric, std::uint64_t mode) {
  Info hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | mode;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->cq_data_size = sizeof(std::uint32_t);
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (efa_only) hints->caps |= FI_READ | FI_REMOTE_READ;
  if (efa_only) hints->fabric_attr->prov_name = strdup("efa");
  if (fabric == nullptr) return hints;
  hints->fabric_attr->name = strdup(fabric);
  // Tagged sends have not been tried on releases before this one.
  if (fabric == std::string_view("efa") && fi_version() >= FI_VERSION(1, 22)) {
    hints->caps |= FI_TAGGED;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  }
  return hints;
}

// Empty if nothing matches.
Result<Info> list(const Info& hints, std::uint32_t api = api_version()) {
  fi_info* first = nullptr;
  const int code = fi_getinfo(api, nullptr, nullptr, 0, hints.get(), &first);
  if (code == 0 || code == -FI_ENODATA) return Info(first);
  return make_error(
      Fault::system,
      "libfabric cannot list its devices: {}. Release 1.17 or later is needed; FI_LOG_LEVEL=warn may say more",
      describe_code(code));
}

// Offering FI_RX_CQ_DATA turns unsolicited write receive off even where the NIC has it, so that is the second try.
Result<Info> list_best(const std::optional<std::string>& fi_provider, const Settings& settings) {
  if (Status checked = efa::check_environment(); !checked) return checked.error();
  if (platform::may_be_efa(fi_provider)) {
    if (Status prepared = efa::prepare_environment(settings); !prepared) return prepared.error();
    const efa::VerbsFilter filter;
    for (const std::uint64_t mode : {std::uint64_t{0}, std::uint64_t{FI_RX_CQ_DATA}}) {
      if (settings.efa_fabric == "EFA" || (mode == 0 && !efa::may_use_unsolicited())) continue;
      Result<Info> direct = list(make_hints(true, "efa-direct", mode));
      // Some releases ignore the name, or list it although they cannot do without unsolicited receive.
      const auto fits = [&](const fi_info& info) {
        return info.fabric_attr->name == std::string_view("efa-direct") && (info.mode & FI_RX_CQ_DATA) == mode;
      };
      if (!direct || (*direct && fits(**direct))) return direct;
    }
    if (settings.efa_fabric == "EFA-DIRECT") return Info();
    Result<Info> layered = list(make_hints(true, "efa", 0));
    if (!layered || *layered) return layered;
  }
  return platform::names_a_provider(fi_provider) ? list(make_hints(false, nullptr, 0)) : Info();
}

Quirks quirks_of(const fi_info& info) {
  const std::vector<std::string> layers = split(info.fabric_attr->prov_name, ';');
  const std::string& core = layers[0];
  Quirks quirks;
  quirks.is_tcp = core == "tcp" || core == "net";  // Today's tcp was called net in libfabric 1.17.
  quirks.is_layered_tcp = quirks.is_tcp && layers.size() > 1;
  quirks.is_efa = core == "efa";
  quirks.is_direct = std::string_view(info.fabric_attr->name) == "efa-direct";
  quirks.writes_use_receives = quirks.is_direct && (info.mode & FI_RX_CQ_DATA) != 0;
  if (quirks.is_direct) quirks.largest_send = info.nic->link_attr->mtu;
  return quirks;
}

template <class Address>
Address source_of(const fi_info& info) {
  Address address{};
  if (info.src_addr != nullptr) std::memcpy(&address, info.src_addr, std::min(sizeof address, info.src_addrlen));
  return address;
}

bool is_named(std::string_view interface, const Settings& settings) {
  std::string names = settings.devices + "," + environment::get("FI_TCP_IFACE").value_or("");
  std::ranges::replace(names, '+', ',');
  return is_one_of(interface, names);
}

// An interface is reached by the earliest kind of address that it has.
enum class AddressKind : std::uint8_t { ordinary, ipv6, link_local, unusable };

AddressKind kind_of_address(const fi_info& info, const Settings& settings) {
  // When FI_TCP_IFACE matches no interface, tcp offers an entry with no address, which would listen on all of them.
  if (quirks_of(info).is_tcp && info.src_addr == nullptr) return AddressKind::unusable;
  if (info.addr_format == FI_SOCKADDR_IN6) {
    // A link-local address means something only with its host's own number for the interface.
    const auto address = source_of<sockaddr_in6>(info);
    const bool is_usable = settings.use_ipv6_tcp && !IN6_IS_ADDR_LINKLOCAL(&address.sin6_addr);
    return is_usable ? AddressKind::ipv6 : AddressKind::unusable;
  }
  // In IPv4 it mostly belongs to an agent of the host, as on EKS, and then every host has the same one.
  constexpr std::uint32_t kLinkLocalNet = 169 << 8 | 254;
  if (info.addr_format != FI_SOCKADDR_IN || ntohl(source_of<sockaddr_in>(info).sin_addr.s_addr) >> 16 != kLinkLocalNet)
    return AddressKind::ordinary;
  return is_named(info.domain_attr->name, settings) ? AddressKind::link_local : AddressKind::unusable;
}

Interface describe(const fi_info& info) {
  Interface interface;
  interface.name = info.domain_attr->name;
  interface.info.reset(fi_dupinfo(&info));
  if (!interface.info) throw std::bad_alloc();
  if (info.addr_format == FI_SOCKADDR_IN) {
    interface.has_ip_address = true;
    interface.is_loopback = ntohl(source_of<sockaddr_in>(info).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  } else if (info.addr_format == FI_SOCKADDR_IN6) {
    const auto address = source_of<sockaddr_in6>(info);
    interface.has_ip_address = true;
    interface.is_loopback = IN6_IS_ADDR_LOOPBACK(&address.sin6_addr);
  }
  if (info.nic != nullptr && info.nic->link_attr != nullptr) {
    interface.speed_mbps = static_cast<int>(info.nic->link_attr->speed / 1000000);
  }
  if (info.nic != nullptr && info.nic->bus_attr != nullptr && info.nic->bus_attr->bus_type == FI_BUS_PCI) {
    const fi_pci_attr& pci = info.nic->bus_attr->attr.pci;
    interface.pci_address = platform::pci_address(pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
  }
  if (quirks_of(info).is_efa) {
    interface.name = info.nic->device_attr->name;
    interface.efa_generation = static_cast<int>(std::strtol(info.nic->device_attr->device_id, nullptr, 16) & 0xf);
  }
  return interface;
}

// libfabric lists its best match first, then the same NICs again under other layers and fabrics.
bool is_same_kind(const fi_info& a, const fi_info& b) {
  const std::string_view provider = a.fabric_attr->prov_name;
  return provider == b.fabric_attr->prov_name &&
         (provider != "efa" || std::string_view(a.fabric_attr->name) == b.fabric_attr->name);
}

}  // namespace

Result<Provider> find_provider(const std::optional<std::string>& fi_provider, const Settings& settings) {
  Provider provider;
  provider.library_version = fmt::format("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));

  const Result<Info> listed = list_best(fi_provider, settings);
  if (!listed) return listed.error();
  const fi_info* first = listed->get();
  if (first == nullptr) return provider;

  provider.name = first->fabric_attr->prov_name;
  provider.quirks = quirks_of(*first);
  for (const AddressKind kind : {AddressKind::ordinary, AddressKind::ipv6, AddressKind::link_local}) {
    for (const fi_info* info = first; info != nullptr; info = info->next) {
      if (!is_same_kind(*first, *info) || kind_of_address(*info, settings) != kind) continue;
      Interface interface = describe(*info);
      if (std::ranges::count(provider.interfaces, interface.name, &Interface::name) == 0)
        provider.interfaces.push_back(std::move(interface));
    }
  }
  return provider;
}

Result<std::vector<Interface>> with_gpu_memory(const Provider& provider) {
  const fi_info& plain = *provider.interfaces[0].info;
  const Info hints = make_hints(true, plain.fabric_attr->name, plain.mode & FI_RX_CQ_DATA);
  hints->caps |= FI_HMEM;
  hints->domain_attr->mr_mode |= FI_MR_HMEM;
  const Result<Info> listed = list(hints, std::min(fi_version(), kDmabufApi));
  if (!listed) return listed.error();
  std::vector<Interface> interfaces;
  for (const Interface& wanted : provider.interfaces) {
    const fi_info* info = listed->get();
    while (info != nullptr && !(is_same_kind(plain, *info) && wanted.name == info->nic->device_attr->name))
      info = info->next;
    if (info == nullptr) {
      return make_error(Fault::system,
                        "libfabric {} offers none on {}. It must be built with CUDA, as the one in /opt/amazon/efa/lib "
                        "is, and find libcudart.so and libnvidia-ml.so.1. FI_LOG_LEVEL=warn says what it lacks",
                        provider.library_version, wanted.name);
    }
    interfaces.push_back(describe(*info));
  }
  return interfaces;
}

}  // namespace railyard::ofi
