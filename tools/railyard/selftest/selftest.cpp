#include <cstdio>

#include "base/files.hpp"
#include "railyard/common/commands.hpp"
#include "railyard/common/findings.hpp"

namespace railyard::cli {

Status selftest(const SelftestOptions& options) {
  const auto probe = load_probe();
  if (!probe) return probe.error();
  const probe::Findings findings = (*probe)->selftest();
  print(findings, options.json);
  if (Status written = replace_file(options.output, text_of(json_of(findings))); !written) return written;
  std::fflush(stdout);
  std::fprintf(stderr, "railyard: the report is in %s. Please send it to us if this host has EFA\n",
               options.output.c_str());
  return has_failure(findings) ? make_error(Fault::system, "a check has failed") : Status{};
}

}  // namespace railyard::cli
