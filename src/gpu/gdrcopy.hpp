// GDRCopy, which lets the CPU reach GPU memory. It is loaded at run time, and nothing depends on its being there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/result.hpp"

namespace railyard::gpu {

// Loads the library and opens its kernel module, or says why that cannot be done.
Status start_gdrcopy();

// Pages of GPU memory that are mapped for the CPU while this lives.
class Mappings {
 public:
  Mappings() = default;
  Mappings(const Mappings&) = delete;
  Mappings& operator=(const Mappings&) = delete;
  ~Mappings();

  // GDRCopy must have started. Null, with a warning, if it cannot map them.
  std::byte* add(std::uintptr_t address, std::size_t size);

 private:
  struct Mapping {
    unsigned long pin;
    void* bytes;
    std::size_t size;
  };
  std::vector<Mapping> mappings_;
};

}  // namespace railyard::gpu
