// Ranges for Nsight Systems. A profiler names its library in NVTX_INJECTION64_PATH, and that fills in a table of calls.
#pragma once

#include <cstdint>

#include "base/result.hpp"

namespace railyard::nvtx {

// The first call decides for the process. Ranges may be made only after it has succeeded.
Status attach();

// A range may end in another thread, and need not nest.
std::uint64_t begin(const char* text, std::uint64_t bytes);
void end(std::uint64_t range);

}  // namespace railyard::nvtx
