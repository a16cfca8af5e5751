// What the subcommands that examine a host share: the probe, and the printing of findings.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "probe/probe.hpp"

namespace railyard::cli {

using Json = nlohmann::ordered_json;

// Where the libraries that belong to this command are.
std::filesystem::path library_folder();
Result<const probe::Probe*> load_probe();

bool has_failure(const probe::Findings& findings);
Json json_of(const probe::Findings& findings);
std::string text_of(const Json& json);
void print(const probe::Findings& findings);

}  // namespace railyard::cli
