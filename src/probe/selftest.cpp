#include "probe/selftest.hpp"

#include <algorithm>
#include <cstring>

#include "base/environment.hpp"
#include "gpu/cuda.hpp"
#include "ofi/gpu_direct.hpp"
#include "platform/sysfs.hpp"
#include "probe/station.hpp"
#include "wire/handle.hpp"

namespace railyard::probe {
namespace {

using namespace std::chrono_literals;
using Verdict = Finding::Verdict;

constexpr auto kPatience = 20s;
constexpr std::byte kWritten{0x5a};

struct Outcome {
  Verdict verdict;
  std::string text;
};

void fill(std::span<std::byte> bytes, std::byte value) {
  std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

bool is_clean(std::span<const std::byte> bytes) {
  return bytes[0] == std::byte{} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

// A writer and its target.
struct Lane {
  Lane(const ofi::Provider& provider, const Settings& settings)
      : writer(provider, 0, settings), target(provider, 1 % provider.interfaces.size(), settings) {
    writer.meet(target.card());
    target.meet(writer.card());
    for (unsigned slot = 0; slot < Station::kSlots; ++slot) fill(writer.bytes(slot), kWritten);
  }

  void await(const char* what, const std::function<bool()>& done) {
    if (!poll_until({&writer, &target}, kPatience, done))
      throw std::runtime_error(concat(what, " within ", kPatience.count(), " s. ", writer.last_failure));
  }
  void write_all() {
    for (unsigned slot = 0; slot < Station::kSlots; ++slot)
      await("a write was not taken", [&] { return writer.write(slot, Station::kSlotBytes); });
  }
  void finish_writes() {
    await("a write neither succeeded nor failed", [&] { return writer.in_flight() == 0; });
  }
  void linger() {
    poll_until({&writer, &target}, 5ms, [] { return false; });
  }

  Station writer;
  Station target;
};

// The new sink is likely to get the number of the old one's queue pair.
Outcome closing_stops_writes(const ofi::Provider& provider, const Settings& settings) {
  constexpr int kRounds = 50;
  Lane lane(provider, settings);
  std::size_t cut_off = 0;
  for (int round = 0; round < kRounds; ++round) {
    lane.writer.meet(lane.target.card());
    const std::size_t arrivals = lane.target.arrivals;
    lane.write_all();
    lane.target.replace_sink();
    for (unsigned slot = 0; slot < Station::kSlots; ++slot) fill(lane.target.bytes(slot), {});
    cut_off += Station::kSlots - (lane.target.arrivals - arrivals);
    lane.finish_writes();
    // And some that are late beyond doubt. tcp refuses them.
    for (unsigned slot = 0; slot < Station::kSlots; ++slot)
      cut_off += lane.writer.write(slot, Station::kSlotBytes) ? 1 : 0;
    lane.finish_writes();
    lane.linger();
    for (unsigned slot = 0; slot < Station::kSlots; ++slot) {
      if (!is_clean(lane.target.bytes(slot)))
        return {Verdict::failure, "a write landed after its sink had closed. Do not set OFI_NCCL_FAILOVER"};
    }
  }
  if (cut_off == 0) return {Verdict::skipped, "no write was under way at any close"};
  return {Verdict::ok, concat("none of the ", cut_off, " writes that ", kRounds, " closes cut off landed afterwards")};
}

Outcome nothing_lands_twice(const ofi::Provider& provider, const Settings& settings) {
  constexpr std::size_t kRounds = 300;
  Lane lane(provider, settings);
  lane.target.on_arrival = [&](unsigned slot) { fill(lane.target.bytes(slot), {}); };
  for (std::size_t round = 1; round <= kRounds; ++round) {
    lane.write_all();
    lane.await("a write did not arrive", [&] { return lane.target.arrivals >= round * Station::kSlots; });
    lane.finish_writes();
    if (round % 16 == 0) lane.linger();
    for (unsigned slot = 0; slot < Station::kSlots; ++slot) {
      if (!is_clean(lane.target.bytes(slot)) || lane.target.arrivals > round * Station::kSlots)
        return {Verdict::failure, "a write landed again after its completion. No NCCL plugin is safe on this NIC"};
    }
  }
  return {Verdict::ok, concat("none of ", lane.target.arrivals, " writes landed again after its completion")};
}

// A peer that takes no packets is the nearest thing to a dead path that one host can make.
Outcome a_stuck_path_blocks_no_other(const ofi::Provider& provider, const Settings& settings) {
  constexpr unsigned kStuck = Station::kSlots / 2;
  constexpr std::size_t kWrites = 200;
  Lane lane(provider, settings);
  const Station stopped(provider, 1 % provider.interfaces.size(), settings);
  lane.writer.meet(stopped.card());
  unsigned stuck = 0;
  poll_until({&lane.writer}, 100ms, [&] { return lane.writer.send_unread_packet(stuck) && ++stuck == kStuck; });
  lane.writer.meet(lane.target.card());
  for (std::size_t count = 0; count < kWrites; ++count)
    lane.await("a stuck path kept a write from being taken",
               [&] { return lane.writer.write(kStuck, Station::kSlotBytes); });
  lane.await("a stuck path kept a write from arriving", [&] { return lane.target.arrivals == kWrites; });
  if (stuck == 0) return {Verdict::skipped, "the provider refuses packets for a peer that does not answer"};
  return {Verdict::ok, concat(kWrites, " writes passed ", stuck, " packets that their peer did not take")};
}

// It leaves the provider set up for GPU memory.
Outcome gpu_writes_arrive_unflushed(ofi::Provider& provider, const Settings& settings) {
  constexpr unsigned kRounds = 24;
  const Status started = gpu::start();
  const Result<ofi::GpuDirect> direct = started ? ofi::enable_gpu_direct(provider, settings) : started.error();
  if (!direct) return {Verdict::skipped, "there is no GPUDirect RDMA: " + direct.error().text};
  if (provider.interfaces.size() < 2) return {Verdict::skipped, "there is no second NIC"};
  gpu::Sample sample;
  must(sample.allocate());
  ofi::Range range{sample.data(), gpu::Sample::kBytes, sample.device()};
  if (direct->by_dmabuf) range.dmabuf = {must(sample.export_dmabuf()), 0};

  Station writer(provider, 0, settings);
  Station target(provider, 0, settings, range);
  Station reader(provider, 1, settings, range);
  writer.meet(target.card());
  target.meet(writer.card());
  reader.meet(reader.card());
  for (unsigned round = 1; round <= kRounds; ++round) {
    const unsigned slot = round % Station::kSlots;
    fill(writer.bytes(slot), std::byte(round));
    if (!poll_until({&writer, &target}, kPatience, [&] { return writer.write(slot, Station::kSlotBytes); }) ||
        !poll_until({&writer, &target}, kPatience, [&] { return target.arrivals == round; })) {
      return {Verdict::failure, "a write to GPU memory did not arrive. " + writer.last_failure};
    }
    poll_until({&writer}, 10ms, [] { return false; });
    if (reader.read_end_of(slot) != wire::get<std::uint64_t>(writer.bytes(slot).data()))
      return {Verdict::failure,
              "a write was not in GPU memory 10 ms after its completion. Do not set OFI_NCCL_FAILOVER"};
  }
  return {Verdict::ok,
          concat("another NIC read each of ", kRounds, " writes in GPU memory 10 ms after its completion")};
}

Findings run_all() {
  const LoadedSettings loaded = load_settings(environment::entries());
  must(loaded.status);
  ofi::Provider provider = must(ofi::find_provider(environment::get("FI_PROVIDER"), loaded.values));
  if (provider.interfaces.empty()) throw std::runtime_error("libfabric offers no NIC. `railyard doctor` says why");
  const bool can_fence = provider.quirks.is_direct || provider.quirks.is_tcp;
  provider.quirks.recovers = can_fence;
  must(ofi::examine(provider));
  const std::string product = platform::product_name();
  Findings findings{
      {"host", provider.quirks.is_efa ? Verdict::ok : Verdict::warning,
       concat(product.empty() ? "an unknown type" : printable(product), ", libfabric ", provider.library_version, ", ",
              wire::describe_fabric(provider.fabric_id), ", from ", provider.interfaces[0].name, " to ",
              provider.interfaces[1 % provider.interfaces.size()].name,
              provider.quirks.is_efa ? "" : ". This says nothing about EFA")}};

  const auto run = [&](const char* name, auto check, bool needs_fences) {
    Outcome outcome{Verdict::skipped, "it bears only on failover, which this fabric does not have"};
    try {
      if (can_fence || !needs_fences) outcome = check(provider, loaded.values);
    } catch (const std::runtime_error& error) {
      outcome = {Verdict::failure, error.what()};
    }
    findings.push_back({name, outcome.verdict, outcome.text});
  };
  run("A1", closing_stops_writes, true);
  run("A2", nothing_lands_twice, false);
  run("A3", a_stuck_path_blocks_no_other, true);
  run("A4", gpu_writes_arrive_unflushed, true);
  return findings;
}

}  // namespace

Findings selftest() try { return run_all(); } catch (const std::runtime_error& error) {
  return {{"host", Verdict::failure, error.what()}};
}

}  // namespace railyard::probe
