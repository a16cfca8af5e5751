#include "base/settings.hpp"

namespace railyard {
namespace {

using Flag = Setting::Flag;
using AutoFlag = Setting::AutoFlag;
using Integer = Setting::Integer;
using Real = Setting::Real;
using Text = Setting::Text;
using Choice = Setting::Choice;

constexpr std::string_view kOnePool = "One pool of posted receives serves all packets.";
constexpr std::string_view kInProfile = "The tuner takes its numbers from a profile.";

// `make settings-page` writes docs/settings.md from these tables.
constexpr Setting kOwn[] = {
    {"DEVICES", Text{&Settings::devices}, "",
     "The devices that NCCL sees. Commas separate devices, and `+` joins up to 4 NICs into one, as in `a0+a1,b0+b1`. "
     "Names are EFA devices or, on `tcp`, interfaces; a name may repeat. By default EFA devices are grouped by GPU, "
     "and each interface is one device."},
    {"REQUIRE_EFA", AutoFlag{&Settings::require_efa}, "auto",
     "Whether a [failure to start](efa.md#when-efa-cannot-be-used) ends the process. With `auto` it does on a host "
     "that has EFA, unless `NCCL_NET` is set. 0 lets NCCL fall back to sockets. 1 ends it on any host, and also "
     "refuses other providers."},
    {"EFA_FABRIC", Choice{"AUTO,EFA-DIRECT,EFA", &Settings::efa_fabric}, "AUTO",
     "Which of the `efa` provider's [fabrics](efa.md#fabrics) to use. All hosts must end up on the same one."},
    {"ENGINES_PER_DEVICE", Integer{&Settings::engines_per_device, 0, 1 << 20}, "0",
     "How many communicators on a device get their own endpoints. Further ones [share](efa.md#limits). 0 means 8 on "
     "`efa-direct`, 2 on `efa`, and otherwise no limit."},
    {"TCP_THREAD_MIN_CPUS", Integer{&Settings::tcp_thread_min_cpus, 0, 1 << 20}, "4",
     "On `tcp`, a process with at least this many processors starts two threads for each communicator, which share the "
     "copying with NCCL's proxy thread. They use CPU only while large messages are sent. 0 turns them off, and 1 "
     "always on. They are not used with failover or under `ofi_rxm`."},
    {"PEER_TIMEOUT", Real{&Settings::peer_timeout, 0.1, 86400, true}, "30",
     "Seconds until an unreachable peer or a silent NIC is an [error](troubleshooting.md#errors). A peer that is only "
     "slow or stopped is logged after this time, and is no error. It also bounds how long finalize and exit wait for "
     "peers to acknowledge sends."},
    {"FAILOVER", Flag{&Settings::failover}, "0",
     "Continues on the other rails when one [fails](failover.md). It needs `efa-direct` or `tcp`, and the same value "
     "on all hosts. Fewer messages go eager."},
    {"COUNTERS", Flag{&Settings::counters}, "1",
     "Lets `railyard top` and `railyard stats` read this process's [counters](monitoring.md)."},
    {"JOB_ID", Text{&Settings::job_id}, "",
     "The job's name in the counters. By default it is [the launcher's](monitoring.md#job-and-rank)."},
    {"RECORD_DIR", Text{&Settings::record_dir}, "",
     "A folder in which each rank leaves a [record](why.md#a-job-that-has-died) of its last state, at an error, an "
     "abort or a long standstill. By default none is left."},
    {"NVTX", Flag{&Settings::nvtx}, "0",
     "Marks each send, receive and flush as an [NVTX range](monitoring.md#nsight-systems) for Nsight Systems."},
    {"TUNER_PROFILE", Text{&Settings::tuner_profile}, "",
     "A [tuner profile](tuner.md) to lay over the built-in one. It must be the same on every host."},
    {"TUNER_PROFILE_HASH", Text{&Settings::tuner_profile_hash}, "",
     "The hash that the tuner's profile must have, or `init` fails. The tuner [needs it](tuner.md#ranks-must-agree) "
     "beside another network."},
};

// All those of aws-ofi-nccl 1.21.
constexpr Setting kInherited[] = {
    {"USE_LOW_LATENCY_TC", Flag{&Settings::use_low_latency_tc}, "1",
     "On `efa-direct`, sends control packets in the low-latency traffic class. Payload never uses it."},
    {"SKIP_NICS_WITHOUT_ACCEL_AT_SAME_PCI_LEVEL", Flag{&Settings::skip_nics_without_gpu}, "0",
     "Leaves out EFA devices that have no GPU beside them, unless that is all of them. Unset, it is 1 on p6e-gb200."},
    {"EXCLUDE_TCP_IF", Text{&Settings::exclude_tcp_if}, "lo,docker0",
     "Interfaces that `tcp` leaves out, unless `OFI_NCCL_DEVICES` names them. Those with only a link-local address are "
     "left out too. Loopback is used if there is no other."},
    {"USE_IPV6_TCP", Flag{&Settings::use_ipv6_tcp}, "0",
     "Lets `tcp` use an IPv6 address on an interface that has no IPv4 address. Link-local ones are never used."},
    {"FORCE_NUM_RAILS", Integer{&Settings::force_num_rails, 0, 4}, "0",
     "The number of rails of each device. A lower number keeps the first rails; a higher one must be a multiple, and "
     "repeats them. 0 changes nothing."},
    {"NIC_DUP_CONNS", Integer{&Settings::nic_dup_conns, -1, 16}, "-1",
     "Lists each device this many times, so that NCCL opens more connections. 0 means once. -1 means 4 on p3dn, and "
     "otherwise once."},
    {"EAGER_MAX_SIZE", Integer{&Settings::eager_max_size, -1, 256 << 10}, "8k",
     "The largest message, in bytes, that is sent before its receive is posted. -1 turns that off. A "
     "connection uses the lower value of its two ends, and at most what one packet holds. Where writes are emulated, "
     "any value but -1 also allows tagged sends of up to 128k."},
    {"MIN_STRIPE_SIZE", Integer{&Settings::min_stripe_size, 128, 1 << 30}, "128k",
     "A larger message is striped: one stripe for each such amount, up to one on each rail."},
    {"NET_LATENCY", Real{&Settings::net_latency, -1, 100000}, "-1",
     "The latency, in microseconds, that is reported to NCCL's cost model. A negative value means the "
     "[platform's](efa.md#platforms) on EFA, 25 on `tcp`, and otherwise 0."},
    {"ABORT_ON_ERROR", Flag{&Settings::abort_on_error}, "0",
     "Aborts the process instead of returning an error from a call after `init`. Some NCCL releases ignore such "
     "errors."},
    {"MR_CACHE_DISABLE", Flag{&Settings::mr_cache_disable}, "0",
     "Turns off the [registration cache](gpu.md#the-registration-cache)."},
    {"GIN", Flag{&Settings::gin}, "1", "Offers NCCL [one-sided operations](gin.md), where they can work."},
    {"DISABLE_DMABUF", Flag{&Settings::disable_dmabuf}, "0", "Registers [GPU memory](gpu.md) by address only."},
    {"CUDA_FLUSH_ENABLE", Flag{&Settings::cuda_flush}, "0",
     "[Flushes](gpu.md#flushes) through CUDA where the GPU allows it, instead of reading through each NIC."},
    {"GDR_FLUSH_DISABLE", Flag{&Settings::flush_disable}, "0",
     "Ignores NCCL's flushes. A GPU that needs them may then compute on stale data."},
    {"DISABLE_GDR_REQUIRED_CHECK", Flag{&Settings::accepts_no_gpu_direct}, "0",
     "Lets NCCL copy through host memory if GPUDirect RDMA does not work on an instance type that has it. By default "
     "the plugin then fails to start."},
    {"DISABLE_NATIVE_RDMA_CHECK", Flag{&Settings::accepts_emulated_writes}, "0",
     "Accepts emulated writes on an instance type that has RDMA write. By default they give a warning, and fail "
     "`railyard doctor`."},
    {"CQ_SIZE", Integer{&Settings::cq_size, 0, 1 << 20}, "0",
     "Entries in each completion queue, which bound the writes in flight. 0 means 2k on `tcp`, whose queue grows when "
     "full, and otherwise 32k, the most that EFA allows."},
    {"CQ_READ_COUNT", Integer{&Settings::cq_read_count, 1, kMaxQueueRead}, "16",
     "The most completions that one poll of a queue reads."},
    {"RDMA_MAX_POSTED_EAGER_BUFFERS", Integer{&Settings::posted_receives, 1, 4096}, "64",
     "Receives kept posted on each rail, within the provider's limit."},
    {"TUNER_TYPE", Choice{"MODEL,REGION,INTERNAL", &Settings::tuner_type}, "MODEL",
     "`INTERNAL` turns the tuner off and leaves every choice to NCCL. `REGION` is the same as `MODEL`."},
    {"FORCE_PRODUCT_NAME", Text{&Settings::force_product_name}, "",
     "The instance type, such as `p5.48xlarge`, whose built-in profile and NCCL defaults apply. By default it is read "
     "from DMI."},

    {"PROTOCOL", Choice{"SENDRECV,RDMA"}, "", "There is one protocol, on RDMA writes."},
    {"PROGRESS_MODEL", Choice{"UNSPEC,AUTO,MANUAL"}, "",
     "Every provider is polled, by a background thread if NCCL does not."},
    {"MR_KEY_SIZE", Integer{}, "", "Keys take the provider's full size."},
    {"EARLY_COMPLETION", Flag{}, "", "A receive never completes before its data has arrived."},
    {"DISABLE_CLOSE_MESSAGE", Flag{}, "", "Close messages are always sent, and every wait for one has a time limit."},
    {"RR_CTRL_MSG", Flag{}, "",
     "Each connection keeps its control packets on one rail, and connections are spread over the rails."},
    {"SCHED_MAX_SMALL_RR_SIZE", Integer{}, "",
     "A write of up to 8 KiB keeps to its connection's rail, and a longer one takes the least queued."},
    {"ERRORCHECK_MUTEX", Flag{}, "", "The data path has no mutex."},
    {"ENDPOINT_PER_COMM", Flag{}, "", "See `OFI_NCCL_ENGINES_PER_DEVICE`."},
    {"NVTX_TRACE_DIMENSION", Choice{"PER_COMM,PER_DEV"}, "",
     "Ranges are in one domain, and name their device and peer."},
    {"RDMA_MIN_POSTED_EAGER_BUFFERS", Integer{}, "", "A receive is posted again as soon as it completes."},
    {"RDMA_MIN_POSTED_CONTROL_BUFFERS", Integer{}, "", kOnePool},
    {"RDMA_MAX_POSTED_CONTROL_BUFFERS", Integer{}, "", kOnePool},
    {"RDMA_MIN_POSTED_BOUNCE_BUFFERS", Integer{}, "", kOnePool},
    {"RDMA_MAX_POSTED_BOUNCE_BUFFERS", Integer{}, "", kOnePool},
    {"CM_NUM_RX_BUFFERS", Integer{}, "", kOnePool},
    {"PLATFORM", Text{}, "", "The platform follows from the provider and the product name."},
    {"TUNER_NUM_CHANNELS", Integer{nullptr, -1}, "", kInProfile},
    {"TUNER_NET_LATENCY", Integer{nullptr, -1}, "", kInProfile},
    {"TUNER_NET_COMP_OVERHEAD", Integer{nullptr, -1}, "", kInProfile},
    {"GIN_CQ_PROCESS_MAX_ITER", Integer{}, "", "Each call for progress reads each rail's queue once."},
    {"GDAKI_EFA_HW_COUNTER", Choice{"AUTO,ON,OFF"}, "", "[One-sided operations](gin.md) go through NCCL's proxy."},
};

}  // namespace

std::span<const Setting> all_settings() {
  static const auto& all = *new std::vector([] {
    std::vector<Setting> settings(std::begin(kOwn), std::end(kOwn));
    for (const Setting& setting : kInherited) settings.emplace_back(setting).is_inherited = true;
    return settings;
  }());
  return all;
}

}  // namespace railyard
