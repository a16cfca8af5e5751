// For `railyard doctor`, which tests the NICs that `init` has found instead of running discovery again.
#include "plugin/process.hpp"

// Null unless a context is open, and valid until the last one closes. It is no stable interface.
extern "C" [[gnu::visibility("default")]] const railyard::plugin::Host* railyard_host() {
  const auto runtime = railyard::plugin::find_runtime();
  return runtime ? &(*runtime)->host() : nullptr;
}
