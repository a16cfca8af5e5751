#include "config.h"
#include "probe/gauge.hpp"
#include "probe/host.hpp"
#include "probe/selftest.hpp"

extern "C" [[gnu::visibility("default")]] const railyard::probe::Probe* railyard_probe() {
  using namespace railyard::probe;
  static constexpr Probe kProbe{PACKAGE_VERSION, selftest, try_rails, lay_out, make_gauge};
  return &kProbe;
}
