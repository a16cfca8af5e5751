// A process's calls to the device.
#pragma once

#include <string_view>

#include "softefa/interface.hpp"
#include "softefa/socket.hpp"

namespace softefa {

// The folder of the `softefa` command that this process descends from, or null.
const char* folder();

Descriptor connect_to_device();

// Any number of threads and forked processes may call on one connection at once.
Reply call(int connection, const Request& request, int sent = -1, Descriptor* received = nullptr);

// Throws if the device does not know the fault.
void inject(std::string_view fault);

Operations operations();

}  // namespace softefa
