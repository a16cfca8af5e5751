// Devices, protection domains and address handles, and the files that describe the machine.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "softefa/verbs/objects.hpp"

#undef ibv_query_port

namespace softefa {
namespace {

using Kind = Request::Kind;

// Others that look for RDMA devices, such as MPI's transports, would pass ours to calls of the real library.
bool may_see_devices(const void* caller) {
  Dl_info found{};
  Dl_info program{};
  dladdr(caller, &found);
  dladdr(reinterpret_cast<void*>(getauxval(AT_ENTRY)), &program);  // NOLINT(performance-no-int-to-ptr)
  const std::string_view file = found.dli_fname != nullptr ? found.dli_fname : "";
  return found.dli_fbase == program.dli_fbase || file.find("libfabric", file.rfind('/') + 1) != std::string_view::npos;
}

std::vector<Device> make_devices() {
  const char* host = std::getenv(kHostVariable);
  std::vector<Device> devices(board() == nullptr ? 0 : board()->nic_count);
  for (unsigned number = 0; number < devices.size(); ++number) {
    Device& device = devices[number];
    const char* name = board()->nic_names[number].data();
    std::snprintf(device.name, sizeof device.name, "%s", name);
    std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "%s/sys/class/infiniband/%s", folder(), name);
    device.gid = gid_of(host == nullptr ? 0 : static_cast<unsigned>(std::atoi(host)) % kHosts, number);
  }
  return devices;
}

// For software that does not honour SYSFS_PATH.
std::FILE* open_redirected(const char* function, const char* file, const char* mode) {
  const auto real = reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, function));
  const std::string_view path = file;
  const bool is_ours = path == "/sys/devices/virtual/dmi/id/product_name" ||
                       path.starts_with("/sys/class/infiniband/") ||
                       (path.starts_with("/sys/bus/pci/devices/") && path.find("/max_link_") != std::string_view::npos);
  return real(is_ours && folder() != nullptr ? (folder() + std::string(path)).c_str() : file, mode);
}

}  // namespace
}  // namespace softefa

using namespace softefa;

extern "C" {

std::FILE* fopen(const char* file, const char* mode) { return open_redirected("fopen", file, mode); }
std::FILE* fopen64(const char* file, const char* mode) { return open_redirected("fopen64", file, mode); }

ibv_device** ibv_get_device_list(int* count) {
  static auto& devices = *new std::vector(make_devices());
  const std::size_t shown = may_see_devices(__builtin_return_address(0)) ? devices.size() : 0;
  auto** list = new ibv_device*[shown + 1]();
  for (std::size_t number = 0; number < shown; ++number) list[number] = &devices[number];
  if (count != nullptr) *count = static_cast<int>(shown);
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new ibv_context{};
  context->device = device;
  context->ops.post_recv = post_receives;
  return context;
}

int ibv_close_device(ibv_context* context) {
  delete context;
  return 0;
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* out) {
  *out = {};
  std::strcpy(out->fw_ver, "softefa");
  out->vendor_id = 0x1d0f;
  out->vendor_part_id = board()->part_id;
  out->max_mr_size = std::uint64_t{96} << 30;
  out->max_qp = kQueuePairs;
  out->max_qp_wr = kSendDepth;
  out->max_sge = kSendSegments;
  out->max_sge_rd = 1;
  out->max_cq = kCompletionQueues;
  out->max_cqe = kCompletionDepth;
  out->max_mr = kRegistrations;
  out->max_pd = 256;
  out->max_ah = kNoHandle;
  out->phys_port_cnt = 1;
  return 0;
}

int ibv_query_port(ibv_context* /*context*/, std::uint8_t /*port*/, _compat_ibv_port_attr* compatible) {
  constexpr unsigned kFourLanes = 2;
  auto* out = reinterpret_cast<ibv_port_attr*>(compatible);
  out->state = IBV_PORT_ACTIVE;
  out->max_mtu = out->active_mtu = IBV_MTU_4096;
  out->max_msg_sz = kPacketBytes;
  out->active_width = kFourLanes;
  out->active_speed = board()->gbits * 32 / 100;  // The codes for 25, 50 and 100 Gb/s a lane.
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t /*port*/, int /*index*/, ibv_gid* out) {
  std::ranges::copy(gid_of(context), out->raw);
  return 0;
}

int efadv_query_device(ibv_context* /*context*/, DeviceAttributes* out, std::uint32_t size) {
  const DeviceAttributes all{0,
                             kSendDepth,
                             kReceiveDepth,
                             kSendSegments,
                             kReceiveSegments,
                             kInlineBytes,
                             kInlineBytes,
                             board()->abilities,
                             (board()->abilities & reads) != 0 ? kRdmaBytes : 0};
  std::memset(out, 0, size);
  std::memcpy(out, &all, std::min<std::size_t>(size, sizeof all));
  return 0;
}

// The device reaches memory by address, so a fork changes nothing for it.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Reply reply = call({.kind = Kind::domain, .gid = gid_of(context)});
  return reply.error != 0 ? nullptr : new ibv_pd{context, reply.object};
}

int ibv_dealloc_pd(ibv_pd* domain) { return destroy(domain, domain->handle); }

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* attributes) {
  const Reply reply =
      call({.kind = Kind::handle, .object = domain->handle, .gid = std::bit_cast<Gid>(attributes->grh.dgid.raw)});
  return reply.error != 0 ? nullptr : new Handle{{domain->context, domain, reply.object}, reply.number};
}

int ibv_destroy_ah(ibv_ah* handle) { return destroy(static_cast<Handle*>(handle), handle->handle); }

int efadv_query_ah(ibv_ah* handle, HandleAttributes* out, std::uint32_t /*size*/) {
  *out = {0, static_cast<Handle*>(handle)->number};
  return 0;
}

// What the device lacks. Failing the last three also keeps libfabric from driving hardware rings by itself.
ibv_comp_channel* ibv_create_comp_channel(ibv_context*) {
  errno = EOPNOTSUPP;
  return nullptr;
}
int efadv_query_mr() { return EOPNOTSUPP; }
int efadv_query_cq() { return EOPNOTSUPP; }
int efadv_query_qp_wqs() { return EOPNOTSUPP; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
