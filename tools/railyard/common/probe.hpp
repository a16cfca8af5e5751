// What the `railyard` command needs libfabric and hwloc for. It is a module of its own, railyard-probe.so, so that the
// command still runs, and can say so, where those are missing.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "platform/devices.hpp"

namespace railyard::probe {

struct Finding {
  enum class Verdict : std::uint8_t { ok, skipped, warning, failure };

  std::string check;
  Verdict verdict;
  std::string text;  // With the remedy.
};
using Findings = std::vector<Finding>;

struct Layout {
  platform::Machine machine;
  std::vector<platform::Nic> nics;
  std::vector<platform::DevicePlan> devices;
  std::vector<std::string> notes;
};

// Times raw writes between one of this host's NICs and another gauge's. A failure is a std::runtime_error.
class Gauge {
 public:
  using Seconds = std::chrono::duration<double>;
  struct Rail {
    std::string name;
    int speed_mbps;
  };
  struct Description {
    std::string libfabric;
    std::string provider;
    std::uint32_t fabric_id = 0;
    std::vector<Rail> rails;
  };
  struct Figures {
    double latency_us = 0;  // Half the median round trip.
    double gbps = 0;
  };

  virtual ~Gauge() = default;
  virtual Description describe() const = 0;

  // Gives what the other end needs to `meet` it.
  virtual std::vector<std::byte> open(std::size_t rail) = 0;
  virtual void meet(std::span<const std::byte> card) = 0;
  virtual void close(bool is_sound) = 0;

  // One end measures, and fails if that takes `patience` longer than `time`. The other answers, then checks the bytes.
  virtual Figures measure(Seconds time, Seconds patience) = 0;
  virtual void start_answering() = 0;
  virtual void answer(Seconds time) = 0;
  virtual void check() = 0;
};

struct Probe {
  const char* version;
  Findings (*selftest)();
  Findings (*try_rails)();
  // Of this host, unless an hwloc file is given. `product` is that one's instance type, if it is known.
  Result<Layout> (*lay_out)(const std::string& file, const std::string& product);
  Result<std::unique_ptr<Gauge>> (*make_gauge)();
};

inline constexpr const char* kProbeSymbol = "railyard_probe";

}  // namespace railyard::probe
