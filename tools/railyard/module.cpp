#include "config.h"
#include "railyard/bench/write_test.hpp"
#include "railyard/doctor/host.hpp"
#include "railyard/selftest/assumptions.hpp"

extern "C" [[gnu::visibility("default")]] const railyard::probe::Probe* railyard_probe() {
  using namespace railyard::probe;
  static constexpr Probe kProbe{PACKAGE_VERSION, selftest, try_rails, lay_out, make_gauge};
  return &kProbe;
}
