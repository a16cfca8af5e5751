// What the subcommands that examine a host share: the probe, and the printing of findings.
#pragma once

#include <filesystem>

#include "railyard/common/output.hpp"
#include "railyard/common/probe.hpp"

namespace railyard::cli {

// Where the libraries that belong to this command are.
std::filesystem::path library_folder();
Result<const probe::Probe*> load_probe();

// While it lives standard error is dropped, unless libfabric's own log is asked for. Findings say all that it would.
class Hush {
 public:
  Hush();
  Hush(const Hush&) = delete;
  Hush& operator=(const Hush&) = delete;
  ~Hush();

 private:
  int saved_;
};

// Turns off the settings that would end this process before it has reported.
void keep_failures_from_ending_the_process();

bool has_failure(const probe::Findings& findings);
Json::Object json_of(const probe::Findings& findings);
std::string text_of(const probe::Findings& findings);
void print(const probe::Findings& findings, bool json);

}  // namespace railyard::cli
