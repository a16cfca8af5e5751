// The types that all of NCCL's plugin interfaces share. Only layout and values are NCCL's; the names are ours.
#pragma once

namespace nccl {

enum class Result : int {
  success = 0,
  unhandled_cuda_error = 1,
  system_error = 2,
  internal_error = 3,
  invalid_argument = 4,
  invalid_usage = 5,
  remote_error = 6,
};

enum class LogLevel : int { none = 0, version = 1, warn = 2, info = 3, abort = 4, trace = 5 };

// The subsystems that NCCL_DEBUG_SUBSYS selects among.
inline constexpr unsigned long kLogInit = 0x1;
inline constexpr unsigned long kLogNet = 0x10;
inline constexpr unsigned long kLogTuning = 0x40;
inline constexpr unsigned long kLogRegistration = 0x2000;
inline constexpr unsigned long kLogAll = ~0UL;

using Logger = void (*)(LogLevel level, unsigned long subsystems, const char* file, int line, const char* format, ...);
using ProfilerCallback = Result (*)(void** event, int type, void* parent, long plugin_id, void* data);

}  // namespace nccl
