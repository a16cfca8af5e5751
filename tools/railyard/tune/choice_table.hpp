// Reads tables of another tuner's choices, as scripts/record-choices.py writes them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "tuner/profile.hpp"

namespace railyard::cli::tune {

using Recorded = std::map<std::string, tuner::Profile>;  // By platform. Each has only choices and chunks.

// Adds the rows of a CSV file. An error names `file`, the line and the cause.
Status add_table(Recorded& recorded, std::string_view text, const std::string& file);

// Orders the tables, and drops what says nothing: silence after the last choice, and a table like both its neighbours.
void compact(tuner::Profile& profile);

}  // namespace railyard::cli::tune
