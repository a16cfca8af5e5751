// `railyard topo`: the PCI tree down to GPUs and NICs, and the devices that the NICs form.
#pragma once

#include <string>

#include "base/result.hpp"

namespace railyard::cli {

struct TopoOptions {
  bool json = false;
  std::string file;
  std::string product;
};
Status topo(const TopoOptions& options);

}  // namespace railyard::cli
