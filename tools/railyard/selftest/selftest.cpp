#include "railyard/selftest/selftest.hpp"

#include "base/files.hpp"
#include "railyard/common/probe_loader.hpp"

namespace railyard::cli {

Status selftest(const SelftestOptions& options) {
  const auto probe = load_probe();
  if (!probe) return probe.error();
  const Findings findings = (*probe)->selftest();
  print_text(report_of(findings, options.json), options.json);
  if (Status written = replace_file(options.output, report_of(findings, true)); !written) return written;
  print_warning(fmt::format("the report is in {}. Please send it to us if this host has EFA", options.output));
  return has_failure(findings) ? make_error(Fault::system, "a check has failed") : Status{};
}

}  // namespace railyard::cli
