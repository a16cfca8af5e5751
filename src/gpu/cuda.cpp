#include "gpu/cuda.hpp"

#include <unistd.h>

#include <array>
#include <atomic>

#include "gpu/library.hpp"

namespace railyard::gpu {
namespace {

// The numbers are those of cuda.h. A device pointer is passed as a pointer, and every enumeration as an int.
enum DeviceAttribute : int { has_gpu_direct = 116, has_dmabuf = 124 };
enum PointerAttribute : int { memory_type = 2, buffer_id = 7, is_managed = 8, device_ordinal = 9 };
constexpr unsigned kHostMemory = 1;
constexpr unsigned kDeviceMemory = 2;
constexpr int kRelaxedCapture = 2;
constexpr int kDmabufHandle = 1;
constexpr unsigned kMapOverPcie = 1;
constexpr int kInvalidValue = 1;
constexpr int kNotSupported = 801;
constexpr int kCurrentContext = 0;
constexpr int kToOwner = 100;

struct Driver : Library {
  Driver() : Library("libcuda.so.1") {}

  const Call<unsigned> init = find("cuInit");
  const Call<int, const char**> error_name = find("cuGetErrorName");
  const Call<int*, int, int> device_attribute = find("cuDeviceGetAttribute");
  const Call<int*> count_devices = find("cuDeviceGetCount");
  const Call<int*> current_device = find("cuCtxGetDevice");
  const Call<void**, int> retain_context = find("cuDevicePrimaryCtxRetain");
  const Call<int> release_context = find("cuDevicePrimaryCtxRelease_v2");
  const Call<void*> set_context = find("cuCtxSetCurrent");
  const Call<int*> exchange_capture_mode = find("cuThreadExchangeStreamCaptureMode");
  const Call<void**, std::size_t> allocate = find("cuMemAlloc_v2");
  const Call<void*> free = find("cuMemFree_v2");
  const Call<unsigned, const PointerAttribute*, void**, const void*> describe = find("cuPointerGetAttributes");
  const Call<const std::byte**, std::size_t*, const void*> allocation_at = find("cuMemGetAddressRange_v2");
  const Call<int*, void*, std::size_t, int, unsigned long long> export_range = find("cuMemGetHandleForAddressRange");
  const Call<int, int> flush_writes = find("cuFlushGPUDirectRDMAWrites");
};

const Driver& driver() {
  static const Driver& loaded = *new Driver;
  return loaded;
}

Error failure(const char* what, int code) {
  const char* name = nullptr;
  driver().error_name(code, &name);
  return make_error(Fault::system, "CUDA cannot {} ({})", what, name != nullptr ? name : fmt::format("error {}", code));
}

bool device_has(DeviceAttribute attribute, int device) {
  int value = 0;
  return driver().device_attribute(&value, attribute, device) == 0 && value != 0;
}

// All zeros for an address that CUDA does not know.
struct Attributes {
  unsigned type = 0;
  std::uint64_t id = 0;
  unsigned managed = 0;
  int device = 0;
};

Attributes attributes_of(const void* address) {
  constexpr std::array kWanted{memory_type, buffer_id, is_managed, device_ordinal};
  Attributes found;
  std::array<void*, kWanted.size()> places{&found.type, &found.id, &found.managed, &found.device};
  return driver().describe(kWanted.size(), kWanted.data(), places.data(), address) == 0 ? found : Attributes{};
}

}  // namespace

Status start() {
  if (driver().library == nullptr) return make_error(Fault::system, "CUDA's driver, libcuda.so.1, is not installed");
  if (!driver().missing.empty())
    return make_error(Fault::system, "CUDA's driver lacks {}, as those before 11.7 do", driver().missing);
  // Once cuInit has failed, it crashes in a forked child.
  static std::atomic<int> code = 0;
  if (code == 0) code = driver().init(0);
  return code == 0 ? Status{} : failure("start", code);
}

std::size_t visible_gpus() {
  int count = 0;
  return driver().count_devices != nullptr && driver().count_devices(&count) == 0 ? count : 0;
}

Result<Placement> locate(const void* data, std::size_t size) {
  const auto* at = static_cast<const std::byte*>(data);
  Attributes found = attributes_of(at);
  if (found.managed != 0) {
    return make_error(
        Fault::argument,
        "{} bytes at {} are managed memory, which a NIC cannot use. Allocate them with ncclMemAlloc or cudaMalloc",
        size, data);
  }
  if (found.type == kHostMemory) return Placement{};
  if (found.type != kDeviceMemory) {
    return make_error(Fault::argument,
                      "{} bytes at {} are given as GPU memory, but CUDA does not know them. Were they freed?", size,
                      data);
  }
  Placement placement{found.device, {}};
  for (const std::byte* const end = at + size;; found = attributes_of(at)) {
    std::size_t length = 0;
    // This takes a context, which the calling thread need not have.
    if (found.id == 0 || driver().allocation_at(&at, &length, at) != 0) return Placement{placement.device, {}};
    placement.allocations.push_back(found.id);
    if ((at += length) >= end) return placement;
  }
}

bool flush() { return driver().flush_writes(kCurrentContext, kToOwner) == 0; }

Status Sample::allocate() {
  if (driver().current_device(&device_) != 0) {
    void* context = nullptr;
    if (const int code = driver().retain_context(&context, device_ = 0); code != 0) return failure("use GPU 0", code);
    owns_context_ = true;
    driver().set_context(context);
  }
  if (!device_has(has_gpu_direct, device_))
    return make_error(Fault::system, "CUDA says that GPU {} does not support it", device_);
  // Another thread may be capturing a graph, which an allocation would otherwise spoil.
  if (int mode = kRelaxedCapture; driver().exchange_capture_mode(&mode) == 0) capture_mode_ = mode;
  const int code = driver().allocate(&data_, kBytes);
  return code == 0 ? Status{} : failure("allocate 2 MiB to try it on", code);
}

Result<int> Sample::export_dmabuf() {
  if (!device_has(has_dmabuf, device_))
    return make_error(Fault::system, "CUDA has none, which takes NVIDIA's open kernel driver and Linux 5.12");
  // A GB200's NICs reach it over PCIe, not through its link to the CPU. Other GPUs and older drivers refuse the flag.
  int code = driver().export_range(&dmabuf_, data_, kBytes, kDmabufHandle, kMapOverPcie);
  if (code == kInvalidValue || code == kNotSupported)
    code = driver().export_range(&dmabuf_, data_, kBytes, kDmabufHandle, 0);
  if (code != 0) return failure("export one", code);
  return dmabuf_;
}

Sample::~Sample() {
  if (dmabuf_ >= 0) close(dmabuf_);
  if (data_ != nullptr) driver().free(data_);
  if (capture_mode_) driver().exchange_capture_mode(&*capture_mode_);
  if (!owns_context_) return;
  driver().set_context(nullptr);
  driver().release_context(device_);
}

}  // namespace railyard::gpu
