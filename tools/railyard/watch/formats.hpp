// The formats in which a snapshot is printed. With a `delta`, traffic is shown as rates.
#pragma once

#include "railyard/watch/snapshot.hpp"

namespace railyard::cli::watch {

// Past `most_lines`, healthy rows are left out first.
std::string as_text(const Snapshot& snapshot, const Delta* delta, const Options& options, std::size_t most_lines);
// With a `delta` it is one line.
std::string as_json(const Snapshot& snapshot, const Delta* delta, const Options& options);
std::string as_prometheus(const Snapshot& snapshot, const Options& options);

}  // namespace railyard::cli::watch
