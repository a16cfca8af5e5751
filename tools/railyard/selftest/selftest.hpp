// `railyard selftest`: whether this host's NICs behave as failover requires.
#pragma once

#include <string>

#include "base/result.hpp"

namespace railyard::cli {

struct SelftestOptions {
  bool json = false;
  std::string output = "railyard-selftest.json";
};
Status selftest(const SelftestOptions& options);

}  // namespace railyard::cli
