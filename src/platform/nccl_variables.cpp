#include "platform/nccl_variables.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/environment.hpp"
#include "platform/protocols.hpp"

namespace railyard::platform {
namespace {

constexpr std::int64_t kSteps = 8;

struct Parameter {
  const char* name;
  std::int64_t preset;

  std::int64_t in(const Lookup& variable) const {
    constexpr std::int64_t kUnset = -2;
    const auto number = nccl_number(variable(name));
    return number && *number != kUnset ? *number : preset;
  }
};

constexpr Parameter kBuffer{"NCCL_BUFFSIZE", 4 << 20};
constexpr Parameter kLlBuffer{"NCCL_LL_BUFFSIZE", 512 << 10};
constexpr Parameter kNetworkChunk{"NCCL_P2P_NET_CHUNKSIZE", 128 << 10};
constexpr Parameter kNvlinkChunk{"NCCL_P2P_NVL_CHUNKSIZE", 512 << 10};
constexpr Parameter kSendChunk{"NCCL_CHUNK_SIZE", 0};
constexpr Parameter kLlThreshold{"NCCL_P2P_LL_THRESHOLD", 16 << 10};

// All that NCCL 2.19 to 2.30 take in bytes.
constexpr const char* kByteCounts[] = {"NCCL_AGG_CHANNEL_SIZE",
                                       "NCCL_BUFFSIZE",
                                       "NCCL_CHUNK_SIZE",
                                       "NCCL_IB_AR_THRESHOLD",
                                       "NCCL_LL128_BUFFSIZE",
                                       "NCCL_LL_BUFFSIZE",
                                       "NCCL_NVLSTREE_MAX_CHUNKSIZE",
                                       "NCCL_NVLS_CHUNKSIZE",
                                       "NCCL_P2P_LL_THRESHOLD",
                                       "NCCL_P2P_NET_CHUNKSIZE",
                                       "NCCL_P2P_NVL_CHUNKSIZE",
                                       "NCCL_P2P_PCI_CHUNKSIZE",
                                       "NCCL_SHADOW_MEMPOOL_MAX_SIZE",
                                       "NCCL_SOCKET_MIN_TASKSIZE",
                                       "NCCL_SYM_CE_THRESHOLD",
                                       "NCCL_SYM_RS_GIN_CHUNK_SIZE",
                                       "NCCL_WIN_STRIDE",
                                       "NCCL_WORK_ARGS_BYTES",
                                       "NCCL_WORK_FIFO_BYTES"};

// Both versions start like this.
struct EnvironmentPlugin {
  const char* name;
  void* init;
  void* finalize;
  const char* (*get)(const char* name);
};

// By the names that NCCL tries.
std::shared_ptr<void> loaded_library(const std::string& name, bool is_program) {
  for (const std::string& file : {name.empty() ? "libnccl-env.so" : name, fmt::format("libnccl-env-{}.so", name)}) {
    if (void* library = dlopen(is_program ? nullptr : file.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return {library, dlclose};
  }
  return nullptr;
}

// What a value of NCCL_PROTO or NCCL_ALGO comes to, as a line. NCCL's releases do not read blanks alike.
std::string list_choice(const char* name, const Lookup& variable, const std::vector<std::string>& terms) {
  const auto value = variable(name);
  if (value.value_or("").empty()) return "";
  if (std::ranges::any_of(*value, [](char letter) { return letter <= ' '; }))
    return fmt::format("{}=\"{}\"\n", name, printable(*value));
  const auto enabled_for = [&](const std::string& collective) {
    std::vector<std::string> enabled;
    for (const std::string& term : terms) {
      const auto is_enabled = enables(value, collective, term);
      if (!is_enabled) return std::string("default");
      if (*is_enabled) enabled.push_back(term);
    }
    return join(enabled, ",");
  };
  const std::string usual = enabled_for("");
  std::string text = fmt::format("{}={}", name, usual);
  for (const char* collective : {"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"}) {
    if (const std::string own = enabled_for(collective); own != usual) text += fmt::format(";{}:{}", collective, own);
  }
  return text + "\n";
}

}  // namespace

Lookup nccl_variables() {
  const std::string name = environment::get("NCCL_ENV_PLUGIN").value_or("");
  const bool is_program = !name.empty() && std::string_view("STATIC_PLUGIN").starts_with(upper(name));
  const auto library = same_ignoring_case(name, "none") ? nullptr : loaded_library(name, is_program);
  if (!library) return environment::get;
  for (const char* symbol : {"ncclEnvPlugin_v2", "ncclEnvPlugin_v1"}) {
    const auto* plugin = static_cast<const EnvironmentPlugin*>(dlsym(library.get(), symbol));
    if (plugin == nullptr) continue;
    return [library, plugin](const char* variable) {
      const char* value = plugin->get(variable);
      return value == nullptr ? std::nullopt : std::optional<std::string>(value);
    };
  }
  if (is_program) return environment::get;
  // NCCL closes a library that it cannot use, so this one has a later interface. Nothing shows that it passes ours on.
  return [](const char*) { return std::nullopt; };
}

std::optional<std::int64_t> nccl_number(const std::optional<std::string>& value) {
  if (!value || value->empty()) return std::nullopt;
  errno = 0;
  const std::int64_t number = std::strtoll(value->c_str(), nullptr, 0);
  return errno == 0 ? std::optional(number) : std::nullopt;
}

std::vector<std::string> misread_sizes(const Lookup& variable) {
  std::vector<std::string> warnings;
  for (const char* name : kByteCounts) {
    const std::string value = variable(name).value_or("");
    char* rest = nullptr;
    const std::int64_t read = std::strtoll(value.c_str(), &rest, 0);
    const bool is_octal = parse_number<std::int64_t>(trim(value)).value_or(read) != read;
    if (value.empty() || (rest != value.c_str() && trim(rest).empty() && !is_octal)) continue;
    warnings.push_back(
        fmt::format("{}=\"{}\" is not a plain number, and NCCL reads it as {}. Give it in bytes, with no unit "
                    "and no leading zero",
                    name, printable(value), read));
  }
  return warnings;
}

std::string nccl_release_text(int release) {
  return fmt::format("{}.{}.{}", release / 10000, release / 100 % 100, release % 100);
}

std::int64_t network_slot_bytes(const Lookup& variable) { return kBuffer.in(variable) / kSteps; }

Status check_send_chunks(const Lookup& variable, int release) {
  const auto overruns = [&](const Parameter& size, std::int64_t slot, const char* share, const Parameter& limit) {
    return make_error(Fault::usage,
                      "{}={} is above {}, which is {}{}. Sends would overrun NCCL's buffers and results would be "
                      "wrong. Lower the first, or raise the second",
                      size.name, size.in(variable), slot, share, limit.name);
  };
  const std::int64_t slot = network_slot_bytes(variable);
  const std::int64_t chunk = kSendChunk.in(variable);
  if (chunk < 0) return make_error(Fault::usage, "{}={} is no size. Unset it", kSendChunk.name, chunk);
  if (chunk > slot) return overruns(kSendChunk, slot, "an eighth of ", kBuffer);
  // The second is the slot of a communicator on one node.
  for (const Parameter& limit : {kNetworkChunk, kNvlinkChunk}) {
    if (chunk > 0 && chunk > limit.in(variable)) return overruns(kSendChunk, limit.in(variable), "", limit);
  }
  // Half of LL's bytes are flags.
  const std::int64_t ll_slot = kLlBuffer.in(variable) / kSteps;
  if (chunk > ll_slot && kLlThreshold.in(variable) > ll_slot / 2)
    return overruns(kLlThreshold, ll_slot / 2, "while NCCL_CHUNK_SIZE is set a sixteenth of ", kLlBuffer);
  constexpr int kFirstToLowerIt = 21900;
  if (release > 0 && release < kFirstToLowerIt && kNetworkChunk.in(variable) > slot)
    return overruns(kNetworkChunk, slot, "an eighth of ", kBuffer);
  return {};
}

std::string process_choices(const Lookup& variable) {
  constexpr std::int64_t kByHardware = -1;
  constexpr Parameter kCompared[] = {kBuffer,
                                     kLlBuffer,
                                     {"NCCL_LL128_BUFFSIZE", 4915200},
                                     kNetworkChunk,
                                     kSendChunk,
                                     {"NCCL_NVLS_CHUNKSIZE", 128 << 10},
                                     {"NCCL_NVLSTREE_MAX_CHUNKSIZE", kByHardware},
                                     {"NCCL_ALLOC_P2P_NET_LL_BUFFERS", 0},
                                     {"NCCL_NET_SHARED_BUFFERS", 1},
                                     kLlThreshold,
                                     {"NCCL_NCHANNELS_PER_NET_PEER", kByHardware},
                                     {"NCCL_NTHREADS", kByHardware},
                                     {"NCCL_LL128_NTHREADS", kByHardware},
                                     {"NCCL_NET_OVERHEAD", kByHardware},
                                     {"NCCL_LL128_C2C", 1},
                                     {"NCCL_PAT_ENABLE", 2}};
  std::string lines;
  for (const Parameter& parameter : kCompared) {
    if (const std::int64_t value = parameter.in(variable); value != parameter.preset)
      lines += fmt::format("{}={}\n", parameter.name, value);
  }
  return lines;
}

std::string communicator_choices(const Lookup& variable) {
  const std::string thresholds(trim(variable("NCCL_THREAD_THRESHOLDS").value_or("")));
  return list_choice("NCCL_PROTO", variable, {"LL", "LL128", "Simple"}) +
         list_choice("NCCL_ALGO", variable,
                     {"Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"}) +
         (thresholds.empty() ? "" : fmt::format("NCCL_THREAD_THRESHOLDS={}\n", printable(thresholds)));
}

}  // namespace railyard::platform
