// The files that show the machine to software: sys/ and dev/ in the device's folder.
#pragma once

#include <filesystem>
#include <string_view>

#include "softefa/device/objects.hpp"

namespace softefa {

// For the machine in the hwloc file. Returns its EFA devices. An empty `product` is a machine with no DMI.
std::vector<NicName> write_sysfs(const std::filesystem::path& folder, const std::string& topology_file,
                                 std::string_view product);

// A ConnectX port, as a pod sees one that it was not given.
void add_foreign_device(const std::filesystem::path& folder);

}  // namespace softefa
