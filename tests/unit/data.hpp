#pragma once

#include <filesystem>
#include <string>

namespace railyard::test {

// The path of a file in tests/unit/data, from the build folder.
inline std::string data_file(const char* name) { return std::filesystem::path(__FILE__).parent_path() / "data" / name; }

}  // namespace railyard::test
