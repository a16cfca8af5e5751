// The far end answers each write with a short one to the same slot, so only bytes that have arrived are counted.
#include "railyard/bench/write_test.hpp"

#include <algorithm>
#include <bitset>
#include <cstring>

#include "plugin/discovery.hpp"
#include "railyard/probe/raw_endpoint.hpp"
#include "wire/handle.hpp"

namespace railyard::probe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kShortWrite = 8;

std::byte pattern_at(unsigned slot, std::size_t offset) { return std::byte((offset + slot) % 251 + 1); }

class HostGauge final : public Gauge {
 public:
  explicit HostGauge(plugin::Host host) : host_(std::move(host)), nics_(nics_in_use(host_)) {}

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
    station_ = std::make_unique<Station>(host_.provider, nics_.at(rail), host_.settings);
    const Station::Card card = station_->card();
    const auto bytes = std::as_bytes(std::span(&card, 1));
    return {bytes.begin(), bytes.end()};
  }

  void meet(std::span<const std::byte> bytes) override {
    Station::Card card{};
    if (bytes.size() != sizeof card) throw std::runtime_error("the other end's address has the wrong length");
    std::memcpy(&card, bytes.data(), sizeof card);
    station().meet(card);
  }

  void start_answering() override {
    for (unsigned slot = 0; slot < Station::kSlots; ++slot) std::ranges::fill(station().bytes(slot), std::byte{});
    open_slots_.reset();
    station().on_arrival = [this](unsigned slot) { open_slots_.set(slot); };
  }

  void answer(Seconds time) override {
    Station& own = station();
    poll_until({&own}, std::chrono::duration_cast<proto::Time>(time), [&] {
      for (unsigned slot = 0; open_slots_.any() && slot < Station::kSlots; ++slot) {
        if (open_slots_[slot] && own.write(slot, kShortWrite)) open_slots_.reset(slot);
      }
      return false;
    });
    if (own.failures > 0) throw std::runtime_error(own.last_failure);
  }

  void check() override {
    for (unsigned slot = 0; slot < Station::kSlots; ++slot) {
      std::size_t offset = 0;
      if (!std::ranges::all_of(station().bytes(slot), [&](std::byte at) { return at == pattern_at(slot, offset++); }))
        throw std::runtime_error("a write arrived with wrong bytes");
    }
  }

  Figures measure(Seconds time, Seconds patience) override {
    for (unsigned slot = 0; slot < Station::kSlots; ++slot)
      std::ranges::generate(station().bytes(slot), [&, offset = 0U]() mutable { return pattern_at(slot, offset++); });
    open_slots_.reset();
    station().on_arrival = [this](unsigned slot) { open_slots_.reset(slot); };
    patience_ = patience;
    deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(time + patience);
    arrivals_before_ = station().arrivals;
    round_trip();  // This one makes the connection.
    const double latency = latency_us(time / 5);
    const double rate = gbps(time * 4 / 5);
    await([&] { return station_->in_flight() == 0; });
    return {latency, rate};
  }

  void close(bool is_sound) override {
    // A provider may wait for ever for writes that a dead path still holds.
    if (!is_sound) abandoned_.push_back(std::move(station_));
    station_.reset();
  }

 private:
  Station& station() {
    if (!station_) throw std::runtime_error("no rail is open");
    return *station_;
  }

  void await(const std::function<bool()>& done) {
    const bool has_ended =
        poll_until({station_.get()}, deadline_ - Clock::now(), [&] { return station_->failures > 0 || done(); });
    if (station_->failures > 0) throw std::runtime_error(station_->last_failure);
    if (has_ended) return;
    throw std::runtime_error(
        station_->arrivals == arrivals_before_
            ? fmt::format("no write was answered within {:g} s", patience_.count())
            : fmt::format("writes were answered at first, but then not within {:g} s", patience_.count()));
  }

  bool post(unsigned slot, std::size_t length) {
    if (open_slots_[slot] || !station_->write(slot, length)) return false;
    open_slots_.set(slot);
    return true;
  }

  Seconds round_trip() {
    await([&] { return station_->in_flight() == 0; });
    const auto began = Clock::now();
    await([&] { return post(0, kShortWrite); });
    await([&] { return open_slots_.none(); });
    return Clock::now() - began;
  }

  double latency_us(Seconds time) {
    constexpr std::size_t kFewest = 5;
    constexpr std::size_t kMost = 100000;
    std::vector<Seconds> trips;
    for (const auto end = Clock::now() + time; trips.size() < kFewest || (Clock::now() < end && trips.size() < kMost);)
      trips.push_back(round_trip());
    std::ranges::sort(trips);
    return trips[trips.size() / 2].count() / 2 * 1e6;
  }

  // Every slot is written at least once, for `check`.
  double gbps(Seconds time) {
    const auto began = Clock::now();
    std::size_t writes = 0;
    await([&] {
      while ((writes < Station::kSlots || Clock::now() - began < time) &&
             post(writes % Station::kSlots, Station::kSlotBytes))
        ++writes;
      return writes >= Station::kSlots && open_slots_.none() && Clock::now() - began >= time;
    });
    return static_cast<double>(writes * Station::kSlotBytes) * 8e-9 / Seconds(Clock::now() - began).count();
  }

  plugin::Host host_;
  std::vector<std::size_t> nics_;
  std::unique_ptr<Station> station_;
  std::vector<std::unique_ptr<Station>> abandoned_;
  std::bitset<Station::kSlots> open_slots_;  // Those whose write has had no answer yet.
  Clock::time_point deadline_;
  Seconds patience_{};
  std::size_t arrivals_before_ = 0;
};

}  // namespace

Result<std::unique_ptr<Gauge>> make_gauge() {
  Result<plugin::Host> host = plugin::discover();
  if (!host) return host.error();
  return std::unique_ptr<Gauge>(std::make_unique<HostGauge>(std::move(*host)));
}

}  // namespace railyard::probe
