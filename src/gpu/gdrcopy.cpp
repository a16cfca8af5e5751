#include "gpu/gdrcopy.hpp"

#include <mutex>

#include "base/log.hpp"
#include "gpu/library.hpp"

namespace railyard::gpu {
namespace {

// The signatures are those of gdrapi.h, in which a pin is a structure of one unsigned long.
struct Gdrcopy : Library {
  Gdrcopy() : Library("libgdrapi.so.2") {}

  // From 2.5. The others are needed.
  const Call<void*, unsigned long, std::size_t, std::uint32_t, unsigned long*> pin_with_flags =
      find_optional("gdr_pin_buffer_v2");
  void* (*const open)() = find("gdr_open");
  const Call<void*, unsigned long, std::size_t, std::uint64_t, std::uint32_t, unsigned long*> pin =
      find("gdr_pin_buffer");
  const Call<void*, unsigned long, void**, std::size_t> map = find("gdr_map");
  const Call<void*, unsigned long, void*, std::size_t> unmap = find("gdr_unmap");
  const Call<void*, unsigned long> unpin = find("gdr_unpin_buffer");

  void* const module = missing.empty() ? open() : nullptr;
  std::mutex mutex;  // The library has none.
};

Gdrcopy& gdrcopy() {
  static Gdrcopy& loaded = *new Gdrcopy;
  return loaded;
}

// A store over NVLink-C2C could overtake the NIC's data on PCIe. An x86 host has only PCIe, and may refuse the flag.
int pin_over_pcie(std::uintptr_t address, std::size_t size, unsigned long& pin) {
  constexpr std::uint32_t kForcePcie = 1;
  const Gdrcopy& library = gdrcopy();
  const int code = library.pin_with_flags != nullptr
                       ? library.pin_with_flags(library.module, address, size, kForcePcie, &pin)
                       : ENOSYS;
#ifdef __x86_64__
  if (code != 0) return library.pin(library.module, address, size, 0, 0, &pin);
#endif
  return code;
}

}  // namespace

Status start_gdrcopy() {
  if (gdrcopy().library == nullptr) return make_error(Fault::system, "libgdrapi.so.2 is not installed");
  if (!gdrcopy().missing.empty()) return make_error(Fault::system, "libgdrapi.so.2 lacks {}", gdrcopy().missing);
  if (gdrcopy().module == nullptr) return make_error(Fault::system, "/dev/gdrdrv cannot be opened");
  return {};
}

Mappings::~Mappings() {
  for (const auto& [pin, bytes, size] : mappings_) {
    Gdrcopy& library = gdrcopy();
    const std::lock_guard lock(library.mutex);
    library.unmap(library.module, pin, bytes, size);
    library.unpin(library.module, pin);
  }
}

std::byte* Mappings::add(std::uintptr_t address, std::size_t size) {
  Gdrcopy& library = gdrcopy();
  const std::lock_guard lock(library.mutex);
  Mapping mapping{0, nullptr, size};
  int code = pin_over_pcie(address, size, mapping.pin);
  if (code == 0) {
    code = library.map(library.module, mapping.pin, &mapping.bytes, size);
    if (code != 0) library.unpin(library.module, mapping.pin);
  }
  if (code == 0) return static_cast<std::byte*>(mappings_.emplace_back(mapping).bytes);
  log::warn(fmt::format("GDRCopy cannot map a page of signals ({}), so they go through the NIC, which is slower",
                        describe_errno(code)));
  return nullptr;
}

}  // namespace railyard::gpu
