#include "ofi/provider.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

namespace railyard::ofi {
namespace {

// The oldest API that has all we use. Asking for it keeps one binary right on every later library.
constexpr std::uint32_t kApiVersion = FI_VERSION(1, 17);

// Asks for no more than efa-direct has, and accepts all that it demands. FI_REMOTE_COMM would hide loopback.
Info make_hints(bool efa_only) {
  Info hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->cq_data_size = sizeof(std::uint32_t);
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (efa_only) hints->fabric_attr->prov_name = strdup("efa");
  return hints;
}

Quirks quirks_of(const fi_info& info) {
  const std::vector<std::string> layers = split(info.fabric_attr->prov_name, ';');
  const std::string& core = layers[0];
  Quirks quirks;
  quirks.is_tcp = core == "tcp" || core == "net";  // Today's tcp was called net in libfabric 1.17.
  quirks.is_layered_tcp = quirks.is_tcp && layers.size() > 1;
  if (std::string_view(info.fabric_attr->name) == "efa-direct") {
    quirks.places_in_hardware = true;
    quirks.largest_send = 8928;
  }
  return quirks;
}

template <class Address>
Address source_of(const fi_info& info) {
  Address address{};
  if (info.src_addr != nullptr) std::memcpy(&address, info.src_addr, std::min(sizeof address, info.src_addrlen));
  return address;
}

bool is_usable(const fi_info& info, const Settings& settings) {
  // When FI_TCP_IFACE matches no interface, tcp offers an entry with no address, which would listen on all of them.
  if (quirks_of(info).is_tcp && info.src_addr == nullptr) return false;
  if (info.addr_format != FI_SOCKADDR_IN6) return true;
  // A link-local address means something only with its host's own number for the interface.
  const auto address = source_of<sockaddr_in6>(info);
  return settings.use_ipv6_tcp && !IN6_IS_ADDR_LINKLOCAL(&address.sin6_addr);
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
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id,
                  pci.function_id);
    interface.pci_address = text.data();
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

bool names_a_provider(const std::optional<std::string>& fi_provider) {
  return fi_provider && !fi_provider->empty() && !fi_provider->starts_with('^');
}

Result<Provider> find_provider(const std::optional<std::string>& fi_provider, const Settings& settings) {
  Provider provider;
  provider.library_version = concat(FI_MAJOR(fi_version()), ".", FI_MINOR(fi_version()));

  fi_info* first = nullptr;
  const Info hints = make_hints(!names_a_provider(fi_provider));
  const int code = fi_getinfo(kApiVersion, nullptr, nullptr, 0, hints.get(), &first);
  const Info list(first);
  if (code == -FI_ENODATA) return provider;
  if (code != 0) {
    return make_error(Fault::system, "libfabric ", provider.library_version,
                      " cannot list its devices: ", describe_code(code),
                      ". Release 1.17 or later is needed; FI_LOG_LEVEL=warn may say more");
  }

  provider.name = first->fabric_attr->prov_name;
  provider.quirks = quirks_of(*first);
  for (const bool ipv6 : {false, true}) {
    for (const fi_info* info = first; info != nullptr; info = info->next) {
      if ((info->addr_format == FI_SOCKADDR_IN6) == ipv6 && is_same_kind(*first, *info) && is_usable(*info, settings) &&
          std::ranges::count(provider.interfaces, info->domain_attr->name, &Interface::name) == 0) {
        provider.interfaces.push_back(describe(*info));
      }
    }
  }
  return provider;
}

}  // namespace railyard::ofi
