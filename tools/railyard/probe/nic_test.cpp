#include "railyard/probe/nic_test.hpp"

#include <algorithm>

#include "railyard/probe/raw_endpoint.hpp"

namespace railyard::cli {
namespace {

void write_slot(RawEndpoint& writer, RawEndpoint& target) {
  constexpr auto kLongestWait = std::chrono::seconds(2);
  const bool has_ended =
      poll_until({&writer, &target}, kLongestWait, [&] { return writer.write(0, RawEndpoint::kSlotBytes); }) &&
      poll_until({&writer, &target}, kLongestWait,
                 [&] { return writer.failures > 0 || (target.arrivals > 0 && writer.in_flight() == 0); });
  if (!has_ended) {
    throw std::runtime_error(
        "a write neither arrived nor failed. The security group must allow all traffic to and from itself; if it does, "
        "look at dmesg");
  }
  if (writer.failures > 0) throw std::runtime_error(writer.last_failure);
}

// Each NIC has its own bytes, since all write to the same GPU memory.
void write_both_ways(const plugin::Host& host, std::size_t nic, const std::optional<ofi::Range>& gpu_memory) {
  RawEndpoint near(host.provider, nic, host.settings);
  RawEndpoint far(host.provider, nic, host.settings, gpu_memory);
  near.connect(far.address());
  // They come back into another slot, so that only the way there and back can make them equal.
  RawEndpoint::Address back = near.address();
  back.buffer += RawEndpoint::kSlotBytes;
  far.connect(back);
  std::vector<std::byte> sent(RawEndpoint::kSlotBytes);
  std::ranges::generate(sent, [number = nic]() mutable { return std::byte(++number % 251); });
  std::ranges::copy(sent, near.bytes(0).begin());
  write_slot(near, far);
  if (gpu_memory) near.read_end_of(0);  // A flush.
  write_slot(far, near);
  if (!std::ranges::equal(near.bytes(1), sent))
    throw std::runtime_error("a write arrived with wrong bytes. Replace the instance");
}

}  // namespace

std::optional<ofi::Range> gpu_range(const plugin::Host& host, gpu::Sample& sample) {
  if (!host.provider.quirks.reaches_gpu) return std::nullopt;
  or_throw(sample.allocate());
  ofi::Range range{sample.data(), gpu::Sample::kBytes, sample.device()};
  if ((host.pointer_kinds & nccl::kPointerDmabuf) != 0) range.dmabuf = {or_throw(sample.export_dmabuf()), 0};
  return range;
}

std::vector<std::size_t> working_nics(const plugin::Host& host, Findings& findings) {
  gpu::Sample sample;
  const std::optional<ofi::Range> gpu_memory = gpu_range(host, sample);
  const std::vector<std::size_t> all = nics_in_use(host);
  std::vector<std::size_t> working;
  for (const std::size_t nic : all) {
    try {
      write_both_ways(host, nic, gpu_memory);
      working.push_back(nic);
    } catch (const std::runtime_error& error) {
      findings.push_back(
          {"rails", Verdict::failure, fmt::format("{}: {}", host.provider.interfaces[nic].name, error.what())});
    }
  }
  if (working == all) {
    findings.push_back(
        {"rails", Verdict::ok,
         fmt::format("writes to and from {} memory went through each of {}", gpu_memory ? "GPU" : "host", all.size())});
  }
  return working;
}

}  // namespace railyard::cli
