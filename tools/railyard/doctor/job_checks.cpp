#include "railyard/doctor/job_checks.hpp"

#include <algorithm>

#include "base/environment.hpp"
#include "platform/nccl_topology.hpp"
#include "platform/sysfs.hpp"
#include "plugin/discovery.hpp"

namespace railyard::cli {
namespace {

using platform::Instance;

std::optional<std::int64_t> number_in(const char* name) { return platform::nccl_number(environment::get(name)); }

// A NIC is at least a PCIe switch away from its GPU, and these levels are nearer than that.
void check_gpu_direct(const plugin::Host& host, Findings& findings) {
  const auto turned_off_by = [&](const std::string& cause) {
    const bool is_accepted = host.settings.accepts_no_gpu_direct || !host.instance.has(Instance::gpu_direct);
    findings.push_back({"gpudirect", is_accepted ? Verdict::warning : Verdict::failure,
                        cause + ", so NCCL would copy all data through host memory, which is slow. Unset it" +
                            (is_accepted ? "" : ", or accept that with OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1")});
  };
  const std::string level = environment::get("NCCL_NET_GDR_LEVEL").value_or("");
  const auto is_among = [&](const char* levels) { return level == upper(level) && is_one_of(level, levels); };
  const bool is_number = level.find_first_of("0123456789") == 0;
  if (is_among("LOC,NVL,NVB,C2C") || (is_number && platform::nccl_number(level) == 0)) {
    turned_off_by(fmt::format("NCCL_NET_GDR_LEVEL={} turns GPUDirect RDMA off", level));
  } else if (!level.empty() && !is_number && !is_among("PIX,PXB,P2C,PXN,PHB,SYS")) {
    findings.push_back({"gpudirect", Verdict::warning,
                        fmt::format("NCCL ignores NCCL_NET_GDR_LEVEL=\"{}\". Unset it, or give a level in capitals, "
                                    "such as PHB or SYS",
                                    level)});
  }
  if ((host.pointer_kinds & nccl::kPointerCuda) == 0 && number_in("NCCL_DMABUF_ENABLE") == 0)
    turned_off_by("NCCL_DMABUF_ENABLE=0 rules out the only way to GPU memory that works here");
  if (number_in("NCCL_NET_GDR_READ") == 0) {
    findings.push_back({"gpudirect", Verdict::warning,
                        "NCCL_NET_GDR_READ=0 has NCCL copy all that it sends through host memory. Unset it"});
  }
}

void check_flushes(const plugin::Host& host, Findings& findings) {
  const bool is_forced = number_in("NCCL_NET_FORCE_FLUSH").value_or(0) != 0;
  if (!host.settings.flush_disable || !(is_forced || host.instance.has(Instance::needs_flush))) return;
  findings.push_back(
      {"gpudirect", Verdict::failure,
       fmt::format("OFI_NCCL_GDR_FLUSH_DISABLE=1 ignores the flushes that NCCL asks for {}, so a GPU may compute on "
                   "stale data. Unset it",
                   is_forced ? "under NCCL_NET_FORCE_FLUSH" : fmt::format("on {}", host.instance.family))});
}

void check_buffers(const plugin::Host& host, Findings& findings) {
  const auto bytes = number_in("NCCL_BUFFSIZE");
  if (!bytes || *bytes < 0 || *bytes >= platform::kLargeBufferBytes || !host.instance.has(Instance::large_buffers))
    return;
  constexpr std::int64_t kToFillOneNic = 512 << 10;
  findings.push_back(
      {"settings", *bytes < kToFillOneNic ? Verdict::failure : Verdict::warning,
       fmt::format("NCCL_BUFFSIZE={} lets a connection have only {} in flight, which slows large "
                   "messages on EFA. Unset it, for {}",
                   *environment::get("NCCL_BUFFSIZE"), size_text(*bytes), size_text(platform::kLargeBufferBytes))});
}

// A channel enters and leaves a host through one device.
void check_channels(const plugin::Host& host, Findings& findings) {
  for (const char* name : {"NCCL_MAX_NCHANNELS", "NCCL_MAX_CTAS"}) {
    const std::int64_t most = number_in(name).value_or(0);
    if (most <= 0 || most >= std::ssize(host.devices)) continue;
    findings.push_back({"settings", Verdict::warning,
                        fmt::format("{}={} lets a collective use only {} of the {} network devices. Unset it, unless "
                                    "the job needs that",
                                    name, most, most, host.devices.size())});
  }
}

void check_fast_protocols(const plugin::Host& host, Findings& findings) {
  const auto value = environment::get("NCCL_PROTO");
  const auto has = [&](const char* protocol) { return platform::enables(value, "AllReduce", protocol).value_or(true); };
  if (!host.provider.quirks.keeps_lines_in_order || has("LL128") || !has("Simple")) return;
  findings.push_back({"settings", Verdict::warning,
                      fmt::format("NCCL_PROTO=\"{}\" rules out LL128, which is safe on these NICs and faster for small "
                                  "and medium messages. Unset it: Railyard removes what is unsafe",
                                  *value)});
}

// The plugin has replaced a file that is missing or is wholly another machine's.
void check_topology(const plugin::Host& host, Findings& findings) {
  const std::string file = environment::get("NCCL_TOPO_FILE").value_or("");
  if (file.empty() || platform::is_generated_topology(file)) return;
  std::vector<std::string> addresses;
  addresses.reserve(host.devices.size());
  for (const platform::DevicePlan& device : host.devices)
    addresses.push_back(host.provider.interfaces[device.rails[0]].pci_address);
  const std::size_t described = platform::count_described(file, addresses);
  if (described == addresses.size()) return;
  findings.push_back({"settings", Verdict::warning,
                      fmt::format("NCCL_TOPO_FILE={} describes {} of this host's {} network devices. NCCL may take the "
                                  "others for slower or farther from a GPU than they are. Unset it, for Railyard's own",
                                  file, described, addresses.size())});
}

void check_forced_type(const plugin::Host& host, Findings& findings) {
  const Instance* real = platform::find_instance(platform::product_name());
  if (real == nullptr || real->family == host.instance.family) return;
  findings.push_back({"settings", Verdict::warning,
                      fmt::format("OFI_NCCL_FORCE_PRODUCT_NAME={} gives this {} another type's latency, buffers and "
                                  "tuning. Unset it, unless the job mixes instance types",
                                  host.settings.force_product_name, real->family)});
}

}  // namespace

void check_job_variables(const plugin::Host& host, Findings& findings) {
  if (host.provider.quirks.reaches_gpu) {
    check_gpu_direct(host, findings);
    check_flushes(host, findings);
  }
  for (const auto check : {check_buffers, check_channels, check_fast_protocols, check_topology, check_forced_type})
    check(host, findings);
}

}  // namespace railyard::cli
