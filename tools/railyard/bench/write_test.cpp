// The target replies to each write with a short one to the same slot, so only bytes that have arrived are counted.
#include "railyard/bench/write_test.hpp"

#include <algorithm>
#include <bitset>
#include <cstring>

#include "plugin/discovery.hpp"
#include "railyard/probe/raw_endpoint.hpp"
#include "wire/handle.hpp"

namespace railyard::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kShortWrite = 8;
constexpr std::size_t kPutBytes = 7 << 10;  // A token, as DeepEP sends it.

std::byte pattern_at(unsigned slot, std::size_t offset) { return std::byte((offset + slot) % 251 + 1); }

class HostWriteTest final : public WriteTest {
 public:
  explicit HostWriteTest(plugin::Host host) : host_(std::move(host)), nics_(nics_in_use(host_)) {}

  Description describe() const override {
    const ofi::Provider& provider = host_.provider;
    Description description{provider.library_version,
                            provider.quirks.is_efa ? wire::describe_fabric(provider.fabric_id) : provider.name,
                            provider.fabric_id,
                            {}};
    for (const std::size_t nic : nics_)
      description.rails.push_back({provider.interfaces[nic].name, provider.interfaces[nic].speed_mbps});
    return description;
  }

  std::vector<std::byte> open(std::size_t rail) override {
    endpoint_ = std::make_unique<RawEndpoint>(host_.provider, nics_.at(rail), host_.settings);
    const RawEndpoint::Address address = endpoint_->address();
    const auto bytes = std::as_bytes(std::span(&address, 1));
    return {bytes.begin(), bytes.end()};
  }

  void connect(std::span<const std::byte> bytes) override {
    RawEndpoint::Address address{};
    if (bytes.size() != sizeof address) throw std::runtime_error("the other end's address has the wrong length");
    std::memcpy(&address, bytes.data(), sizeof address);
    endpoint().connect(address);
  }

  void start_replying() override {
    for (unsigned slot = 0; slot < RawEndpoint::kSlots; ++slot) std::ranges::fill(endpoint().bytes(slot), std::byte{});
    awaiting_reply_.reset();
    endpoint().on_arrival = [this](unsigned slot) { awaiting_reply_.set(slot); };
  }

  void reply(Seconds time) override {
    RawEndpoint& own = endpoint();
    poll_until({&own}, std::chrono::duration_cast<transport::Time>(time), [&] {
      for (unsigned slot = 0; awaiting_reply_.any() && slot < RawEndpoint::kSlots; ++slot) {
        if (awaiting_reply_[slot] && own.write(slot, kShortWrite)) awaiting_reply_.reset(slot);
      }
      return false;
    });
    if (own.failures > 0) throw std::runtime_error(own.last_failure);
  }

  void verify() override {
    for (unsigned slot = 0; slot < RawEndpoint::kSlots; ++slot) {
      std::size_t offset = 0;
      if (!std::ranges::all_of(endpoint().bytes(slot), [&](std::byte at) { return at == pattern_at(slot, offset++); }))
        throw std::runtime_error("a write arrived with wrong bytes");
    }
  }

  Measurement measure(Seconds time, Seconds timeout) override {
    for (unsigned slot = 0; slot < RawEndpoint::kSlots; ++slot)
      std::ranges::generate(endpoint().bytes(slot), [&, offset = 0U]() mutable { return pattern_at(slot, offset++); });
    awaiting_reply_.reset();
    endpoint().on_arrival = [this](unsigned slot) { awaiting_reply_.reset(slot); };
    timeout_ = timeout;
    deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(time + timeout);
    arrivals_before_ = endpoint().arrivals;
    round_trip();  // This one makes the connection.
    const bool has_one_sided = host_.provider.quirks.is_direct;
    Measurement measured;
    measured.latency_us = median_us(time / 10, [&] { return round_trip(); }) / 2;
    measured.gbps =
        writes_per_second(RawEndpoint::kSlotBytes, time * (has_one_sided ? 0.7 : 0.9)) * RawEndpoint::kSlotBytes * 8e-9;
    if (has_one_sided) {
      measured.puts_per_second = writes_per_second(kPutBytes, time / 10);
      measured.get_us = median_us(time / 10, [&] { return get(); });
    }
    await([&] { return endpoint_->in_flight() == 0; });
    return measured;
  }

  void close(bool is_healthy) override {
    // A provider may wait for ever for writes that a dead path still holds.
    if (!is_healthy) left_open_.push_back(std::move(endpoint_));
    endpoint_.reset();
  }

 private:
  RawEndpoint& endpoint() {
    if (!endpoint_) throw std::runtime_error("no rail is open");
    return *endpoint_;
  }

  void await(const std::function<bool()>& done) {
    const bool has_ended =
        poll_until({endpoint_.get()}, deadline_ - Clock::now(), [&] { return endpoint_->failures > 0 || done(); });
    if (endpoint_->failures > 0) throw std::runtime_error(endpoint_->last_failure);
    if (has_ended) return;
    throw std::runtime_error(
        endpoint_->arrivals == arrivals_before_
            ? fmt::format("no write was answered within {:g} s", timeout_.count())
            : fmt::format("writes were answered at first, but then not within {:g} s", timeout_.count()));
  }

  bool post(unsigned slot, std::size_t length) {
    if (awaiting_reply_[slot] || !endpoint_->write(slot, length)) return false;
    awaiting_reply_.set(slot);
    return true;
  }

  Seconds round_trip() {
    await([&] { return endpoint_->in_flight() == 0; });
    const auto began = Clock::now();
    await([&] { return post(0, kShortWrite); });
    await([&] { return awaiting_reply_.none(); });
    return Clock::now() - began;
  }

  // Of bytes that have been written there before.
  Seconds get() {
    await([&] { return endpoint_->in_flight() == 0; });
    const auto began = Clock::now();
    await([&] { return endpoint_->post_read_of_end(0); });
    await([&] { return endpoint_->in_flight() == 0; });
    const Seconds time = Clock::now() - began;
    if (endpoint_->word_read() != wire::get<std::uint64_t>(&endpoint_->bytes(0)[RawEndpoint::kLastWord]))
      throw std::runtime_error("a read brought wrong bytes");
    return time;
  }

  static double median_us(Seconds time, const std::function<Seconds()>& trip) {
    constexpr std::size_t kLeast = 5;
    constexpr std::size_t kMost = 100000;
    std::vector<Seconds> trips;
    for (const auto end = Clock::now() + time; trips.size() < kLeast || (Clock::now() < end && trips.size() < kMost);)
      trips.push_back(trip());
    std::ranges::sort(trips);
    return trips[trips.size() / 2].count() * 1e6;
  }

  // Every slot is written at least once, for `verify`.
  double writes_per_second(std::size_t bytes, Seconds time) {
    const auto began = Clock::now();
    std::size_t writes = 0;
    await([&] {
      while ((writes < RawEndpoint::kSlots || Clock::now() - began < time) && post(writes % RawEndpoint::kSlots, bytes))
        ++writes;
      return writes >= RawEndpoint::kSlots && awaiting_reply_.none() && Clock::now() - began >= time;
    });
    return static_cast<double>(writes) / Seconds(Clock::now() - began).count();
  }

  plugin::Host host_;
  std::vector<std::size_t> nics_;
  std::unique_ptr<RawEndpoint> endpoint_;
  std::vector<std::unique_ptr<RawEndpoint>> left_open_;
  std::bitset<RawEndpoint::kSlots> awaiting_reply_;  // Those whose write has had no reply yet.
  Clock::time_point deadline_;
  Seconds timeout_{};
  std::size_t arrivals_before_ = 0;
};

}  // namespace

Result<std::unique_ptr<WriteTest>> make_write_test() {
  Result<plugin::Host> host = plugin::discover();
  if (!host) return host.error();
  return std::unique_ptr<WriteTest>(std::make_unique<HostWriteTest>(std::move(*host)));
}

}  // namespace railyard::cli
